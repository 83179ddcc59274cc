"""torch.profiler's operator events, under the module that ran them."""

import bisect
import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.profiler import ProfilerActivity, record_function

from ...capture import torch_private
from ...capture.restoring.interrupts import calls_the_model
from ...capture.tree import ModuleTree, Node
from ...capture.watching.hooks import Hook, hooked, places_by_module
from ...capture.watching.scripts import MARKER
from ...capture.watching.stack import CallStack
from ...errors import ProfilerActiveError
from ...records.columns import KERNEL_COLUMNS
from ...records.data import TraceEvent
from ...records.operators import KernelRecord
from ...records.shapes import as_lists
from ...records.totals import sum_known

_RANGE = "moduleprofiler.row:"
# The range around a dispatch mode's Python code.
_DISPATCH_MODE = "PythonDispatchMode"


def require_idle_profiler() -> None:
    if torch_private.profiler_is_active():
        raise ProfilerActiveError(
            "Another torch profiler is already active, and a second would silently empty it. "
            "Leave its `with` block first, or profile without kernels=True."
        )


@dataclass
class KernelEvents:
    # torch's own events.
    raw: Any = None
    on_device: bool = False


@contextlib.contextmanager
def capturing_kernels(nodes: Sequence[Node], devices: Sequence[torch.device]) -> Iterator[KernelEvents]:
    require_idle_profiler()
    stack = CallStack()

    def ranged(module: nn.Module, places: list[Node]) -> Hook:
        call = torch_private.plain_call(module)

        @calls_the_model
        def hook(*args: Any, **kwargs: Any) -> Any:
            stack.rows.append(stack.resolve(places))
            try:
                with record_function(f"{_RANGE}{stack.rows[-1]}"):
                    return call(*args, **kwargs)
            finally:
                stack.rows.pop()

        return hook

    accelerators = {getattr(ProfilerActivity, d.type.upper()) for d in devices if d.type in ("cuda", "xpu")}
    captured = KernelEvents(on_device=bool(accelerators))
    activities = [ProfilerActivity.CPU, *accelerators]
    profiler = torch.profiler.profile(activities=activities, record_shapes=True, profile_memory=True)
    with contextlib.ExitStack() as running:
        running.enter_context(hooked([(m, ranged(m, places)) for m, places in places_by_module(nodes, outer=True)]))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*clears events at the end of each cycle")
            running.enter_context(profiler)
        yield captured
        # The profiler waits only for the current device, and would miss the others' last kernels.
        for device in devices if accelerators else ():
            torch.get_device_module(device).synchronize(device)
    captured.raw = profiler.events()


def _is_on_host(event: Any) -> bool:
    return bool(event.device_type.name == "CPU")


def _is_operator(event: Any) -> bool:
    """Not an annotation, a runtime call, or an outer copy of an operator that went through a dispatch mode."""
    if getattr(event, "is_user_annotation", False) or event.name.startswith(("[", "profiler::", "autograd::", MARKER)):
        return False
    if event.name == _DISPATCH_MODE or any(child.name == _DISPATCH_MODE for child in event.cpu_children):
        return False
    return "::" in event.name or event.name.startswith(("triton_", "cpp_", "Torch-Compiled", "CompiledFunction"))


def _rows_of(events: Sequence[Any]) -> dict[int, int]:
    """The row of each host event. A backward event has the sequence number of the forward one that made it."""
    rows: dict[int, int] = {}
    makers: dict[int, int] = {}
    for event in sorted(filter(_is_on_host, events), key=lambda e: (e.time_range.start, -e.time_range.end)):
        row = rows.get(id(event.cpu_parent), 0)
        if event.name.startswith(_RANGE):
            row = int(event.name.removeprefix(_RANGE))
        elif event.name.startswith("autograd::engine"):
            row = makers.get(event.sequence_nr, row)
        elif event.sequence_nr >= 0 and event.name.startswith("aten::"):
            makers[event.sequence_nr] = row
        rows[id(event)] = row
    return rows


def _shapes(event: Any) -> tuple[tuple[int, ...], ...]:
    # Arguments that are not tensors show as empty lists, and lists of tensors as lists of shapes.
    groups = ([item] if type(item[0]) is int else item for item in event.input_shapes or () if item)
    return tuple(tuple(shape) for group in groups for shape in group)


def _is_in_operator(event: Any) -> bool:
    while event is not None and not _is_operator(event):
        event = event.cpu_parent
    return event is not None


def _bare_kernels(events: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """Those that Triton or a graph launched outside any operator, each with the row that was running."""
    on_host = list(filter(_is_on_host, events))
    # A kernel has the number of the runtime call that launched it.
    calls = (event for event in on_host if event.name.startswith(("cu", "hip")) and not _is_in_operator(event))
    launches = {event.id: event.time_range.start for event in calls}
    ranges = sorted((event for event in on_host if event.name.startswith(_RANGE)), key=lambda e: e.time_range.start)
    starts = [event.time_range.start for event in ranges]
    for event in events:
        if not (_is_on_host(event) or _is_annotation(event)) and event.id in launches:
            moment = launches[event.id]
            earlier = (ranges[position] for position in range(bisect.bisect_right(starts, moment) - 1, -1, -1))
            around = next((each for each in earlier if each.time_range.end >= moment), None)
            yield 0 if around is None else int(around.name.removeprefix(_RANGE)), event


def _is_annotation(event: Any) -> bool:
    """The device-side copy of a range spans its kernels, and would count them twice."""
    return bool(getattr(event, "is_user_annotation", False) or event.name.startswith(_RANGE))


def _launched(kernel: Any) -> dict[str, Any]:
    amounts = {name: 0.0 if name.endswith("_ms") else 0 for name, c in KERNEL_COLUMNS.items() if c.quantity is not None}
    return (
        amounts
        | {"calls": 1}
        | dict.fromkeys(("self_device_time_ms", "total_device_time_ms"), kernel.time_range.elapsed_us() / 1000)
    )


def _add(records: dict[Any, Any], tree: ModuleTree, row: int, name: str, shapes: Any, amounts: dict[str, Any]) -> None:
    names = {"module": tree.nodes[row].name, "operator": name, "input_shapes": shapes}
    record = records.setdefault((row, name, shapes), names)
    record.update({key: sum_known([record.get(key), amount]) for key, amount in amounts.items()})


def kernel_records(captured: KernelEvents, tree: ModuleTree) -> list[KernelRecord]:
    rows = _rows_of(captured.raw)
    records: dict[tuple[Any, ...], Any] = {}
    for event in captured.raw:
        if not (_is_on_host(event) and _is_operator(event)):
            continue
        device = {
            "self_device_time_ms": event.self_device_time_total / 1000,
            "total_device_time_ms": event.device_time_total / 1000,
            "self_device_memory_bytes": int(event.self_device_memory_usage),
            "total_device_memory_bytes": int(event.device_memory_usage),
        }
        amounts = {
            "calls": 1,
            "self_cpu_time_ms": event.self_cpu_time_total / 1000,
            "total_cpu_time_ms": event.cpu_time_total / 1000,
            "self_cpu_memory_bytes": int(event.self_cpu_memory_usage),
            "total_cpu_memory_bytes": int(event.cpu_memory_usage),
            **(device if captured.on_device else dict.fromkeys(device)),
        }
        _add(records, tree, rows[id(event)], event.name, _shapes(event), amounts)
    for row, kernel in _bare_kernels(captured.raw) if captured.on_device else ():
        _add(records, tree, row, kernel.name, (), _launched(kernel))
    return [records[key] for key in sorted(records, key=lambda key: key[0])]


def trace_events(captured: KernelEvents, tree: ModuleTree) -> list[TraceEvent]:
    """Modules, operators and device kernels on one time line that starts at zero."""
    origin = min((event.time_range.start for event in captured.raw), default=0)
    threads: dict[int, int] = {}
    trace = []
    category: Any
    for event in captured.raw:
        if not _is_on_host(event):
            if _is_annotation(event):
                continue
            name, category, track = event.name, "kernel", f"device {event.device_index}"
        else:
            track = f"host thread {threads.setdefault(event.thread, len(threads))}"
            if event.name.startswith(_RANGE):
                node = tree.nodes[int(event.name.removeprefix(_RANGE))]
                name, category = f"{node.name} ({node.type})", "module"
            elif _is_operator(event):
                name, category = event.name, "operator"
            else:
                continue
        start, end = event.time_range.start, event.time_range.end
        trace.append(
            TraceEvent(name, category, track, float(start - origin), float(end - start), as_lists(_shapes(event)))
        )
    return trace
