"""All that an exporter sees."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .charts import Chart
from .deferred import Deferred
from .numbers import Quantity, format_amount
from .page import Advice, Page
from .page import Explorer as Explorer
from .table import Table


@dataclass(frozen=True)
class Figure:
    """A headline number."""

    # Letters only, so that it can be part of a LaTeX command's name.
    key: str
    title: str
    quantity: Quantity
    value: float
    detail: str = ""

    @property
    def text(self) -> str:
        return format_amount(self.quantity, self.value)


@dataclass(frozen=True)
class Document:
    """One table for a page, and what larger formats add. A part is made only when a format asks for it.

    `table`, `figures` and `environment` are read as values, and given as values or as functions that make them.
    """

    title: str
    caption: str
    label: str | None
    table: Deferred[Table] = Deferred()  # noqa: RUF009
    # The selected rows with exact values, for formats that hold data.
    data: Callable[[], Table] = field()  # type: ignore[misc]
    # Everything, in JSON types.
    plain: Callable[[], dict[str, Any]] = field()  # type: ignore[misc]
    figures: Deferred[list[Figure]] = Deferred(list)  # noqa: RUF009
    environment: Deferred[list[tuple[str, str]]] = Deferred(list)  # noqa: RUF009
    # Why the numbers may be incomplete. These are among the table's notes as well.
    warnings: list[str] = field(default_factory=list)
    explorer: Callable[[], Explorer | None] = lambda: None
    # Further tables: whole and exact, or cut to the few rows that a reader wants.
    appendices: Callable[[], list[Table]] = list
    summaries: Callable[[], list[Table]] = list
    charts: Callable[[], list[Chart]] = list
    # What is worth changing. Only the page and the terminal show it.
    findings: Callable[[], list[Advice]] = list
    page: Callable[[], Page] = Page
    # Totals that only LaTeX's macros name.
    further_figures: Callable[[], list[Figure]] = list

    def changed(self, **parts: Any) -> "Document":
        """Like `dataclasses.replace`, but it leaves unmade what has not been made."""
        return Document(**{**vars(self), **parts})
