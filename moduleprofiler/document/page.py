"""What the web page shows beyond the table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .charts import Chart
from .table import Table


@dataclass(frozen=True)
class Advice:
    """A finding, in words."""

    code: str
    observation: str
    stake: str
    change: str
    modules: tuple[str, ...]

    @property
    def text(self) -> str:
        return f"{self.observation} At stake: {self.stake}. {self.change}"


@dataclass(frozen=True)
class Run:
    """What was run, on what input and hardware."""

    # Such as "before". Empty on a page about one run.
    label: str
    model: str
    conditions: str


@dataclass(frozen=True)
class Explorer:
    """Every row, for a format in which the reader opens, closes and searches them.

    A row's `values["module"]` is its full name, and `values["description"]` is searched too.
    """

    table: Table
    # By title: the key, in each row's values, of a measure that can size the icicle chart.
    measures: Mapping[str, str] = field(default_factory=dict)
    # By module name: its operators, as rows of text under `operator_headings`.
    operators: Mapping[str, list[list[str]]] = field(default_factory=dict)
    operator_headings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    runs: list[Run] = field(default_factory=list)
    # Shown after the table.
    memory_charts: list[Chart] = field(default_factory=list)
