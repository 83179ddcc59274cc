"""The columns that an estimate adds to the records of modules and operators. Other reports lack them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...records.columns import MODULE_COLUMNS, Column, by_name, duration, text
from ...records.data import ProfileData, Record
from .outline import Outline

ESTIMATED = by_name(
    duration("estimated_ms", "Est. time"),
    duration("estimated_forward_ms", "Est. fwd"),
    duration("estimated_backward_ms", "Est. bwd"),
    duration("compute_bound_ms", "Compute-bound"),
    duration("memory_bound_ms", "Memory-bound"),
    duration("launch_bound_ms", "Launch-bound"),
)
BOUND = text("bound", "Bound by")
_LIMITS = {"compute": "compute_bound_ms", "memory": "memory_bound_ms", "launches": "launch_bound_ms"}


def is_estimate(data: ProfileData) -> bool:
    return "estimated_ms" in data.root


def bound_of(amount: Callable[[str], Any]) -> str | None:
    """What limits most of a row's estimated time."""
    times = {limit: amount(column) or 0 for limit, column in _LIMITS.items()}
    return max(times, key=times.__getitem__) if any(times.values()) else None


def with_estimates(outline: Outline) -> tuple[list[Record], dict[str, Column]]:
    """Each module's record, with the total of its estimated time and what bounds that, and their columns."""
    times = [column for column in ESTIMATED.values() if column.name in outline.modules[0]]
    shown = [column for column in times if column.name not in _LIMITS.values()]
    records = []
    for index, record in enumerate(outline.modules):
        totals = {column.name: outline.sums(column.name)[index] for column in times}
        records.append({**record, **{f"total_{name}": total for name, total in totals.items()}})
        records[-1][BOUND.name] = bound_of(totals.get)
    twins = (replace(c, name=f"total_{c.name}", heading=f"{c.heading}, total", additive=False) for c in shown)
    return records, MODULE_COLUMNS | by_name(*shown, *twins, BOUND)
