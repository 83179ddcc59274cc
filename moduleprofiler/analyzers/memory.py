"""Memory, from the lifetimes of the storages that operators make. It needs no real memory, so it works on meta."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..capture.tensors import is_ordinary, plain_parts
from ..capture.tree import ModuleTree, Node
from ..capture.watching.operators import Operator
from ..capture.watching.tracker import ModuleListener
from ..costs.call import Call

_TIMELINE_POINTS = 1000


class MemoryAnalyzer(ModuleListener):
    def __init__(self, tree: ModuleTree, locate: Callable[[], tuple[str, int] | None]) -> None:
        self._tree, self._locate = tree, locate
        self.held = 0
        self._live: dict[int, tuple[weakref.ref[torch.UntypedStorage], int]] = {}
        # The peak of the whole run, then of each open module call.
        self._open_peaks = [0]
        self._peaks: list[int | None] = [None] * len(tree)
        self._allocated = [0] * len(tree)
        self._timeline: list[tuple[int, int]] = []

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._open_peaks.append(self.held)

    def module_exited(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> None:
        peak = self._open_peaks.pop()
        self._peaks[node.index] = max(peak, self._peaks[node.index] or 0)
        self._open_peaks[-1] = max(peak, self._open_peaks[-1])

    def operator_ran(self, operator: Operator, call: Call) -> None:
        if operator.is_view or (place := self._locate()) is None:
            return
        grown = 0
        for tensor in call.outputs:
            for part in plain_parts(tensor):
                grown += self._track(part.untyped_storage(), operator, call)
        held = self.held = self.held + grown
        if grown > 0:
            self._allocated[place[1]] += grown
            self._open_peaks[-1] = max(held, self._open_peaks[-1])
        self._timeline.append((held, place[1]))

    def _track(self, storage: torch.UntypedStorage, operator: Operator, call: Call) -> int:
        """How many more bytes a result's storage holds than it did."""
        key, size = id(storage), storage.nbytes()
        if key in self._live:
            reference, before = self._live[key]
        elif not operator.is_fresh and any(
            part.untyped_storage() is storage for t in call.operands() for part in plain_parts(t)
        ):
            return 0  # It was written in place, and is older than the run.
        else:
            reference, before = weakref.ref(storage, functools.partial(self._freed, key)), 0
        self._live[key] = (reference, size)
        return size - before

    def _freed(self, key: int, _: object) -> None:
        self.held -= self._live.pop(key, (None, 0))[1]

    def take_peak(self) -> int:
        """The peak since the start, or since this was last called."""
        peak, self._open_peaks[0] = self._open_peaks[0], self.held
        return peak

    def made(self, tensor: torch.Tensor) -> bool:
        """Whether a tensor's memory was made during the run."""
        return is_ordinary(tensor) and id(tensor.untyped_storage()) in self._live

    def held_by(self, tensors: Iterable[torch.Tensor]) -> int:
        """How much of these tensors' memory was made during the run."""
        keys = {id(part.untyped_storage()) for tensor in tensors for part in plain_parts(tensor)}
        return sum(self._live[key][1] for key in keys & self._live.keys())

    def stop(self) -> None:
        self._live.clear()

    def columns(self, peak: int) -> dict[str, list[Any]]:
        peaks = [peak, *self._peaks[1:]]
        for node in reversed(self._tree.nodes):
            if node.parent is not None and (inner := peaks[node.index]) is not None:
                peaks[node.parent.index] = max(inner, peaks[node.parent.index] or 0)
        return {"peak_bytes": peaks, "allocated_bytes": self._allocated}

    def timeline(self) -> list[list[Any]]:
        """Thinned out to the highest point of each stretch, so that the peak survives."""
        held = [point[0] for point in self._timeline]
        stretch = -(-len(held) // _TIMELINE_POINTS) or 1
        kept = (
            range(len(held))
            if stretch == 1
            else [
                max(range(start, min(start + stretch, len(held))), key=held.__getitem__)
                for start in range(0, len(held), stretch)
            ]
        )
        return [[number, held[number], self._tree.nodes[self._timeline[number][1]].name] for number in kept]


class AllocatorPeak:
    """The CUDA allocator's peak. It is never reset, since that would erase the user's own."""

    def __init__(self, devices: Iterable[torch.device], read: Callable[[Any], int] | None = None) -> None:
        self._read = read or torch.cuda.max_memory_allocated
        self.before = {device: self._read(device) for device in devices if device.type == "cuda"}

    def result(self) -> int | None:
        """None if an earlier, higher peak hides this run's."""
        peaks = {device: self._read(device) for device in self.before}
        return sum(peaks.values()) if peaks and all(peaks[d] > self.before[d] for d in peaks) else None
