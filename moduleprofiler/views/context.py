"""What a document says around its table: headline figures, conditions and notes."""

from collections import Counter
from collections.abc import Iterable

from ..document.document import Figure
from ..document.numbers import Quantity, format_amount
from ..document.text import listed
from ..records.data import ProfileData, Record
from ..records.shapes import format_shape

MACS_CONVENTION = "MACs: multiply-accumulates in matrix products, convolutions and attention, for the whole batch."
FLOPS_CONVENTION = "FLOPs: 2 × MACs plus pointwise, norm and pooling work."
_MOST_INPUTS = 4


def _argument_text(argument: Record, named: bool) -> str:
    tensors = argument["tensors"]
    if not tensors:
        return f"{argument['name']}={argument['value']}"
    text = f"{format_shape(tensors[0]['shape'])} {tensors[0]['dtype']}"
    text += f" and {len(tensors) - 1} more" if len(tensors) > 1 else ""
    return f"{argument['name']} {text}" if named else text


def input_text(data: ProfileData, *, complete: bool = False) -> str:
    arguments = [argument for argument in data.inputs if complete or type(argument["value"]) is not bool]
    shown = arguments if complete else arguments[:_MOST_INPUTS]
    text = ", ".join(_argument_text(argument, complete or len(arguments) > 1) for argument in shown) or "none"
    text += ", …" if len(shown) < len(arguments) else ""
    return f"{text} (first of {data.root['calls']} calls)" if data.root["calls"] > 1 else text


def hardware_text(data: ProfileData) -> str:
    environment = data.environment
    threads = f", {environment['threads']} thread{'s' * (environment['threads'] != 1)}"
    return f"{environment['hardware']}{threads if environment['device'] == 'cpu' else ''}"


def torch_text(data: ProfileData) -> str:
    return f"PyTorch {str(data.environment['versions'].get('torch')).partition('+')[0]}"


def conditions_text(data: ProfileData) -> str:
    environment = data.environment
    text = f"Input: {input_text(data)}; {environment['dtype']} weights"
    text += f", autocast to {environment['autocast']}" if environment.get("autocast") else ""
    text += f", {environment['mode']} mode"
    if (environment.get("world_size") or 1) > 1:
        text += f"; rank {environment.get('rank')} of {environment['world_size']}"
    return f"{text}."


def uncounted_text(data: ProfileData) -> str | None:
    calls: Counter[str] = Counter()
    for entry in data.uncounted:
        calls[entry.operator] += entry.calls
    operators = [f"{name} ({count} call{'s' * (count != 1)})" for name, count in calls.most_common()]
    return f"Counts are a lower bound. Uncounted: {listed(operators, 8)}." if calls else None


def _time_text(data: ProfileData) -> str:
    text = f"Timed on {hardware_text(data)}, {torch_text(data)}."
    if data.latency is None:
        return text
    median, spread = (format_amount(Quantity.MILLISECONDS, ms) for ms in (data.latency.median_ms, data.latency.iqr_ms))
    runs = len(data.latency.samples_ms)
    text += f" Latency: {median} (median of {runs}, IQR {spread})"
    if (gap := data.unattributed_ms) is not None and data.latency.median_ms:
        parts = "with the optimizer, the modules" if data.optimizer_time_ms else "the modules"
        text += f"; {parts} sum to {1 - gap / data.latency.median_ms:.0%} of it"
    return f"{text}."


def topics_of(keys: Iterable[str]) -> set[str]:
    words = {"time": ("time", "second", "latency"), "memory": ("peak", "allocated", "saved"), "flops": ("flops",)}
    return {"counts", *(topic for key in keys for topic in words if any(word in key for word in words[topic]))}


def notes_for(data: ProfileData, keys: Iterable[str]) -> list[str]:
    """The notes for a table with these columns."""
    keys = list(keys)
    topics = topics_of(keys)
    notes = [conditions_text(data), MACS_CONVENTION, *([FLOPS_CONVENTION] if "flops" in topics else [])]
    if any("backward" in key for key in keys) and (recomputed := data.root["total_recompute_macs"]):
        notes.append(f"Backward MACs include {format_amount(Quantity.COUNT, recomputed)} recomputed by checkpoints.")
    if "time" in topics and (data.root["total_time_ms"] is not None or data.kernels is not None):
        notes.append(_time_text(data))
    notes += [note.text for note in data.notes if note.topic in topics]
    return [*notes, *filter(None, [uncounted_text(data)])]


def figures_of(data: ProfileData) -> list[Figure]:
    root, memory, latency = data.root, data.memory, data.latency
    count, size, time = Quantity.COUNT, Quantity.BYTES, Quantity.MILLISECONDS
    frozen = root["total_params"] != root["total_trainable_params"]
    candidates = [
        ("Params", "Parameters", count, root["total_params"], ""),
        ("Trainable", "Trainable", count, root["total_trainable_params"] if frozen else None, ""),
        ("Macs", "MACs", count, root["total_macs"], ""),
        ("Flops", "FLOPs", count, root["total_flops"], ""),
        ("BackwardMacs", "Backward MACs", count, root["total_backward_macs"], ""),
        (
            "Latency",
            "Latency",
            time,
            data.median_ms,
            latency and f"p99 {format_amount(time, latency.p99_ms)}",
        ),
        ("Weights", "Weights", size, memory.weight_bytes, ""),
        ("Buffers", "Buffers", size, memory.buffer_bytes or None, ""),
        ("Gradients", "Gradients", size, memory.gradient_bytes, ""),
        ("OptimizerState", "Optimizer state", size, memory.optimizer_bytes, ""),
        ("Saved", "Saved activations", size, memory.saved_bytes, ""),
        ("PeakActivations", "Peak activations", size, memory.peak_activation_bytes, ""),
        ("Retained", "Retained", size, memory.retained_bytes, "outputs and caches"),
        ("PeakMemory", "Peak memory", size, memory.peak_bytes, "with weights"),
        ("AllocatorPeak", "Allocator peak", size, memory.allocator_peak_bytes, "whole process"),
        ("Communicated", "Communicated", size, root["total_communicated_bytes"] or None, ""),
    ]
    return [
        Figure(key, title, unit, value, detail or "")
        for key, title, unit, value, detail in candidates
        if value is not None
    ]


def environment_of(data: ProfileData) -> list[tuple[str, str]]:
    environment = dict(data.environment)
    versions = environment.pop("versions")
    facts = [
        (key.replace("_", " ").capitalize(), str(value)) for key, value in environment.items() if value is not None
    ]
    return [("Input", input_text(data, complete=True)), *facts, *((name, str(v)) for name, v in versions.items())]
