"""In how many of 20 trials `profiler.compare` tells two copies of one model apart, or misses a real difference."""

import contextlib
import copy
import statistics
import subprocess
import sys

import torch
from side_by_side import Targets
from torch import nn
from torchvision import models

from moduleprofiler import ModuleProfiler

TRIALS = 20
PROFILER = ModuleProfiler(time_budget=0.5, progress=False)
# It works in bursts of random length, and sweeps the caches, which disturbs more than a steady load does.
BUSY = """
import random, time
memory = bytearray(2**25)
while True:
    end = time.monotonic() + random.uniform(0.005, 0.3)
    while time.monotonic() < end:
        bytes(memory)
    time.sleep(random.uniform(0, 0.1))
"""


def layers(count):
    return nn.Sequential(*(nn.Linear(256, 256) for _ in range(count)))


@contextlib.contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", BUSY]) as process:
        try:
            yield
        finally:
            process.kill()


def trials(first, second, x):
    """Each with new copies, which lie at new addresses."""
    for _ in range(TRIALS):
        race = PROFILER.compare({"first": copy.deepcopy(first), "second": copy.deepcopy(second)}, x)
        yield race.to_dataframe().iloc[1]


def typical(rows):
    value, low, high = (
        statistics.median(row[key] for row in rows) for key in ("speedup", "speedup_low", "speedup_high")
    )
    return f"{value:.3f} ({low:.3f} to {high:.3f})"


def main():
    targets = Targets("Models", "Machine", "Typical speed-up")
    cases = {
        "10 linear layers": (layers(10), torch.randn(32, 256)),
        "ResNet-18": (models.resnet18(), torch.randn(1, 3, 64, 64)),
    }
    for condition, surroundings in (("alone", contextlib.nullcontext), ("busy", busy_process)):
        with surroundings():
            for name, (model, x) in cases.items():
                rows = list(trials(model, model, x))
                alarms = sum(not row.speedup_low <= 1 <= row.speedup_high for row in rows)
                targets.check(f"False differences, {name}", condition, typical(rows), value=alarms, most=1)
            rows = list(trials(layers(12), *cases["10 linear layers"]))
            missed = sum(row.speedup_low <= 1 for row in rows)
            targets.check("Missed differences, 12 layers against 10", condition, typical(rows), value=missed, most=4)
    sys.exit(targets.missed)


if __name__ == "__main__":
    main()
