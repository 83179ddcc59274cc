"""How often to run. It stands apart from the timers, which a count does not import."""

from typing import NamedTuple


class Schedule(NamedTuple):
    iterations: int | None
    warmup: int | None
    budget_seconds: float
