"""Cost against input size."""

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...document.charts import Axis, Chart, PointChart
from ...document.numbers import Quantity
from ...document.table import Row, Table
from ...errors import OptionError
from ...records.columns import Column, Kind, by_name, count, duration, real, size, tally, text
from ...records.data import Record
from ...views import context
from ...views.fields import make_table
from ...views.record_rows import pick_columns
from ..report import Report
from ..result_table import ResultTable
from .polynomial import MOST_DEGREE, Formula

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OUT_OF_MEMORY = "out of memory"
RESULT_COLUMNS = by_name(
    count("macs", "MACs", additive=False),
    count("flops", "FLOPs", additive=False),
    duration("latency_ms", "Latency", additive=False),
    size("peak_bytes", "Activations", additive=False),
    size("retained_bytes", "Kept", additive=False),
    Column("status", "Status", Kind.TEXT),
)


def can_have_formula(axes: Mapping[str, Sequence[Any]]) -> bool:
    varied = [value for values in axes.values() if len(values) > 1 for value in values]
    return bool(varied) and all(type(value) is int and value >= 0 for value in varied)


def _size_column(name: str, values: Sequence[Any]) -> Column:
    if all(type(value) is int for value in values):
        return tally(name, name)
    is_numeric = all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)
    return real(name, name, Quantity.PLAIN) if is_numeric else text(name, name)


def _results(report: Report | None) -> Record:
    if report is None:
        return dict.fromkeys(RESULT_COLUMNS) | {"status": OUT_OF_MEMORY}
    root = report.data.root
    return {
        "macs": root["total_macs"],
        "flops": root["total_flops"],
        "latency_ms": report.data.median_ms,
        "peak_bytes": report.memory.peak_activation_bytes,
        "retained_bytes": report.memory.retained_bytes,
        "status": "ok",
    }


class Sweep(ResultTable):
    """One row for each combination of sizes. Made by `ModuleProfiler.sweep`."""

    def __init__(
        self,
        name: str,
        axes: Mapping[str, Sequence[Any]],
        reports: Mapping[tuple[Any, ...], Report | None],
        formula: Formula | None,
    ) -> None:
        self.title, self._axes, self._key_columns = name, axes, len(axes)
        self.reports = dict(reports)
        """Each report by its tuple of sizes, or None where memory ran out."""
        self.formula = formula
        """MACs as an exact polynomial in the sizes, or None if there is none."""
        columns = by_name(*(_size_column(axis, values) for axis, values in axes.items()))
        records = [
            {c.name: value if c.quantity else str(value) for c, value in zip(columns.values(), point, strict=True)}
            | _results(report)
            for point, report in reports.items()
        ]
        super().__init__(records, columns | RESULT_COLUMNS)

    @property
    def formula_note(self) -> str:
        """The formula as a sentence, or the statement that there is none."""
        formula = self.formula
        if formula is None and not can_have_formula(self._axes):
            return "There is no exact formula for the MACs: that needs the varied sizes to be whole numbers."
        if formula is None:
            return (
                f"There is no exact formula for the MACs: no polynomial of degree {MOST_DEGREE} or less was confirmed."
            )
        meanings = [
            "{} is {} ({} to {}".format(symbol, name, *formula.checked_between[name])
            + (f", in multiples of {formula.multiples_of[name]})" if name in formula.multiples_of else ")")
            for name, symbol in formula.symbols.items()
        ]
        meanings += [f"{name} is {values[0]}" for name, values in self._axes.items() if len(values) == 1]
        check = ", ".join(f"{formula.symbols[name]} = {size}" for name, size in formula.confirmed_at.items())
        return f"MACs = {formula.text}, where {' and '.join(meanings)}; confirmed at {check}."

    def _measured(self) -> list[Report]:
        return [report for report in self.reports.values() if report is not None]

    def _table(self) -> Table:
        records = self._sorted_records()[: self._options.top]
        columns = self._shown_columns(
            ["macs", *(["latency_ms"] if any(r["latency_ms"] for r in records) else []), "peak_bytes"]
        )
        marks = dict.fromkeys(RESULT_COLUMNS.keys() - {"status"}, "OOM")
        rows = [Row(record, texts=marks if record["status"] == OUT_OF_MEMORY else {}) for record in records]
        notes = [self.formula_note]
        for data in (report.data for report in self._measured()[:1]):
            notes += [context.conditions_text(data).replace("Input:", "First input:", 1), context.MACS_CONVENTION]
            if data.latency is not None:
                notes.append(f"Median times on {context.hardware_text(data)}, {context.torch_text(data)}.")
        if any(report.latency and report.latency.is_noisy for report in self._measured()):
            notes.append("Some timings are noisy.")
        notes += [f"OOM: {OUT_OF_MEMORY}."] if None in self.reports.values() else []
        return make_table("Sizes", columns, rows, labels=self._options.labels, notes=notes + self._warnings())

    def _warnings(self) -> list[str]:
        return list(filter(None, (context.uncounted_text(report.data) for report in self._measured())))[:1]

    def _caption(self) -> str:
        return f"Cost of {self._options.title or self.title} by {' and '.join(self._axes)}."

    def _facts(self) -> Record:
        return {"formula": self.formula and {"text": self.formula.text, "latex": self.formula.latex}}

    def _lines(self, y: str, x: str | None) -> PointChart:
        numeric = [name for name in self._axes if self._columns[name].quantity is not None]
        y = {"latency": "latency_ms", "time": "latency_ms", "memory": "peak_bytes"}.get(y, y)
        across, up = pick_columns(self._columns, [x or max(numeric or self._axes, key=lambda n: len(self._axes[n])), y])
        series: dict[str, list[tuple[float, float]]] = {}
        for record in self._all_records:
            if record[y] is not None:
                others = (
                    f"{n} = {record[n]}" for n, values in self._axes.items() if n != across.name and len(values) > 1
                )
                series.setdefault(", ".join(others), []).append((record[across.name], record[y]))
        if across.quantity is None or up.quantity is None or not series:
            raise OptionError(f"There are no numbers to chart for {y!r} against {across.name!r}.")
        axes = Axis(across.heading, across.quantity), Axis(up.heading, up.quantity)
        return PointChart(
            f"{self.title}: {up.heading} by {across.name}", *axes, {n: sorted(p) for n, p in series.items()}
        )

    def _charts(self) -> list[Chart]:
        if all(self._columns[name].quantity is None for name in self._axes):
            return []
        return [
            self._lines(y, None) for y in ("macs", "latency_ms", "peak_bytes") if any(r[y] for r in self._all_records)
        ]

    def plot(self, y: str = "macs", x: str | None = None) -> "Figure":
        """One column against one size, with a line for each value of the other sizes."""
        from ...exporters.figures import draw

        return draw(self._lines(y, x))
