"""The JSON format of a saved report. docs/file-format.md describes it."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..errors import ReportFileError
from .columns import KERNEL_COLUMNS, MODULE_COLUMNS, OPERATOR_COLUMNS, OWN, ROOT, Column, Kind
from .data import ProfileData, Record
from .measures import Latency, Memory, Note, Uncounted
from .shapes import as_lists, as_tuples

FORMAT = "moduleprofiler-report"
FORMAT_VERSION = 1
MOST_BYTES = 512 * 2**20
MOST_NESTING = 32

_ENVIRONMENT = {"mode": str, "device": str, "dtype": str, "threads": int, "hardware": str, "versions": dict}
_NEVER_NULL = {"module", "type", "depth", "operator", "calls", "input_shapes", "output_shapes"}
_COUNTED = {f"{prefix}{name}" for prefix in ("", "total_") for name in ("params", "macs", "flops")}


def plain_records(records: list[Record]) -> list[Record]:
    return [{key: as_lists(value) if type(value) is tuple else value for key, value in r.items()} for r in records]


def to_plain(data: ProfileData) -> Record:
    latency = data.latency and {**dataclasses.asdict(data.latency), "samples_ms": list(data.latency.samples_ms)}
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "name": data.name,
        # Through JSON, so that the caller gets copies.
        **json.loads(json.dumps({"inputs": data.inputs, "environment": data.environment})),
        "latency": latency,
        "optimizer_time_ms": data.optimizer_time_ms,
        "memory": dataclasses.asdict(data.memory),
        "uncounted": [dataclasses.asdict(entry) for entry in data.uncounted],
        "notes": [dataclasses.asdict(note) for note in data.notes],
        "modules": {row["module"]: row for row in plain_records(data.modules)},
        # JSON objects have no order, and some tools sort their keys.
        "module_order": [row["module"] for row in data.modules],
        "operators": plain_records(data.operators),
        "kernels": None if data.kernels is None else plain_records(data.kernels),
        "memory_timeline": as_lists(data.memory_timeline),
        "trace": as_lists(data.trace),
    }


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _is_shapes(value: Any, levels: int) -> bool:
    if not levels:
        return value is None or type(value) is int
    return isinstance(value, list) and all(_is_shapes(item, levels - 1) for item in value)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


_FITS: dict[Kind, Callable[[Any], bool]] = {
    Kind.TEXT: lambda value: type(value) is str,
    Kind.FLAG: lambda value: type(value) is bool,
    Kind.INTEGER: lambda value: type(value) is int,
    Kind.REAL: _is_number,
    Kind.SHAPES: lambda value: _is_shapes(value, 2),
    Kind.CALLS: lambda value: _is_shapes(value, 3),
}


def _records(raw: Any, columns: Mapping[str, Column]) -> list[Record]:
    records = []
    for entry in raw:
        record = {}
        for name, column in columns.items():
            value = entry[name]
            if not (name not in _NEVER_NULL if value is None else _FITS[column.kind](value)):
                raise ValueError(f"{name!r} of module {entry['module']!r} is {str(value)[:40]!r}")
            record[name] = as_tuples(value) if type(value) is list else value
        records.append(record)
    return records


def _modules(raw: Any, order: Any) -> list[Record]:
    _require(sorted(raw) == sorted(order), "'module_order' does not list the modules")
    modules = _records((raw[name] for name in order), MODULE_COLUMNS)
    _require(modules and modules[0]["module"] == ROOT and modules[0]["depth"] == 0, f"the first module is not {ROOT}")
    path = [ROOT]
    for row in modules[1:]:
        del path[row["depth"] :]
        in_place = 0 < row["depth"] == len(path) and row["parent"] == path[-1]
        _require(in_place, f"module {row['module']!r} does not follow its parent")
        path.append(row["module"])
    _require(all(row[name] is not None for row in modules for name in _COUNTED), "a count is null")
    for name, column in OWN.items():
        if column.kind is Kind.INTEGER:
            total = modules[0][f"total_{name}"] or 0
            _require(sum(row[name] or 0 for row in modules) == total, f"{name!r} does not add up to its total")
    return modules


def _rows(raw: Any, *kinds: Any) -> list[list[Any]]:
    for row in raw:
        _require(all(isinstance(item, kind) for item, kind in zip(row, kinds, strict=True)), f"bad entry {row!r:.60}")
    return list(raw)


def _inputs(raw: Any) -> list[Record]:
    for argument in raw:
        _require(isinstance(argument["name"], str) and "value" in argument, "an input has no name")
        for tensor in argument["tensors"]:
            _require(_is_shapes(tensor["shape"], 1) and isinstance(tensor["dtype"], str), "an input has no shape")
    return list(raw)


def _from_plain(raw: Record) -> ProfileData:
    for key, kind in _ENVIRONMENT.items():
        _require(isinstance(raw["environment"][key], kind), f"the environment's {key!r} is not {kind.__name__}")
    _require(isinstance(raw["name"], str), "the name is not text")
    latency, memory = raw["latency"], Memory(**raw["memory"])
    if latency is not None:
        latency = Latency(**{**latency, "samples_ms": tuple(latency["samples_ms"])})
        *statistics, samples = dataclasses.astuple(latency)
        _require(samples and all(map(_is_number, (*statistics, *samples))), "the latency is not made of numbers")
    _require(all(type(size) in (int, type(None)) for size in dataclasses.astuple(memory)), "a size is not an integer")
    _require(raw["optimizer_time_ms"] is None or _is_number(raw["optimizer_time_ms"]), "a time is not a number")
    uncounted, notes = [Uncounted(**entry) for entry in raw["uncounted"]], [Note(**note) for note in raw["notes"]]
    _rows(map(dataclasses.astuple, uncounted), str, str, int)
    _rows(map(dataclasses.astuple, notes), str, str)
    return ProfileData(
        name=raw["name"],
        modules=_modules(raw["modules"], raw["module_order"]),
        operators=_records(raw["operators"], OPERATOR_COLUMNS),
        uncounted=uncounted,
        memory=memory,
        inputs=_inputs(raw["inputs"]),
        environment=raw["environment"],
        notes=notes,
        latency=latency,
        optimizer_time_ms=raw["optimizer_time_ms"],
        memory_timeline=_rows(raw["memory_timeline"], int, int, str),
        kernels=None if raw["kernels"] is None else _records(raw["kernels"], KERNEL_COLUMNS),
        trace=None if raw["trace"] is None else _rows(raw["trace"], str, str, str, int | float, int | float, list),
    )


def from_plain(raw: Any, source: str = "The data") -> ProfileData:
    if isinstance(raw, dict) and "format" not in raw and "notes" in raw:
        raise ReportFileError(f"{source} holds the rows of a view, comparison, diff or sweep. Save each whole report.")
    if not isinstance(raw, dict) or raw.get("format") != FORMAT:
        raise ReportFileError(f"{source} is not a saved report. Make one with report.save('name.json').")
    version = raw.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ReportFileError(
            f"{source} has format version {version}, which is newer than this release reads ({FORMAT_VERSION}). "
            "Upgrade moduleprofiler."
        )
    try:
        _require(version == FORMAT_VERSION, f"the format version is {version!r}")
        return _from_plain(raw)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ReportFileError(f"{source} is damaged: {problem}. Save the report again.") from None


def _is_too_deep(text: str) -> bool:
    brackets = re.sub(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[^\[\]{}"]+', "", text)
    depth = 0
    for bracket in brackets:
        depth += 1 if bracket in "[{" else -1
        if depth > MOST_NESTING:
            return True
    return False


def read_report(path: str | os.PathLike[str]) -> ProfileData:
    source = repr(os.fspath(path))
    with Path(path).expanduser().open("rb") as file:
        # A pipe or a device has no size to ask for.
        content = b"" if os.fstat(file.fileno()).st_size > MOST_BYTES else file.read(MOST_BYTES + 1)
        if max(os.fstat(file.fileno()).st_size, len(content)) > MOST_BYTES:
            raise ReportFileError(f"{source} is larger than the limit of {MOST_BYTES // 2**20} MiB for a report.")
    try:
        text = content.decode(json.detect_encoding(content))
        if _is_too_deep(text):
            raise ValueError(f"it is nested more than {MOST_NESTING} levels deep")
        raw = json.loads(text)
    except ValueError as error:
        raise ReportFileError(
            f"{source} is damaged, or is not a JSON report: {error}. Only files from save('name.json') can be loaded."
        ) from None
    return from_plain(raw, source)
