"""What the benchmarks share: ratios taken in one process, with the contenders in turn."""

import statistics
import time


def seconds(function, clock=time.perf_counter):
    start = clock()
    function()
    return clock() - start


def medians(functions, rounds, clock=time.perf_counter):
    """The median seconds of each function. They take turns, so that drift in the machine hits all alike."""
    for function in functions.values():
        function()
    times = [{name: seconds(function, clock) for name, function in functions.items()} for _ in range(rounds)]
    return {name: statistics.median(round_[name] for round_ in times) for name in functions}


class Targets:
    """Prints a Markdown table of results, and remembers whether any missed its target."""

    def __init__(self, *headings):
        self.missed = False
        print(f"\n| {' | '.join(headings)} | Measured | Target |\n|{'---|' * (len(headings) + 2)}", flush=True)

    def check(self, *names, value, most, least=None, digits=2):
        met = (least or 0) <= value <= most
        self.missed |= not met
        target = f"≤ {most}" if least is None else f"{least} to {most}"
        print(f"| {' | '.join(names)} | {value:.{digits}f} | {target}{'' if met else ' MISSED'} |", flush=True)
