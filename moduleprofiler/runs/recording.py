"""Watches the user's own code, once."""

import contextlib
import fnmatch
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from ..analyzers.timing.clocks import clock_for
from ..analyzers.timing.kernels import capturing_kernels
from ..analyzers.timing.repeats import Timings
from ..analyzers.timing.stopwatch import Stopwatch, measure_remaining_costs
from ..capture.tree import ModuleTree, Node
from ..errors import OptionError, ProfilerError, unknown_choice
from ..records.measures import Note
from ..report.report import Report
from .assembly import assemble, check_counted
from .environment import devices_of
from .settings import Settings


class Recording:
    """What `with profiler.record(model) as recording:` saw."""

    def __init__(self) -> None:
        self._report: Report | None = None
        self._events: Any = None

    @property
    def report(self) -> Report:
        """The report, once the `with` block has ended."""
        if self._report is None:
            raise ProfilerError("The report is ready only after the `with` block has ended without an exception.")
        return self._report

    @property
    def events(self) -> Any:
        """torch.profiler's raw `EventList`. It needs `ModuleProfiler(kernels=True)`."""
        if self._events is None:
            raise ProfilerError("Raw events need ModuleProfiler(kernels=True), and are ready after the `with` block.")
        return self._events


def _chosen_nodes(tree: ModuleTree, modules: str | nn.Module | Iterable[str | nn.Module]) -> list[Node]:
    tops: set[Node] = set()
    for choice in [modules] if isinstance(modules, str | nn.Module) else modules:
        if isinstance(choice, str):
            found = [node for node in tree.nodes if node.name == choice or fnmatch.fnmatchcase(node.name, choice)]
            if not found:
                raise unknown_choice("module", choice, (node.name for node in tree.nodes))
        elif not (found := [node for node in tree.nodes if choice is node.module or choice is node.outer]):
            raise OptionError(f"This {type(choice).__name__} is not a submodule of the model.")
        tops.update(found)
    if not tops:
        raise OptionError("modules is empty. Name at least one submodule, or leave it out to record them all.")
    return [node for node in tree.nodes if not tops.isdisjoint((node, *node.ancestors()))]


@contextlib.contextmanager
def record(
    model: nn.Module, modules: str | nn.Module | Iterable[str | nn.Module] | None, settings: Settings
) -> Iterator[Recording]:
    if settings.dry_run:
        raise OptionError("record() watches a real run, so it cannot be a dry run. Use profile_call() for that.")
    tree = ModuleTree(model)
    nodes = tree.nodes if modules is None else _chosen_nodes(tree, modules)
    tensors = [*model.parameters(), *model.buffers()]
    on_meta = any(tensor.is_meta for tensor in tensors)
    devices = [torch.device("meta")] if on_meta else devices_of(tensors)
    timing = settings.timing and not on_meta
    clock = settings.clock or clock_for(devices_of(tensors if timing else []))
    costs = measure_remaining_costs(clock, len(nodes)) if timing else (0.0, 0.0)
    stopwatch = Stopwatch(tree, settings.rules, clock)
    counting, recording, notes = stopwatch.counting, Recording(), []
    if len(nodes) < len(tree):
        counting.chosen = {node.index for node in nodes}
        notes.append(Note("counts", "Only chosen submodules were recorded, so the totals are not the whole model's."))
    with contextlib.ExitStack() as watching:
        kernels = watching.enter_context(capturing_kernels(nodes, devices)) if settings.kernels else None
        watching.enter_context(counting.watching(nodes))
        yield recording
    timings = None
    if timing:
        timings = Timings(None, np.array([stopwatch.read(costs)]), [n for n in nodes if counting.shapes.calls[n.index]])
        notes.append(Note("time", "Times are from one recorded run, without warm-up."))
    mode = "train" if getattr(model, "training", False) else "eval"
    data = assemble(counting, mode=mode, devices=devices, timings=timings, kernels=kernels, notes=notes)
    recording._report, recording._events = Report(data), kernels and kernels.raw
    check_counted(data.uncounted, strict=settings.strict, stacklevel=3)
