"""Brings a report from each released format version to the next."""

from collections.abc import Callable
from typing import Any

Plain = dict[str, Any]

# Version 1 had no codes, and only these sentences.
_VERSION_1_NOTES = {
    "Only chosen submodules": ("partial-recording", "warning"),
    "No module of the model": ("nothing-called", "warning"),
    "Lazy modules": ("lazy-modules", "warning"),
    "The constants of a frozen": ("frozen-graph", "info"),
    "The work of a scripted": ("opaque-script", "info"),
    "Fused, compiled": ("timed-whole", "info"),
    "The timing is noisy": ("noisy-timing", "info"),
    "Times are from one": ("single-run", "info"),
    "An earlier, higher peak": ("hidden-allocator-peak", "info"),
    "Autocast has no effect": ("autocast-ignored", "warning"),
    "Tensors saved through": ("own-saved-hooks", "info"),
}


def _coded(note: Plain) -> Plain:
    known = (found for start, found in _VERSION_1_NOTES.items() if note["text"].startswith(start))
    code, severity = next(known, ("other", "info"))
    return {**note, "code": code, "severity": severity, "modules": []}


def _from_version_1(raw: Plain) -> Plain:
    of_tensors = ("dtype", "output_shapes", "input_dtypes", "output_dtypes", "input_layouts", "output_layouts")
    details = dict.fromkeys((*of_tensors, "options", "order", "sources"))
    return raw | {
        "kind": "report",
        "operators": [operator | details for operator in raw["operators"]],
        "notes": list(map(_coded, raw["notes"])),
        "environment": raw["environment"] | dict.fromkeys(("tf32", "cudnn_benchmark", "target", "optimizer")),
        "latency": raw["latency"] and raw["latency"] | {"turns": None},
        "memory_timeline": [[*point, None] for point in raw["memory_timeline"]],
        "view_calls": None,
        "unread_parameters": None,
        "namesakes": None,
        "memory": raw["memory"] | {"at_peak": None},
    }


# The first takes version 1 to 2, and so on. To change the format, add a step.
_STEPS: tuple[Callable[[Plain], Plain], ...] = (_from_version_1,)
FORMAT_VERSION = len(_STEPS) + 1


def upgraded(raw: Plain) -> Plain:
    for step in _STEPS[raw["format_version"] - 1 :]:
        raw = step(raw)
    return raw | {"format_version": FORMAT_VERSION}
