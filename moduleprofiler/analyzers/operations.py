"""MACs, FLOPs and bytes moved: one formula for each operator, under the innermost running module."""

from collections import Counter
from collections.abc import Callable
from operator import add
from typing import Any

from ..capture.tensors import shape_of, tensors_in
from ..capture.tree import ModuleTree, Node
from ..capture.watching.operators import Operator
from ..capture.watching.tracker import FAILED, ModuleListener
from ..costs.call import Call
from ..costs.cost import FREE, Cost
from ..costs.traffic import traffic
from ..records.columns import OPERATOR_COLUMNS
from ..records.data import Record
from ..records.measures import Uncounted
from ..records.shapes import CallShapes
from . import distributed
from .backward import BACKWARD, FORWARD, OPTIMIZER, RECOMPUTE
from .rules import Rules

_AMOUNTS = ("calls", "macs", "flops", "read_bytes", "written_bytes", "communicated_bytes")
# Which column of the module table each amount goes to, by phase.
_DESTINATIONS = {
    FORWARD: [(name, name) for name in _AMOUNTS[1:]],
    BACKWARD: [("macs", "backward_macs"), ("flops", "backward_flops"), ("communicated_bytes", "communicated_bytes")],
    OPTIMIZER: [("communicated_bytes", "communicated_bytes")],
}
_DESTINATIONS[RECOMPUTE] = [*_DESTINATIONS[BACKWARD], ("macs", "recompute_macs")]


def _by_formula(operator: Operator, call: Call) -> Cost | None:
    try:
        return operator.formula(call) if operator.formula else None
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return None  # A form that the formula does not know is reported as uncounted, not guessed.


class OperationAnalyzer(ModuleListener):
    def __init__(self, tree: ModuleTree, locate: Callable[[], tuple[str, int] | None], rules: Rules) -> None:
        self._tree, self._locate, self._rules = tree, locate, rules
        self._amounts: dict[tuple[int, str, CallShapes, str, bool], list[int]] = {}
        self._priced: dict[object, tuple[CallShapes, str, Cost | None, tuple[int, int, int]]] = {}
        # For each open module, whether its own rule prices it. A rule covers all that runs inside.
        self._ruled: list[bool] = []
        self._covered = self.communicates = False

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._ruled.append(not self._covered and self._rules.module_rule(node.module) is not None)
        self._covered = self._covered or self._ruled[-1]

    def module_exited(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> None:
        if not self._ruled.pop():
            return
        self._covered = False
        if output is not FAILED and (place := self._locate()) is not None:
            cost = self._rules.price_module(node.module, args, kwargs, output)
            shapes = tuple(map(shape_of, tensors_in((args, kwargs))))
            self._add(node.index, f"rule::{node.type}", shapes, place[0], cost, (0, 0, 0))

    def operator_ran(self, operator: Operator, call: Call) -> None:
        name = operator.name
        has_rule = name in self._rules.for_operators
        if (operator.is_bookkeeping and not has_rule) or (place := self._locate()) is None:
            return
        phase, row = place
        is_repeatable = call.key is not None and phase == FORWARD and not (has_rule or self._covered)
        if is_repeatable and call.key in self._priced:
            self._add(row, name, *self._priced[call.key])
            return
        shapes = tuple(map(shape_of, call.inputs))
        if operator.is_collective:
            self.communicates = True
            if phase != FORWARD:
                row = distributed.communicating_row(self._tree.nodes[row], name)
            self._add(row, name, shapes, phase, FREE, (0, 0, distributed.payload_bytes(call)))
        elif phase != OPTIMIZER:
            cost: Cost | None = FREE
            if not self._covered:
                cost = self._rules.price_operator(call) if has_rule else _by_formula(operator, call)
            priced = (shapes, phase, cost, (*traffic(call), 0))
            self._add(row, name, *priced)
            if is_repeatable:
                self._priced[call.key] = priced

    def add_unseen(self, row: int, reason: str, calls: int) -> None:
        self._amounts[row, reason, (), FORWARD, False] = [calls, 0, 0, 0, 0, 0]

    def _add(
        self, row: int, name: str, shapes: CallShapes, phase: str, cost: Cost | None, moved: tuple[int, int, int]
    ) -> None:
        amounts = [1, *(cost or FREE), *moved]
        earlier = self._amounts.setdefault((row, name, shapes, phase, cost is not None), amounts)
        if earlier is not amounts:
            earlier[:] = map(add, earlier, amounts)

    @property
    def saw_backward(self) -> bool:
        return any(key[3] == BACKWARD for key in self._amounts)

    def uncounted(self) -> list[Uncounted]:
        calls: Counter[tuple[int, str]] = Counter()
        for (row, name, _, _, counted), amounts in self._amounts.items():
            if not counted:
                calls[row, name] += amounts[0]
        return [Uncounted(self._tree.nodes[row].name, name, count) for (row, name), count in calls.items()]

    def results(self) -> tuple[dict[str, list[int]], list[Record]]:
        """Columns of the module table, and the table of operators."""
        phases = (FORWARD, RECOMPUTE) if self.saw_backward else (FORWARD,)
        names = ["uncounted_calls", *(column for phase in phases for _, column in _DESTINATIONS[phase])]
        columns = {name: [0] * len(self._tree) for name in names}
        records: list[Record] = []
        for (row, name, shapes, phase, counted), amounts in sorted(self._amounts.items(), key=lambda item: item[0][0]):
            record: Record = dict(
                zip(OPERATOR_COLUMNS, (self._tree.nodes[row].name, name, shapes, *amounts, phase), strict=True)
            )
            for amount, column in _DESTINATIONS[phase]:
                columns[column][row] += record[amount]
            if not counted:
                columns["uncounted_calls"][row] += record["calls"]
                record.update(macs=None, flops=None)
            records.append(record)
        return columns, records
