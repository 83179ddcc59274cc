"""Joins what the analyzers found into the data of a report."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from ..analyzers.memory import AllocatorPeak
from ..analyzers.parameters import holdings_of, is_frozen_script, parameter_columns
from ..analyzers.structure import structure_columns
from ..analyzers.timing.kernels import KernelEvents, kernel_records, trace_events
from ..analyzers.timing.repeats import Timings
from ..capture import torch_private
from ..capture.tree import Node
from ..document.text import listed
from ..errors import UncountedError, UncountedWarning
from ..records.columns import ROOT
from ..records.data import ProfileData, Record
from ..records.measures import Memory, Note, Uncounted
from ..records.totals import build_table
from .counting import CountingPass
from .environment import describe_environment


def _in_prose(node: Node) -> str:
    return node.name if node.parent else "the model"


def check_counted(uncounted: list[Uncounted], *, strict: bool, stacklevel: int) -> None:
    if not uncounted:
        return
    places = {entry.operator: entry.module for entry in reversed(uncounted)}
    operators = listed([f"{operator} (in {module!r})" for operator, module in reversed(places.items())], 5)
    cure = "Give a formula with ModuleProfiler(rules={...})."
    if strict:
        raise UncountedError(f"There is no formula for {operators}. {cure}")
    message = f"There is no formula for {operators}, so the counts are a lower bound; see report.uncounted. {cure}"
    warnings.warn(message, UncountedWarning, stacklevel=stacklevel + 1)


def _count_notes(counting: CountingPass) -> list[Note]:
    nodes = counting.tree.nodes
    lazy = [node for node in nodes if node.module is not None and torch_private.is_lazy(node.module)]
    remarks = {
        "Lazy modules that never ran have no parameters yet": lazy,
        "The constants of a frozen graph count as its parameters": [n for n in nodes if is_frozen_script(n.module)],
        "The work of a scripted module's children is shown as its own": counting.tracker.opaque,
    }
    notes = [Note("counts", f"{text}: {listed([*map(_in_prose, found)])}.") for text, found in remarks.items() if found]
    if not any(counting.shapes.calls):
        notes.append(Note("counts", "No module of the model was called."))
    return notes


def _time_notes(counting: CountingPass, timings: Timings) -> list[Note]:
    notes = []
    measured = timings.measured_rows(counting.tree)
    whole = {
        _in_prose(next(above for above in node.ancestors() if measured[above.index])): None
        for node in counting.tree.nodes
        if counting.shapes.calls[node.index] and not measured[node.index]
    }
    if whole:
        text = (
            f"Fused, compiled or scripted, and so timed as a whole, with no time for the children: {listed([*whole])}."
        )
        notes.append(Note("time", text))
    if timings.latency is not None and timings.latency.is_noisy:
        spread = timings.latency.iqr_ms / timings.latency.median_ms
        notes.append(Note("time", f"The timing is noisy (IQR {spread:.0%})."))
    return notes


def _memory(counting: CountingPass, root: Record, allocator_peak: int | None) -> Memory:
    weights, buffers, inputs = root["total_param_bytes"], root["total_buffer_bytes"], counting.shapes.input_bytes
    training: dict[str, Any] = {}
    if counting.saved is not None:
        training = {
            "gradient_bytes": counting.gradient_bytes,
            "optimizer_bytes": counting.optimizer_bytes,
            "saved_bytes": root["total_saved_bytes"],
        }
    # Every step but the first holds the optimizer's state throughout.
    peak = weights + buffers + inputs + counting.optimizer_bytes + max(counting.peak, counting.optimizer_peak)
    return Memory(
        weights,
        buffers,
        inputs,
        counting.peak,
        counting.retained,
        peak,
        allocator_peak_bytes=allocator_peak,
        **training,
    )


def assemble(
    counting: CountingPass,
    *,
    mode: str,
    devices: list[torch.device],
    dry_run: bool = False,
    timings: Timings | None = None,
    kernels: KernelEvents | None = None,
    allocator: AllocatorPeak | None = None,
    notes: Sequence[Note] = (),
) -> ProfileData:
    tree = counting.tree
    chosen = counting.chosen
    holdings = [held if chosen is None or row in chosen else [] for row, held in enumerate(holdings_of(tree))]
    counts, operators = counting.operations.results()
    columns: dict[str, list[Any]] = {
        **structure_columns(tree),
        **parameter_columns(tree, holdings),
        **counting.shapes.columns(),
        **counting.memory.columns(counting.peak),
        **counts,
    }
    notes = [*notes, *_count_notes(counting), *(counting.caveats.notes if counting.caveats else ())]
    if counting.saved is not None:
        columns["saved_bytes"] = counting.saved.saved_bytes
    optimizer_time = None
    if timings is not None:
        columns |= timings.columns(tree, backward=counting.operations.saw_backward)
        notes += _time_notes(counting, timings)
        optimizer_time = float(timings.typical()[-1]) if counting.saved is not None else None
    allocator_peak = allocator.result() if allocator else None
    if allocator is not None and allocator.before and allocator_peak is None:
        text = (
            "An earlier, higher peak hides the allocator's. Call torch.cuda.reset_peak_memory_stats() first to get it."
        )
        notes.append(Note("memory", text))
    modules = build_table(columns)
    if chosen is not None:
        shown = {place.index for row in chosen for place in (tree.nodes[row], *tree.nodes[row].ancestors())}
        modules = [row for index, row in enumerate(modules) if index in shown]
    inputs = counting.shapes.inputs or []
    records = kernel_records(kernels, tree) if kernels else None
    if records is not None and chosen is not None:
        records = [record for record in records if record["module"] != ROOT]
    return ProfileData(
        name=tree.nodes[0].type,
        modules=modules,
        operators=operators,
        uncounted=counting.operations.uncounted(),
        memory=_memory(counting, modules[0], allocator_peak),
        inputs=inputs,
        environment=describe_environment(mode, devices, (h for held in holdings for h in held), inputs, dry_run),
        notes=notes,
        latency=timings.latency if timings else None,
        optimizer_time_ms=optimizer_time,
        memory_timeline=counting.memory.timeline(),
        kernels=records,
        trace=trace_events(kernels, tree) if kernels else None,
    )
