"""All that an exporter sees."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

from .charts import Chart
from .numbers import Quantity, format_amount
from .page import Advice, Page
from .page import Explorer as Explorer
from .table import Table

T = TypeVar("T")


class _Deferred(Generic[T]):
    """A field that takes its value, or a function that makes the value when it is first read."""

    def __init__(self, default: Callable[[], T] | None = None) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, document: object, value: T | Callable[[], T]) -> None:
        vars(document)[self._name] = value

    def __get__(self, document: object, owner: type) -> T:
        if document is None:  # dataclass asks for the field's default
            if self._default is None:
                raise AttributeError(self._name)
            return cast(T, self._default)
        if callable(value := vars(document)[self._name]):
            value = vars(document)[self._name] = value()
        return cast(T, value)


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
    table: _Deferred[Table] = _Deferred()
    # The selected rows with exact values, for formats that hold data.
    data: Callable[[], Table] = field()  # type: ignore[misc]
    # Everything, in JSON types.
    plain: Callable[[], dict[str, Any]] = field()  # type: ignore[misc]
    figures: _Deferred[list[Figure]] = _Deferred(list)
    environment: _Deferred[list[tuple[str, str]]] = _Deferred(list)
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
