"""1,000 real Ctrl-Cs at random moments of profiling a model that changes itself. None may lose state, or be lost."""

import os
import random
import signal
import sys
from pathlib import Path

import torch
from side_by_side import Targets, seconds

from moduleprofiler import ModuleProfiler, count

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.support.stateful import process_state, random_stateful_model, state_of

PROFILERS = [ModuleProfiler(timing=False), ModuleProfiler(dry_run=True), ModuleProfiler(iterations=2, warmup=1)]


def trials(seed, attempts):
    """For each signal that came during the call: whether state was lost, and whether the signal was."""
    rng = random.Random(seed)
    model, x, profiler = random_stateful_model(rng), torch.randn(3, 4), rng.choice(PROFILERS)
    optimizer = torch.optim.Adam(model.parameters()) if rng.random() < 0.5 else None
    is_quick = optimizer is None and rng.random() < 0.25

    def run():
        if is_quick:
            return count(model, x)
        if optimizer is None:
            return profiler.profile(model, x)
        return profiler.profile_training(model, lambda: model(x).sum(), optimizer)

    length = min(seconds(run) for _ in range(3))
    before = state_of([model, x, optimizer]), process_state()
    for _ in range(attempts):
        try:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, length))
            run()
            if not signal.setitimer(signal.ITIMER_REAL, 0)[0]:
                sum(range(100_000))  # One that is on its way still arrives.
                yield False, True
        except KeyboardInterrupt:
            yield (state_of([model, x, optimizer]), process_state()) != before, False


def main(wanted=1000):
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    outcomes = []
    for seed in range(wanted):
        outcomes += trials(seed, 20)
        if len(outcomes) >= wanted:
            break
    changed, swallowed = map(sum, zip(*outcomes[:wanted], strict=True))
    targets = Targets(f"Of {wanted:,} interrupts")
    targets.check("Left the model or the process changed", value=changed, most=0)
    targets.check("Were swallowed", value=swallowed, most=0)
    return targets.missed


if __name__ == "__main__":
    sys.exit(main())
