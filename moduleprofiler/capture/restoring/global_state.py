"""Process-wide state that a run may change: random generators and torch's switches."""

import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

_Switch = tuple[Callable[[], Any], Callable[[Any], Any]]


def _attribute(owner: object, name: str) -> _Switch:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


_SWITCHES: list[_Switch] = [
    (torch.is_grad_enabled, torch.set_grad_enabled),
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
        self._on_host = [(put, get()) for get, put in generators]
        # Asking an accelerator that is not in use would start it.
        accelerators: list[_Switch] = [
            (functools.partial(module.get_rng_state, index), functools.partial(module.set_rng_state, device=index))
            for module in (torch.cuda, torch.xpu)
            if module.is_initialized()
            for index in range(module.device_count())
        ]
        if torch.backends.mps.is_available():
            accelerators.append((torch.mps.get_rng_state, torch.mps.set_rng_state))
        self._on_accelerators = [(get, put, get()) for get, put in accelerators]

    def restore(self, *, accelerators: bool = True) -> None:
        for (get, put), saved in zip(_SWITCHES, self._switches, strict=True):
            if saved is not None and _read(get) != saved:
                put(saved)
        self.rewind(accelerators=accelerators)
        torch.clear_autocast_cache()

    def rewind(self, *, accelerators: bool = True) -> None:
        """Setting a CUDA generator makes cuDNN rebuild its dropout state, so timed runs leave those alone."""
        for put, state in self._on_host:
            put(state)
        for get, put, state in self._on_accelerators if accelerators else ():
            if not torch.equal(get(), state):
                put(state)
