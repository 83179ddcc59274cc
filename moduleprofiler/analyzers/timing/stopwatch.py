"""Times a single run that is being counted as well, leaving out the time that counting takes."""

from typing import Any

import numpy as np

from ...capture import torch_private
from ...capture.execution import Execution
from ...capture.watching.operators import Operator
from ...capture.watching.position import Position
from ...costs.call import Call
from ...records.phases import FORWARD, OPTIMIZER
from .clocks import Clock, EventClock, Floats


class Stopwatch(Execution):
    """Runs operators for real, with a clock that stops inside the profiler's own code."""

    def __init__(self, rows: int, position: Position, clock: Clock) -> None:
        self._clock, self._rows, self._position = clock, rows, position
        self._paused = 2 * rows + 1
        self._marks: list[Any] = []
        self._owners: list[int] = []
        # Of each stretch: whether it is an operator, or follows one. Others start at a module's edge.
        self._by_operator: list[bool] = []
        self.pauses = self
        self._stock_up = clock.stock_up if isinstance(clock, EventClock) else lambda: None
        clock.start()

    def pause(self) -> None:
        self._marks.append(self._clock.mark())
        self._owners.append(self._paused)
        self._by_operator.append(False)
        self._stock_up()

    def resume(self, *, by_operator: bool = False, in_operator: bool = False) -> None:
        place = self._position.locate()
        # The user's code between calls of the model is not the model's time.
        in_model = len(self._position.stack.rows) > 1 or torch_private.current_autograd_node() is not None
        if place is not None and place[0] == OPTIMIZER:
            self._owners.append(2 * self._rows)
        elif place is None or not (in_model or in_operator):
            self._owners.append(self._paused)
        else:
            self._owners.append(place[1] + (place[0] != FORWARD) * self._rows)
        self._by_operator.append(by_operator or in_operator)
        self._marks.append(self._clock.mark())

    def phase_started(self, *details: object) -> None:
        self.pause()

    def run(self, operator: Operator, call: Call) -> Any:
        self.resume(in_operator=True)
        try:
            return super().run(operator, call)
        finally:
            self.pause()

    def read(self, costs: tuple[float, float] = (0.0, 0.0)) -> Floats:
        """Laid out as ModuleTimer's result. `costs` is what remains in a stretch at a module, and at an operator."""
        self.pause()
        intervals = self._clock.read(self._marks)
        times = intervals.ms - np.where(self._by_operator[:-1], costs[1], costs[0]) * intervals.exposed
        owners = np.array(self._owners[:-1], dtype=np.int64)
        return np.bincount(owners, weights=times, minlength=self._paused + 1)[:-1].astype(np.float64)
