"""Several models in one table."""

import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...document.charts import Axis, BarChart, Chart, PointChart
from ...document.numbers import Quantity
from ...document.table import BOLD_IS_BEST, Row, Table
from ...errors import InputError, OptionError, unknown_choice
from ...records.columns import Column, by_name, count, duration, real, size, text
from ...records.data import ProfileData, Record
from ...views import context
from ...views.fields import make_table
from ...views.record_rows import pick_columns
from ..report import Report
from ..result_table import ResultTable
from .comparability import caveats, check_reports, shared_notes, warn_of_mismatches

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEASURES: dict[Column, Callable[[ProfileData], Any]] = {
    count("params", "Params"): lambda data: data.root["total_params"],
    count("macs", "MACs"): lambda data: data.root["total_macs"],
    count("flops", "FLOPs"): lambda data: data.root["total_flops"],
    count("backward_macs", "Bwd MACs"): lambda data: data.root["total_backward_macs"],
    duration("latency_ms", "Latency"): lambda data: data.median_ms,
    duration("latency_iqr_ms", "IQR"): lambda data: data.latency and data.latency.iqr_ms,
    size("peak_memory_bytes", "Memory"): lambda data: data.memory.peak_bytes,
    size("peak_bytes", "Activations"): lambda data: data.memory.peak_activation_bytes,
    size("param_bytes", "Weights"): lambda data: data.memory.weight_bytes,
    size("communicated_bytes", "Sent"): lambda data: data.root["total_communicated_bytes"],
}
_SHOWN = ("params", "macs", "backward_macs", "latency_ms", "peak_memory_bytes", "communicated_bytes")
# For an extra column, the first that matches its heading.
_DIRECTIONS = (
    ("↓", "lower"),
    ("↑", "higher"),
    (r"err(or)?s?\b|\b(loss|perplexity|ppl|wer|cer|eer|fid|lpips|r?mse|mae|nll|rtf|latency)\b", "lower"),
    (r"\b(acc\w*|top.?\d|f1|bleu|rouge|m?ap|m?iou|auc|psnr|ssim|pesq|stoi|sdr|recall|precision|score)\b", "higher"),
)


def _direction(heading: str) -> str | None:
    """None for a heading that does not say: a guess could set the worst value in bold."""
    return next((way for words, way in _DIRECTIONS if re.search(words, heading.replace("_", " "), re.I)), None)


def _extra_column(heading: str, values: Any, models: Mapping[str, object]) -> tuple[Column, dict[str, Any]]:
    if not hasattr(values, "items"):
        raise OptionError(f"extra[{heading!r}] must be a dict of model name to value.")
    given = {str(name): value.item() if hasattr(value, "item") else value for name, value in values.items()}
    for name in given:
        if name not in models:
            raise unknown_choice(f"model in extra[{heading!r}]:", name, models)
    given = {n: v for n, v in given.items() if v is not None and not (isinstance(v, float) and not math.isfinite(v))}
    if all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in given.values()):
        return real(heading, heading, Quantity.PLAIN), {n: v if type(v) is int else float(v) for n, v in given.items()}
    return text(heading, heading), {name: str(value) for name, value in given.items()}


class Comparison(ResultTable):
    """One row for each model. Made by `compare`."""

    title = "Comparison"

    def __init__(
        self,
        reports: Mapping[str, Report],
        extra: Mapping[str, Mapping[str, Any]],
        baseline: str | None,
        better: Mapping[str, str | None] | None,
    ) -> None:
        """With `better=None`, no value is marked as the best."""
        self.reports = dict(reports)
        self._profiles = {name: report.data for name, report in reports.items()}
        self._baseline, self._extras = baseline, list(map(str, extra))
        columns = by_name(text("model", "Model"), *(replace(column, additive=False) for column in _MEASURES))
        records: list[Record] = [
            {"model": name, **{column.name: read(data) for column, read in _MEASURES.items()}}
            for name, data in self._profiles.items()
        ]
        self._better: dict[str, str | None] = {column.name: "lower" for column in _MEASURES}
        for heading, values in zip(self._extras, extra.values(), strict=True):
            if heading in columns:
                raise OptionError(f"The column {heading!r} exists already. Give the extra one another name.")
            columns[heading], given = _extra_column(heading, values, reports)
            for record in records:
                record[heading] = given.get(record["model"])
            if columns[heading].quantity is not None:
                self._better[heading] = _direction(heading)
        for name, direction in (better or {}).items():
            if name not in self._better:
                raise unknown_choice("numeric column", name, self._better)
            if direction not in ("higher", "lower", None):
                raise OptionError(f"better[{name!r}] must be 'higher', 'lower' or None, not {direction!r}.")
        self._better = {} if better is None else {**self._better, **better}
        if baseline is not None:
            if baseline not in reports:
                raise unknown_choice("baseline", baseline, reports)
            base = records[list(reports).index(baseline)]
            for column in _MEASURES:
                name = f"{column.name}_ratio"
                columns[name] = real(name, column.heading, Quantity.RATIO)
                for record in records:
                    value, reference = record[column.name], base[column.name]
                    record[name] = value / reference if value is not None and reference else None
        super().__init__(records, columns)

    def _is_within_noise(self, one: str, other: str) -> bool:
        first, second = self._profiles[one].latency, self._profiles[other].latency
        return first is not None and second is not None and one != other and not first.differs_from(second)

    def _winners(self, key: str, records: list[Record]) -> list[str]:
        direction = self._better.get(key)
        values = {record["model"]: record[key] for record in records if record[key] is not None}
        if direction is None or len(set(values.values())) < 2:
            return []
        best = (max if direction == "higher" else min)(values.values())
        winners = [name for name, value in values.items() if value == best]
        if key == "latency_ms":
            same_machine = len({context.hardware_text(self._profiles[name]) for name in values}) == 1
            return winners if same_machine and not any(self._is_within_noise(winners[0], n) for n in values) else []
        # A lower bound cannot be called the least.
        is_bound = key.endswith(("macs", "flops")) and any(self._profiles[name].uncounted for name in winners)
        return [] if is_bound else winners

    def _default_columns(self) -> list[str]:
        shown = [name for name in _SHOWN if name in ("params", "macs") or any(r[name] for r in self._all_records)]
        if any(data.environment.get("rank") for data in self._profiles.values()):
            shown.insert(1, "param_bytes")
        if self._baseline is not None:
            shown = [key for name in shown for key in (name, f"{name}_ratio")]
        return [*shown, *self._extras]

    def _table(self) -> Table:
        columns, records = self._shown_columns(self._default_columns()), self._sorted_records()[: self._options.top]
        winners = {column.name: self._winners(column.name, self._all_records) for column in columns}
        rows = []
        for record in records:
            name = record["model"]
            row = Row(record, label=self._options.labels.get(name), best=[k for k in winners if name in winners[k]])
            if self._baseline is not None and self._is_within_noise(name, self._baseline):
                row.texts = {"latency_ms_ratio": "≈1"}
            rows.append(row)
        notes = shared_notes(self._profiles, timed=any(key.startswith("latency") for key in winners))
        if "peak_memory_bytes" in winners:
            notes.append("Memory is the peak of weights, inputs and activations.")
        if self._baseline is not None:
            notes.append(f"Ratios (×) are to {self._baseline}.")
        if any(row.best for row in rows):
            notes.append(BOLD_IS_BEST)
        timed = sorted((r["latency_ms"], r["model"]) for r in records if r["latency_ms"] and "latency_ms" in winners)
        if close := [name for _, name in timed[1:] if self._is_within_noise(timed[0][1], name)]:
            notes.append(f"The latencies of {timed[0][1]} and {', '.join(close)} differ by less than the noise.")
        table = make_table("Models", columns, rows, labels=self._options.labels, notes=notes)
        arrows = {"higher": "↑", "lower": "↓", None: ""}
        fields = [
            replace(field, arrow=arrows[self._better.get(field.key)])
            if field.key in self._extras and not re.search("[↑↓]", field.title)
            else field
            for field in table.fields
        ]
        return replace(table, fields=fields)

    def _caption(self) -> str:
        shown = f"{self._options.top} of " if (self._options.top or math.inf) < len(self.reports) else ""
        return f"Cost of {shown}{len(self.reports)} model{'s' * (len(self.reports) != 1)}."

    def _warnings(self) -> list[str]:
        return caveats(self._profiles)

    def _axis(self, name: str) -> Axis:
        (column,) = pick_columns(
            self._columns, [{"latency": "latency_ms", "memory": "peak_memory_bytes"}.get(name, name)]
        )
        if column.quantity is None or all(record[column.name] is None for record in self._all_records):
            raise OptionError(f"The column {name!r} has no numbers to chart.")
        return Axis(column.heading, column.quantity, column.name)

    def _scatter(self, x: str, y: str | None) -> PointChart:
        numeric = (name for name in (*self._extras, "latency_ms", "params") if self._columns[name].quantity)
        across, up = (
            self._axis(x),
            self._axis(y or next(n for n in numeric if any(r[n] is not None for r in self._all_records))),
        )
        known = (r for r in self._all_records if r[across.key] is not None and r[up.key] is not None)
        points = {record["model"]: [(record[across.key], record[up.key])] for record in known}
        return PointChart(f"{up.title} against {across.title}", across, up, points, style="scatter")

    def _charts(self) -> list[Chart]:
        axes = [
            self._axis(name) for name in ("macs", "latency_ms", "params") if any(r[name] for r in self._all_records)
        ]
        bars = [[(r["model"], r[a.key]) for r in self._all_records if r[a.key] is not None] for a in axes]
        return [self._scatter("macs", None), *(BarChart(a.title, a, b) for a, b in zip(axes, bars, strict=True))]

    def plot(self, x: str = "macs", y: str | None = None) -> "Figure":
        """A scatter chart of two columns. `y` defaults to the first extra column, or the latency."""
        from ...exporters.figures import draw

        return draw(self._scatter(x, y))


def compare(
    reports: Mapping[str, Report],
    *,
    extra: Mapping[str, Mapping[str, Any]] | None = None,
    baseline: str | None = None,
    better: Mapping[str, str | None] | None = None,
) -> Comparison:
    """A table with one row for each model. It warns if their inputs or hardware differ.

    Args:
        reports: Reports by the name to show.
        extra: Your own columns: `{"Top-1 (%)": {"fp32": 76.1, "int8": 75.9}}`.
        baseline: The name of a report. It adds each cost's ratio to that report's.
        better: `"higher"`, `"lower"` or None by column, for the value to set in bold. Costs are better lower.
            An extra column has a direction if its heading has an arrow, or names a usual metric.
    """
    if not isinstance(reports, Mapping) or not reports:
        raise InputError("compare() takes a dict of name to report, such as compare({'fp32': a, 'int8': b}).")
    named = {str(name): report for name, report in reports.items()}
    check_reports(named)
    comparison = Comparison(named, extra or {}, baseline if baseline is None else str(baseline), better or {})
    warn_of_mismatches(named)
    return comparison
