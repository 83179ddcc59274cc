"""Times several runs in turns, so that whatever slows the machine slows them alike."""

import dataclasses
import math
import random
import statistics
import time
import uuid
from collections.abc import Callable, Mapping

from ..analyzers.timing.schedule import Schedule
from ..records.measures import Latency, Turns

LEAST_ROUNDS, MOST_ROUNDS = 5, 300
# With fewer, one disturbed round ruins the interval, so they may take several times the budget.
_ROBUST_ROUNDS, _MOST_BUDGETS = 20, 4
# A turn is short, so that a round ends before the machine's speed changes.
_TURN_MS, _MOST_IN_TURN = 3.0, 15
# A run shorter than this is slowed by what the previous model left in the processor's caches.
_COLD_MS = 50.0
_PROBES, _PROBING_MS = 5, 500.0


def _share_done(rounds: int, budgets_spent: float) -> float:
    return min(budgets_spent, rounds / LEAST_ROUNDS, max(rounds / _ROBUST_ROUNDS, budgets_spent / _MOST_BUDGETS))


def _undisturbed_ms(run: Callable[[], float], agree: Callable[[float], float]) -> float:
    """One interrupted run would make a quick model seem slow, and its turns too short to outvote the next one."""
    samples = [agree(run())]
    while len(samples) < _PROBES and sum(samples) < _PROBING_MS:
        samples.append(agree(run()))
    return max(min(samples), 1e-6)


def take_turns(
    runs: Mapping[str, Callable[[], float]],
    schedule: Schedule,
    agree: Callable[[float], float],
    show: Callable[[float], None],
) -> dict[str, Latency]:
    """Each of `runs` is warm, runs once and returns its milliseconds. `agree` keeps ranks in step.

    The number of rounds never depends on the differences seen, which would make chance ones look real.
    """
    typical = {name: _undisturbed_ms(run, agree) for name, run in runs.items()}
    # One length for all, since the median of a longer turn is further from the slow tail.
    length = 1 if schedule.iterations else min(math.ceil(_TURN_MS / max(typical.values())), _MOST_IN_TURN)
    turns: dict[str, list[list[float]]] = {name: [] for name in runs}
    # Seeded, so that every rank has the same order. Shuffled, so that no rhythm of the machine's matches it.
    order, chance = list(runs), random.Random(0)
    started, budget_ms, timed_ms = time.monotonic(), 1000 * schedule.budget_seconds * len(runs), 0.0
    for rounds in range(1, (schedule.iterations or MOST_ROUNDS) + 1):
        chance.shuffle(order)
        for name in order:
            if typical[name] < _COLD_MS and schedule.warmup != 0:
                runs[name]()
            turns[name].append([runs[name]() for _ in range(length)])
            timed_ms += sum(turns[name][-1])
        spent = max(timed_ms, 1000 * (time.monotonic() - started)) / budget_ms
        done = rounds / schedule.iterations if schedule.iterations else _share_done(rounds, spent)
        show(max(done, rounds / (schedule.iterations or MOST_ROUNDS)))
        if agree(done) >= 1:
            break
    session = uuid.uuid4().hex
    return {
        name: dataclasses.replace(
            Latency.of(ms for turn in taken for ms in turn), turns=Turns(session, tuple(map(statistics.median, taken)))
        )
        for name, taken in turns.items()
    }
