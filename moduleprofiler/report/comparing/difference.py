"""What changed between two reports, module by module."""

from dataclasses import replace

from ...document.charts import Axis, BarChart, Chart
from ...document.numbers import Quantity, format_amount
from ...document.table import Table
from ...records.columns import OWN, by_name, text
from ...records.data import ProfileData, Record
from ...views.modules.selection import PAGE_ROWS
from ...views.record_rows import records_table
from ..report import Report
from ..result_table import ResultTable
from .comparability import caveats, check_reports, shared_notes, warn_of_mismatches

_COUNTS = ("params", "trainable_params", "param_bytes", "buffer_bytes", "macs", "flops", "backward_macs")
_MEASURES = (*_COUNTS, "time_ms")
_IDENTITY = ("type", "description", "calls", "output_shapes")
_COLUMNS = by_name(
    text("module", "Module"),
    text("change", "Change"),
    text("detail", "Detail"),
    *(
        replace(OWN[name], name=f"{name}_{side}", heading=heading.format(OWN[name].heading))
        for name in _MEASURES
        for side, heading in (("before", "{} before"), ("after", "{} after"), ("delta", "Δ {}"))
    ),
)


def _detail(before: Record | None, after: Record | None) -> str:
    if before is None or after is None:
        return str((before or after or {})["type"])
    for key in ("type", "description"):
        if before[key] != after[key]:
            return f"{before[key]} to {after[key]}"
    return str(after["type"])


def _time_changed(before: Record, after: Record, latency_ms: float) -> bool:
    """Beyond both spreads, and enough to matter to the module and to the model."""
    if None in (before["time_iqr_ms"], after["time_iqr_ms"]):
        return False
    least = max(before["time_iqr_ms"] + after["time_iqr_ms"], 0.1 * before["time_ms"], 0.01 * latency_ms)
    return bool(abs(after["time_ms"] - before["time_ms"]) > least)


def _records(before: ProfileData, after: ProfileData) -> list[Record]:
    old, new = ({row["module"]: row for row in data.modules} for data in (before, after))
    comparable = [name for name in _MEASURES if None not in (before.root[f"total_{name}"], after.root[f"total_{name}"])]
    scales = {name: max(before.root[f"total_{name}"], after.root[f"total_{name}"]) or 1 for name in comparable}
    # Buffers are few, and a large share of them is still a small share of the memory.
    scales["buffer_bytes"] = scales["param_bytes"] = scales["buffer_bytes"] + scales["param_bytes"]
    scales["trainable_params"] = scales["params"]
    latency = (
        before.latency.median_ms
        if before.latency and after.latency and before.latency.differs_from(after.latency)
        else 0
    )
    records = []
    for module in old | new:
        one, other = old.get(module), new.get(module)
        if one is not None and other is not None:
            same = all(
                one[key] == other[key] for key in (*_IDENTITY, *(name for name in _COUNTS if name in comparable))
            )
            if same and not (latency and _time_changed(one, other, latency)):
                continue
        change = "added" if one is None else "removed" if other is None else "changed"
        record: Record = {"module": module, "change": change, "detail": _detail(one, other)}
        for name in _MEASURES:
            was, now = (0 if row is None else row[name] for row in (one, other))
            delta = now - was if name in comparable and None not in (was, now) else None
            record |= {f"{name}_before": one and was, f"{name}_after": other and now, f"{name}_delta": delta}
        records.append(record)
    # Counts decide the order. Time, which is noisy, only breaks ties.
    return sorted(
        records,
        key=lambda record: (
            -max(abs(record[f"{name}_delta"]) / scales[name] for name in comparable if name != "time_ms"),
            -abs(record["time_ms_delta"] or 0),
        ),
    )


class Diff(ResultTable):
    """The modules that were added, removed or changed, largest first. Made by `diff`."""

    title = "Differences"

    def __init__(self, before: Report, after: Report) -> None:
        self.before, self.after = before, after
        self._profiles = {"before": before.data, "after": after.data}
        super().__init__(_records(before.data, after.data), _COLUMNS)

    def _changed(self, name: str) -> bool:
        return any(record[f"{name}_delta"] for record in self._all_records)

    def _table(self) -> Table:
        shown = ["params", "macs", *filter(self._changed, ("param_bytes", "backward_macs", "time_ms"))]
        columns = self._shown_columns(["change", "detail", *(f"{name}_delta" for name in shown)])
        notes = [
            "Each row is what the module owns or does itself, after less before."
            if self._all_records
            else "No module changed.",
            *shared_notes(self._profiles, timed=any("time" in column.name for column in columns)),
        ]
        if any(column.name.endswith(("_before", "_after")) for column in columns):
            notes.insert(1, "The total is over these changes, without the modules that stayed the same.")
        first, second = self.before.latency, self.after.latency
        if first is not None and second is not None:
            was, now = (format_amount(Quantity.MILLISECONDS, latency.median_ms) for latency in (first, second))
            notes.append(
                f"Latency: {was} before, {now} after{'' if first.differs_from(second) else ', within the noise'}."
            )
        options = self._options
        return records_table(
            "Changes",
            self._sorted_records(),
            columns,
            options,
            top=options.top or PAGE_ROWS - 4,
            notes=notes,
            optional=() if options.columns else ("detail",),
        )

    def _caption(self) -> str:
        params, macs = (
            " to ".join(format_amount(Quantity.COUNT, data.root[key]) for data in self._profiles.values())
            for key in ("total_params", "total_macs")
        )
        return f"Changes in {self._options.title or self.after.name}: {params} parameters, {macs} MACs."

    def _warnings(self) -> list[str]:
        return caveats(self._profiles)

    def _charts(self) -> list[Chart]:
        charts: list[Chart] = []
        for column in map(OWN.__getitem__, filter(self._changed, ("macs", "params", "param_bytes"))):
            sizes = ((record["module"], abs(record[f"{column.name}_delta"])) for record in self._all_records)
            bars = sorted((bar for bar in sizes if bar[1]), key=lambda bar: -bar[1])[:6]
            axis = Axis(column.heading, column.quantity or Quantity.PLAIN)
            charts.append(BarChart(f"Size of change in {column.heading}", axis, bars))
        return charts


def diff(before: Report, after: Report) -> Diff:
    """What a change did to each module. Modules are matched by name."""
    reports = {"before": before, "after": after}
    check_reports(reports)
    warn_of_mismatches(reports)
    return Diff(before, after)
