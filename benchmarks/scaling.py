"""Counting and exporting ten times the modules costs about ten times as much. And --help is quick."""

import subprocess
import sys
import tracemalloc

import torch
from side_by_side import Targets, medians
from torch import nn

import moduleprofiler


def model_of(modules):
    # Neighbours differ in width, so that folding cannot make the documents small.
    widths = [4 + block * block % 31 for block in range(modules // 5)]
    return nn.Sequential(*(nn.Sequential(nn.Linear(4, w), nn.ReLU(), nn.Linear(w, 4), nn.Tanh()) for w in widths))


def count_and_export(model, package=moduleprofiler):
    report = package.ModuleProfiler(timing=False).profile(model, torch.rand(1, 4))
    report.to_dataframe()
    report.to_dict()
    for format in ("text", "markdown", "latex", "html", "csv", "json", "excel"):
        report.export(format)


def peak_memory(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def main():
    torch.set_num_threads(1)
    targets = Targets("Ratio")
    times = medians({"help": python("-m", "moduleprofiler", "--help"), "torch": python("-c", "import torch")}, 5)
    targets.check("Time of `--help` over `import torch`", value=times["help"] / times["torch"], most=0.2)
    small, large = model_of(1_500), model_of(15_000)
    jobs = {"small": lambda: count_and_export(small), "large": lambda: count_and_export(large)}
    times = medians(jobs, 3)
    targets.check("Time for 15,000 modules over 1,500", value=times["large"] / times["small"], most=12)
    ratio = peak_memory(jobs["large"]) / peak_memory(jobs["small"])
    targets.check("Peak Python memory for 15,000 modules over 1,500", value=ratio, most=12)
    return targets.missed


if __name__ == "__main__":
    sys.exit(main())
