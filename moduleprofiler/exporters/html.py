"""One page that needs no network, and reads well without JavaScript."""

import base64
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from ..document.charts import BarChart, Chart
from ..document.document import Document
from ..document.numbers import format_amount
from ..document.table import Row
from ..document.text import printable
from .base import Exporter

# The script shows more on request. A browser lays out this many rows without a pause.
_MOST_ROWS_AT_FIRST = 500


def template_folder() -> Path:
    """Inside the package when it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "templates" if (package / "templates").is_dir() else package.parent / "templates"


def _shown(value: object) -> object:
    return printable(value) if type(value) is str else value


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_folder()),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
    )
    return environment.get_template("report.html")


def _with_visibility(rows: list[Row]) -> Iterator[tuple[Row, bool, bool]]:
    """Each row, whether it is visible at first, and whether it has rows inside."""
    closed_at, visible = None, 0
    for row, following in zip(rows, [*rows[1:], None], strict=False):
        if closed_at is not None and row.indent <= closed_at:
            closed_at = None
        visible += closed_at is None
        yield (
            row,
            closed_at is None and visible <= _MOST_ROWS_AT_FIRST,
            following is not None and following.indent > row.indent,
        )
        if closed_at is None and not row.is_open:
            closed_at = row.indent


def _chart(chart: Chart) -> dict[str, Any]:
    if not isinstance(chart, BarChart):
        from .figures import draw, image_of

        return {"title": chart.title, "image": base64.b64encode(image_of(draw(chart), "svg")).decode()}
    largest = max((value for _, value in chart.bars), default=0) or 1
    bars = [
        {
            "label": label,
            "length": value / largest,
            "text": format_amount(chart.axis.quantity, value),
            "share": "" if not chart.total else f"{value / chart.total:.0%}" if value / chart.total > 0.005 else "<1%",
        }
        for label, value in chart.bars
    ]
    return {"title": chart.title, "image": None, "bars": bars}


class HtmlExporter(Exporter):
    """With `fragment=True`, a part for another page or a notebook, whose styles and script reach nothing outside it."""

    name = "html"

    def __init__(self, fragment: bool = False) -> None:
        self._fragment = fragment

    def render(self, document: Document) -> str:
        explorer = document.explorer()
        table = document.table if explorer is None else explorer.table
        return _template().render(
            document=document,
            fragment=self._fragment,
            explorer=explorer,
            table=table,
            with_visibility=_with_visibility,
            most_rows=_MOST_ROWS_AT_FIRST,
            charts=list(map(_chart, document.charts())),
            summaries=document.summaries(),
        )
