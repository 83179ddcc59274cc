"""The timing passes: bare runs for the latency, in turn with hooked runs for the modules."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...capture.restoring.guard import Guard
from ...capture.tree import ModuleTree, Node
from ...capture.workload import Workload
from ...records.measures import Latency, percentile
from ...records.totals import over_subtrees
from .clocks import Clock, Floats
from .module_timer import ModuleTimer, hookable_nodes, measure_mark_cost, time_bare
from .schedule import Schedule

LEAST_RUNS = 3
MOST_RUNS = 2000
# The median is stable when its 95% confidence interval is within 1%, after enough runs and time to tell.
_STABLE_WITHIN, _STABLE_RUNS, _STABLE_MS = 0.01, 10, 500.0
# Bare and hooked runs alternate in blocks, so that drift in the machine's speed hits both alike.
_BLOCK_MS, _MOST_IN_BLOCK = 20.0, 50
_WARMUP_MS, _MOST_WARMUPS = 200.0, 20


@dataclass(frozen=True)
class Timings:
    latency: Latency | None
    # One row for each run, laid out as ModuleTimer gives it.
    samples: Floats
    timed: Sequence[Node]

    def typical(self) -> Floats:
        """The mean of the middle half of the runs. Unlike medians, these add up to a typical run's time."""
        order = np.argsort(self.samples.sum(axis=1), kind="stable")
        trimmed = (len(order) + 1) // 4
        mean: Floats = np.maximum(self.samples[order[trimmed : len(order) - trimmed]].mean(axis=0), 0.0)
        return mean

    def total_samples(self, tree: ModuleTree) -> Floats:
        """Each run's forward time of each row, with its descendants."""
        return np.array(over_subtrees(list(self.samples[:, : len(tree)].T), tree.parents, np.add)).T

    def measured_rows(self, tree: ModuleTree) -> list[bool]:
        timed = {0, *(node.index for node in self.timed)}
        return over_subtrees([row in timed for row in range(len(tree))], tree.parents, max)

    def columns(self, tree: ModuleTree, *, backward: bool) -> dict[str, list[Any]]:
        rows, typical, measured = len(tree), self.typical(), self.measured_rows(tree)
        values = {"time_ms": typical[:rows]}
        if backward:
            values["backward_time_ms"] = typical[rows : 2 * rows]
        if len(self.samples) > 1:
            for name, samples in (
                ("time_iqr_ms", self.samples[:, :rows]),
                ("total_time_iqr_ms", self.total_samples(tree)),
            ):
                upper, lower = np.percentile(samples, [75, 25], axis=0)
                values[name] = upper - lower
        return {
            name: [value if known else None for value, known in zip(column.tolist(), measured, strict=True)]
            for name, column in values.items()
        }


def _is_stable(samples: list[float]) -> bool:
    ordered = sorted(samples)
    # The notch of a box plot.
    half_width = 1.57 * (percentile(ordered, 0.75) - percentile(ordered, 0.25)) / math.sqrt(len(ordered))
    enough = len(samples) >= _STABLE_RUNS and sum(samples) >= _STABLE_MS
    return enough and half_width <= _STABLE_WITHIN * percentile(ordered, 0.5)


@dataclass
class TimingPass:
    _workload: Workload
    _guard: Guard
    _clock: Clock
    _schedule: Schedule
    # Every decision on how often to run goes through this, so that ranks stay in step.
    _agree: Callable[[float], float]
    _show: Callable[[float], None]

    def bare(self) -> float:
        """One run without hooks, in milliseconds. A first run needs `warm_up` or `bare_runs` before it."""
        elapsed = time_bare(self._workload, self._clock)
        self._guard.rewind()
        return elapsed

    def bare_runs(self, count: int) -> list[float]:
        samples = [time_bare(self._workload, self._clock)]
        self._guard.reset()
        while len(samples) < count:
            self._show(len(samples) / count)
            samples.append(self.bare())
        return samples

    def warm_up(self) -> None:
        runs = self._schedule.warmup
        if runs != 0:
            first = self._agree(time_bare(self._workload, self._clock))
            self._guard.reset()
            for _ in range((runs or min(int(_WARMUP_MS / max(first, 1e-6)), _MOST_WARMUPS)) - 1):
                self.bare()

    def run(self, tree: ModuleTree, calls: Sequence[int]) -> Timings:
        self.warm_up()
        self._show(0)
        timed = hookable_nodes(tree, calls, self._workload)
        self._guard.reset()
        timer = ModuleTimer(len(tree), timed, self._clock, backward=self._workload.backward)
        mark_cost = measure_mark_cost(self._clock, len(timed))
        wanted, budget_ms = self._schedule.iterations, self._schedule.budget_seconds * 1000
        bare: list[float] = []
        hooked: list[Floats] = []
        started, block = time.monotonic(), 1
        while block:
            bare += [self.bare() for _ in range(block)]
            with timer.installed():
                for _ in range(block):
                    hooked.append(timer.run(self._workload, mark_cost))
                    self._guard.rewind()
            spent = max(2 * sum(bare), (time.monotonic() - started) * 1000) / budget_ms
            self._show(len(bare) / wanted if wanted else min(spent, len(bare) / LEAST_RUNS))
            done = wanted is None and len(bare) >= LEAST_RUNS and (spent >= 1 or _is_stable(bare))
            block = min(math.ceil(_BLOCK_MS / max(bare[-1], 1e-6)), _MOST_IN_BLOCK, (wanted or MOST_RUNS) - len(bare))
            block = int(self._agree(0 if done else block))
        return Timings(Latency.of(bare), np.array(hooked), timed)
