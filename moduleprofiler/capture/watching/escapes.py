"""Notices the ways in which work leaves the model's tree or torch's dispatcher, and memory comes in."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from .. import torch_private
from ..restoring.interrupts import calls_the_model
from ..restoring.switches import patched, shared


class Lookout(Protocol):
    def unhooked_module_called(self, module: nn.Module) -> None: ...

    def left_for_numpy(self, tensor: Tensor) -> None: ...

    def graph_replayed(self) -> None: ...

    def memory_adopted(self, tensor: Tensor) -> None: ...


class _Lookouts(threading.local):
    def __init__(self) -> None:
        self.active: list[Lookout] = []


_thread = _Lookouts()


@calls_the_model
def _call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    for lookout in _thread.active:
        lookout.unhooked_module_called(module)
    return torch_private.plain_call(module)(*args, **kwargs)


def _import_memory(function: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    tensor = function(*args, **kwargs)
    for lookout in _thread.active:
        lookout.memory_adopted(tensor)
    return tensor


@shared
def _intercepting() -> Iterator[None]:
    to_numpy, replay_graph = Tensor.numpy, torch.cuda.CUDAGraph.replay

    def numpy(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        for lookout in _thread.active:
            lookout.left_for_numpy(tensor)
        return to_numpy(tensor, *args, **kwargs)

    def replay(graph: torch.cuda.CUDAGraph) -> None:
        for lookout in _thread.active:
            lookout.graph_replayed()
        replay_graph(graph)

    with (
        # The model's own modules have a hook in this slot, so they never get here.
        patched(nn.Module, torch_private.CALL_SLOT, _call_module),
        patched(Tensor, "numpy", numpy),
        patched(torch.cuda.CUDAGraph, "replay", replay),
        contextlib.ExitStack() as undo,
    ):
        for owner, name in torch_private.MEMORY_IMPORTERS:
            undo.enter_context(patched(owner, name, functools.partial(_import_memory, getattr(owner, name))))
        yield


@contextlib.contextmanager
def looking_out(lookout: Lookout) -> Iterator[None]:
    active = _thread.active
    with _intercepting:
        active.append(lookout)
        try:
            yield
        finally:
            active.remove(lookout)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """For the profiler's own calibration, which a recording around it must not take for the user's work."""
    active, _thread.active = _thread.active, []
    try:
        with torch_private.without_dispatch_modes():
            yield
    finally:
        _thread.active = active
