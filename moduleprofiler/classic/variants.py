"""The `_df`, `_csv`, `_html` and `_latex` variants of a measure, made once for all five."""

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..document.document import Document
from ..document.numbers import Quantity
from ..exporters.files import write_file
from ..exporters.registry import exporter_named
from ..records.columns import Column, real, tally, text
from ..records.data import Record
from ..views.fields import data_table
from ..views.frames import to_frame

if TYPE_CHECKING:
    import pandas as pd

Result = dict[str, Record]
_SAMPLES = "inference_time_ms"


def _records(result: Result, aggregate: bool | None) -> list[Record]:
    """For a timing, `aggregate` keeps the statistics; otherwise there is a row for each run."""
    records = [{"module": name, **row} for name, row in result.items()]
    if aggregate is None:
        return records
    if aggregate:
        return [{key: value for key, value in record.items() if key != _SAMPLES} for record in records]
    return [
        {
            key: sample if key == _SAMPLES else value
            for key, value in record.items()
            if key == _SAMPLES or not key.endswith("_ms")
        }
        for record in records
        for sample in record[_SAMPLES] or [None]
    ]


def _columns(records: list[Record]) -> list[Column]:
    def column(key: str) -> Column:
        values = [record[key] for record in records if record[key] is not None]
        if not values or not all(isinstance(value, numbers.Real) for value in values):
            return text(key, key)
        return tally(key, key) if all(type(value) is int for value in values) else real(key, key, Quantity.PLAIN)

    return list(map(column, records[0]))


def _render(format: str, title: str, records: list[Record], **options: Any) -> str:
    table = data_table(title, _columns(records), records)
    document = Document(title, "", None, table, data=lambda: table, plain=dict)
    return str(exporter_named(format)(**options).render(document))


def variants_of(
    measure: Callable[..., Result], aggregate: bool | None = None
) -> "tuple[Callable[..., pd.DataFrame], Callable[..., None], Callable[..., None], Callable[..., str]]":
    """Methods that call a measure and convert its result. `aggregate` is a timing's default for `aggr`."""
    name = measure.__name__

    def records(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Record]:
        chosen = None if aggregate is None else bool(kwargs.pop("aggr", aggregate))
        return _records(getattr(self, name)(*args, **kwargs), chosen)

    def as_frame(self: Any, *args: Any, **kwargs: Any) -> "pd.DataFrame":
        rows = records(self, args, kwargs)
        # Scripts test for None, which a nullable integer column would turn into pd.NA.
        columns = (
            text(c.name, c.name) if any(row[c.name] is None for row in rows) and not c.name.endswith("_ms") else c
            for c in _columns(rows)
        )
        return to_frame(rows, columns)

    def as_file(format: str, self: Any, file: Any, *args: Any, **kwargs: Any) -> None:
        content = _render(format, name, records(self, args, kwargs))
        if hasattr(file, "write"):
            file.write(content)
        else:
            write_file(file, content)

    def as_latex(self: Any, *args: Any, index: bool = False, **kwargs: Any) -> str:
        rows = records(self, args, kwargs)
        numbered = [{"": number, **row} for number, row in enumerate(rows)] if index else rows
        return _render("latex", name, numbered, tabular_only=True, wide=False, width=345)

    def as_csv(self: Any, file: Any, *args: Any, **kwargs: Any) -> None:
        as_file("csv", self, file, *args, **kwargs)

    def as_html(self: Any, file: Any, *args: Any, **kwargs: Any) -> None:
        as_file("html", self, file, *args, **kwargs)

    kinds = {"df": "a DataFrame", "csv": "a CSV file", "html": "an HTML file", "latex": "a LaTeX tabular"}
    for method, (ending, kind) in zip((as_frame, as_csv, as_html, as_latex), kinds.items(), strict=True):
        method.__name__, method.__doc__ = f"{name}_{ending}", f"The result of `{name}` as {kind}."
    return as_frame, as_csv, as_html, as_latex
