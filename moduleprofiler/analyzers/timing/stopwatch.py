"""Times a single run that is being counted as well, leaving out the time that counting takes."""

import statistics
from typing import Any

import numpy as np
from torch import nn

from ...capture import torch_private
from ...capture.tree import ModuleTree, Node
from ...capture.watching.operators import Operator
from ...capture.watching.tracker import ModuleTracker
from ...capture.watching.watcher import OperatorWatcher, run_for_real
from ...capture.workload import Workload
from ...costs.call import Call
from ...runs.counting import CountingPass
from ..backward import FORWARD
from ..rules import Rules
from .clocks import Clock, Floats
from .module_timer import calibration_chain, time_bare


class Stopwatch:
    """A counting pass whose clock stops inside the profiler's own code."""

    def __init__(self, tree: ModuleTree, rules: Rules, clock: Clock) -> None:
        self._clock, self._rows = clock, len(tree)
        self._paused = 2 * len(tree) + 1
        self._marks: list[Any] = []
        self._owners: list[int] = []
        # Of each stretch: whether it is an operator, or follows one. Others start at a module's edge.
        self._by_operator: list[bool] = []
        stopwatch = self

        class Watcher(OperatorWatcher):
            reports_views = True

            def handle(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
                if self.aside.level:
                    return func(*args, **kwargs)
                stopwatch._pause()
                try:
                    return super().handle(func, types, args, kwargs)
                finally:
                    stopwatch._resume(by_operator=True)

        class Tracker(ModuleTracker):
            def enter(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
                stopwatch._pause()
                super().enter(node, args, kwargs)
                stopwatch._resume()

            def exit(self, output: object) -> None:
                stopwatch._pause()
                super().exit(output)
                stopwatch._resume()

        self.counting = CountingPass(tree, rules, follow_backward=True, watcher=Watcher, tracker=Tracker)
        self.counting.watcher.execute = self._execute
        clock.start()

    def _pause(self) -> None:
        self._marks.append(self._clock.mark())
        self._owners.append(self._paused)
        self._by_operator.append(False)

    def _resume(self, *, by_operator: bool = False, in_operator: bool = False) -> None:
        place = self.counting.locate()
        # The user's code between calls of the model is not the model's time.
        in_model = len(self.counting.tracker.stack.rows) > 1 or torch_private.current_autograd_node() is not None
        if place is None or not (in_model or in_operator):
            self._owners.append(self._paused)
        else:
            self._owners.append(place[1] + (place[0] != FORWARD) * self._rows)
        self._by_operator.append(by_operator or in_operator)
        self._marks.append(self._clock.mark())

    def _execute(self, operator: Operator, call: Call) -> Any:
        self._resume(in_operator=True)
        try:
            return run_for_real(operator, call)
        finally:
            self._pause()

    def read(self, costs: tuple[float, float] = (0.0, 0.0)) -> Floats:
        """Laid out as ModuleTimer's result. `costs` is what remains in a stretch at a module, and at an operator."""
        self._pause()
        intervals = self._clock.read(self._marks)
        times = intervals.ms - np.where(self._by_operator[:-1], costs[1], costs[0]) * intervals.exposed
        owners = np.array(self._owners[:-1], dtype=np.int64)
        return np.bincount(owners, weights=times, minlength=self._paused + 1)[:-1].astype(np.float64)


def _excess_per_link(clock: Clock, chain: tuple[ModuleTree, Workload]) -> float:
    tree, workload = chain
    excess = []
    for _ in range(3):
        bare = min(time_bare(workload, clock) for _ in range(2))
        stopwatch = Stopwatch(tree, Rules(None), clock)
        with stopwatch.counting.watching(tree.nodes):
            workload.run()
        excess.append(float(stopwatch.read().sum()) - bare)
    return statistics.median(excess) / len(tree)


def measure_remaining_costs(clock: Clock, modules: int) -> tuple[float, float]:
    """Getting into a hook or a dispatch mode takes time before the clock can stop. Each starts two stretches."""
    at_module = max(_excess_per_link(clock, calibration_chain(modules, nn.Identity)), 0.0)
    operators_per_link = 2  # a transpose and a product
    at_operator = max(_excess_per_link(clock, calibration_chain(modules)) - at_module, 0.0) / operators_per_link
    return at_module / 2, at_operator / 2
