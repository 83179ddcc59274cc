"""CSV and JSON: exact values, for programs."""

import csv
import io
import json
from typing import Any

from ..document.document import Document
from ..document.table import Field
from ..document.text import printable
from .base import Exporter


class CsvExporter(Exporter):
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, unless `guard_formulas` is off."""

    name = "csv"

    def __init__(self, guard_formulas: bool = True) -> None:
        self._guard_formulas = guard_formulas

    def _text(self, text: str) -> str:
        text = printable(text)
        return f"'{text}" if self._guard_formulas and text.lstrip().startswith(("=", "+", "-", "@")) else text

    def _cell(self, value: Any, field: Field) -> Any:
        if value is None:
            return None
        return self._text(field.to_text(value)) if field.format is None else field.format.as_chosen(value)

    def file_content(self, content: str | bytes) -> str | bytes:
        """Without a byte order mark, Excel reads UTF-8 in the local code page."""
        return content if isinstance(content, bytes) or content.isascii() else f"\ufeff{content}"

    def render(self, document: Document) -> str:
        table, output = document.data(), io.StringIO()
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(self._text(field.data_heading) for field in table.fields)
        writer.writerows([self._cell(row.values.get(field.key), field) for field in table.fields] for row in table.rows)
        return output.getvalue()


def _json_lines(value: Any, levels: int) -> str:
    """One record to a line, which is compact and still suits a diff."""
    if not levels or not value or not isinstance(value, dict | list):
        return json.dumps(value, allow_nan=False)
    indent = "\n" + " " * (3 - levels)
    if isinstance(value, list):
        return "[" + ",".join(indent + _json_lines(item, levels - 1) for item in value) + indent[:-1] + "]"
    items = (f"{indent}{json.dumps(key)}: {_json_lines(item, levels - 1)}" for key, item in value.items())
    return "{" + ",".join(items) + indent[:-1] + "}"


class JsonExporter(Exporter):
    name = "json"

    def render(self, document: Document) -> str:
        return _json_lines(document.plain(), 2) + "\n"
