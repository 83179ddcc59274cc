"""Process-wide state that a run may change: random generators and torch's switches."""

import contextlib
import functools
import gc
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

_Switch = tuple[Callable[[], Any], Callable[[Any], Any]]


def _attribute(owner: object, name: str) -> _Switch:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


_SWITCHES: list[_Switch] = [
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled),
    (torch.backends.cuda.flash_sdp_enabled, torch.backends.cuda.enable_flash_sdp),
    (torch.backends.cuda.mem_efficient_sdp_enabled, torch.backends.cuda.enable_mem_efficient_sdp),
    (torch.backends.cuda.math_sdp_enabled, torch.backends.cuda.enable_math_sdp),
    _attribute(torch.backends.mkldnn, "enabled"),
    *(_attribute(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
]


def _read(get: Callable[[], Any]) -> Any:
    try:
        return get()
    except RuntimeError:  # The precision getters refuse to answer once the per-backend settings disagree.
        return None


class GlobalState:
    def __init__(self) -> None:
        self._switches = [_read(get) for get, _ in _SWITCHES]
        generators: list[_Switch] = [
            (torch.get_rng_state, torch.set_rng_state),
            (random.getstate, random.setstate),
            (np.random.get_state, np.random.set_state),
        ]
        # Asking an accelerator that is not in use would start it.
        generators += [
            (a.get_rng_state_all, a.set_rng_state_all) for a in (torch.cuda, torch.xpu) if a.is_initialized()
        ]
        if torch.backends.mps.is_available():
            generators.append((torch.mps.get_rng_state, torch.mps.set_rng_state))
        self._generators = [(put, get()) for get, put in generators]

    def restore(self) -> None:
        for (get, put), saved in zip(_SWITCHES, self._switches, strict=True):
            if saved is not None and _read(get) != saved:
                put(saved)
        self.rewind()

    def rewind(self) -> None:
        for put, state in self._generators:
            put(state)


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Our many short-lived objects would set off garbage collections, which can take longer than counting does."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], 100_000))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def unfused_transformers() -> Iterator[None]:
    """Have transformer layers call their children, and compute padded positions as every other device does."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)
