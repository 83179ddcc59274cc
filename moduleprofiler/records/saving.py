"""The JSON format of saved results. docs/file-format.md describes it."""

import contextlib
import functools
import json
import os
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import ReportFileError
from .codec import Decoder, Invalid, encode, fields_decoder
from .columns import MODULE_COLUMNS, OWN, Kind
from .consistency import check_consistent
from .data import ProfileData, Record
from .shapes import CallShapes
from .upgrades import FORMAT_VERSION, upgraded

__all__ = ["FORMAT_VERSION", "from_plain", "opened", "plain_records", "read_json", "reading", "stamped", "to_plain"]

FORMAT = "moduleprofiler-report"
MOST_BYTES = 512 * 2**20
MOST_NESTING = 32
_CHUNK_BYTES = 2**20
_HINTS: dict[Kind, Any] = {
    Kind.TEXT: str,
    Kind.FLAG: bool,
    Kind.INTEGER: int,
    Kind.REAL: float,
    Kind.SHAPES: CallShapes,
    Kind.CALLS: tuple[CallShapes, ...],
}
_COUNTED = ("params", "trainable_params", "param_bytes", "buffer_bytes", "macs", "flops")
_NEVER_NULL = {"module", "type", "depth", "is_leaf", "description", "calls", "input_shapes", "output_shapes"}
_NEVER_NULL |= {f"{prefix}{name}" for prefix in ("", "total_") for name in _COUNTED if name in OWN}


def plain_records(records: Iterable[Mapping[str, Any]]) -> list[Record]:
    return [encode(record) for record in records]


def stamped(kind: str, body: Mapping[str, Any]) -> Record:
    """A result's JSON, marked so that `load` knows it."""
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "kind": kind, **body}


def to_plain(data: ProfileData) -> Record:
    plain = encode(data)
    rows = plain["modules"]
    # JSON objects have no order, and some tools sort their keys.
    tree = {"modules": {row["module"]: row for row in rows}, "module_order": [row["module"] for row in rows]}
    return stamped("report", plain | tree)


@contextlib.contextmanager
def reading(source: str) -> Iterator[None]:
    """Whatever goes wrong inside is the file's fault."""
    try:
        yield
    except ReportFileError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ReportFileError(f"{source} is damaged: {problem}. Save it again.") from None


def opened(raw: Any, source: str) -> Record:
    """Any saved result, in today's format version."""
    if isinstance(raw, dict) and "format" not in raw and "notes" in raw:
        raise ReportFileError(
            f"{source} holds only the rows of a table: it is a view that chooses some, or a comparison, diff or sweep "
            "from a release that saved no more. Save the whole result that they are from."
        )
    if not isinstance(raw, dict) or raw.get("format") != FORMAT:
        raise ReportFileError(f"{source} is not a saved report. Make one with report.save('name.json').")
    version = raw.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ReportFileError(
            f"{source} has format version {version}, which is newer than this release reads ({FORMAT_VERSION}). "
            "Upgrade moduleprofiler."
        )
    with reading(source):
        if type(version) is not int or version < 1:
            raise Invalid(f"the format version is {version!r}")
        current = upgraded(raw)
        if type(current["kind"]) is not str:
            raise Invalid("is not text", "kind")
    return current


@functools.cache
def _module_decoder() -> Decoder:
    hints = {name: _HINTS[column.kind] for name, column in MODULE_COLUMNS.items()}
    return fields_decoder({name: hint if name in _NEVER_NULL else hint | None for name, hint in hints.items()})


def _modules(rows: Mapping[str, Any], order: list[str]) -> list[Record]:
    if sorted(rows) != sorted(order):
        raise Invalid("does not list the modules", "module_order")
    # A column that a later release added was not measured.
    absent = dict.fromkeys(MODULE_COLUMNS.keys() - _NEVER_NULL - {name for row in rows.values() for name in row})
    modules = []
    for name in order:
        try:
            modules.append(_module_decoder()(rows[name] | absent))
        except Invalid as error:
            raise Invalid(f"{error.path[0]!r} of module {name!r} {error.args[0]}") from None
        if modules[-1]["module"] != name:
            raise Invalid(f"module {name!r} has another name in its row")
    return modules


def from_plain(raw: Any, source: str = "The data") -> ProfileData:
    current = opened(raw, source)
    with reading(source):
        if current["kind"] != "report":
            raise Invalid(f"a {current['kind']} stands where a report should")
        tree = fields_decoder({"modules": dict[str, dict[str, Any]], "module_order": list[str]})(current)
        modules = _modules(tree["modules"], tree["module_order"])
        hints = {name: hint for name, hint in typing.get_type_hints(ProfileData).items() if name != "modules"}
        data = ProfileData(modules=modules, **fields_decoder(hints)(current))
        check_consistent(data)
    return data


def _is_too_deep(text: str) -> bool:
    brackets = re.sub(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[^\[\]{}"]+', "", text)
    depth = 0
    for bracket in brackets:
        depth += 1 if bracket in "[{" else -1
        if depth > MOST_NESTING:
            return True
    return False


def _content(path: Path, source: str) -> bytearray:
    content = bytearray()
    with path.open("rb") as file:
        # In chunks, since a pipe has no size to ask for, and one read would allocate all that it may return.
        size = os.fstat(file.fileno()).st_size
        while max(size, len(content)) <= MOST_BYTES:
            if not (chunk := file.read(_CHUNK_BYTES)):
                return content
            content += chunk
    raise ReportFileError(f"{source} is larger than the limit of {MOST_BYTES // 2**20} MiB for a report.")


def read_json(path: str | os.PathLike[str], source: str) -> Any:
    content = _content(Path(path).expanduser(), source)
    try:
        text = content.decode(json.detect_encoding(bytes(content[:8])))
        if _is_too_deep(text):
            raise ValueError(f"it is nested more than {MOST_NESTING} levels deep")
        return json.loads(text)
    except ValueError as error:
        raise ReportFileError(
            f"{source} is damaged, or is not a JSON report: {error}. Only files from save('name.json') can be loaded."
        ) from None
