"""MACs, FLOPs and bytes moved: one formula for each operator, under the innermost running module."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..capture.objects import tensors_in
from ..capture.tensors import Shares, shape_of
from ..capture.tree import ModuleTree, Node
from ..capture.watching.listener import FAILED
from ..capture.watching.operators import Operator
from ..capture.watching.position import Position
from ..costs.call import Call
from ..costs.cost import FREE
from ..document.text import listed
from ..records.measures import Uncounted
from ..records.notes import Note
from ..records.operators import OLDER, WEIGHT, OperatorRecord
from ..records.phases import BACKWARD, FORWARD, OPTIMIZER, RECOMPUTE, Phase
from . import distributed
from .analyzer import Analyzer, Measured
from .decomposed import Decompositions
from .pricing import Form, Price, form_of, form_with, narrowed, price_of
from .rules import Rules

# The host waits for this one, so it has a line although it moves nothing.
_READS_A_NUMBER = "aten::_local_scalar_dense"
_MOST_WAITING = 4096
_SENT = {"communicated_bytes": "communicated_bytes"}
_BACKWARD = {"backward_macs": "macs", "backward_flops": "flops", **_SENT}
# By phase: the amount that each column of the module table takes from an operator's record.
_AMOUNTS: dict[Phase, dict[str, str]] = {
    FORWARD: {name: name for name in ("macs", "flops", "read_bytes", "written_bytes")} | _SENT,
    BACKWARD: _BACKWARD,
    RECOMPUTE: _BACKWARD | {"recompute_macs": "macs"},
    OPTIMIZER: _SENT,
}


@dataclass(slots=True, eq=False, repr=False)
class _Tally:
    """The calls that share a row, a phase and a form."""

    order: int
    # For each input of the first call: its memory, and the tally that last wrote it.
    storages: Sequence[int]
    sources: list[int | None]
    calls: int
    macs: int
    flops: int
    read_bytes: int
    written_bytes: int
    communicated_bytes: int


class OperationAnalyzer(Analyzer):
    def __init__(self, tree: ModuleTree, position: Position, rules: Rules, shares: Shares) -> None:
        super().__init__(tree, position)
        self._rules, self._shares = rules, shares
        self._tallies: dict[tuple[int, Phase, Form, bool], _Tally] = {}
        self._writers: dict[int, int] = {}
        # Each kernel leaves the caches cold, so calls wait here, with the memory that they read and wrote, and are
        # tallied many at a time.
        self._waiting: list[tuple[int, Phase, Price, Sequence[int], Sequence[int]]] = []
        self._decompositions = Decompositions()
        # For each open module, whether its own rule prices it. A rule covers all that runs inside.
        self._ruled: list[bool] = []
        self._covered = self.communicates = False

    def gate(self, event: str, operator: Operator | None = None) -> object:
        if operator is None:
            return bool(self._rules.for_modules)
        is_telling = operator.name in (_READS_A_NUMBER, "aten::view_as_real", *self._rules.for_operators)
        return is_telling or not operator.is_bookkeeping

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._ruled.append(not self._covered and self._rules.module_rule(node.module) is not None)
        self._covered = self._covered or self._ruled[-1]

    def module_exited(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> None:
        if not self._ruled.pop():
            return
        self._covered = False
        if output is not FAILED and (place := self._position.locate()) is not None:
            shapes = (tuple(map(shape_of, tensors_in(values))) for values in ((args, kwargs), output))
            form = form_with(f"rule::{node.type}", next(shapes), next(shapes))
            price = Price(form, self._rules.price_module(node.module, args, kwargs, output))
            self._waiting.append((node.index, place[0], price, (), ()))

    def operator_ran(self, operator: Operator, call: Call) -> None:
        name = operator.name
        has_rule = name in self._rules.for_operators
        if name == "aten::view_as_real" and not has_rule:
            self._decompositions.complex_was_split()
            return
        if (place := self._position.locate()) is None:
            return
        phase, row = place
        if operator.is_collective:
            self.communicates = True
            row = row if phase == FORWARD else distributed.communicating_row(self._tree.nodes[row], name)
            price = Price(form_of(operator, call), FREE, communicated_bytes=distributed.payload_bytes(call))
        else:
            price = price_of(operator, call)
            if self._shares and not self._shares.keys().isdisjoint((*call.input_storages, *call.output_storages)):
                price = narrowed(price, call, self._shares)
            if self._covered or has_rule:
                price = price._replace(cost=FREE if self._covered else self._rules.price_operator(call))
            elif price.cost and price.cost.macs and (phase == BACKWARD or self._decompositions.complex_at):
                rules = self._decompositions
                cost = (
                    rules.backward_product(price.cost) if phase == BACKWARD else rules.forward_product(name, price.cost)
                )
                price = price if cost is price.cost else price._replace(cost=cost)
        self._waiting.append((row, phase, price, call.input_storages, call.output_storages))
        if len(self._waiting) >= _MOST_WAITING:
            self._tallied()

    def _tallied(self) -> dict[tuple[int, Phase, Form, bool], _Tally]:
        tallies, writers, waiting, self._waiting = self._tallies, self._writers, self._waiting, []
        for row, phase, (form, cost, read, written, sent), inputs, outputs in waiting:
            macs, flops = (0, 0) if cost is None else (cost.macs, cost.flops)
            if (tally := tallies.get(key := (row, phase, form, cost is not None))) is None:
                sources = [*map(writers.get, inputs)]
                tally = tallies[key] = _Tally(len(tallies), inputs, sources, 1, macs, flops, read, written, sent)
            else:
                tally.calls += 1
                tally.macs += macs
                tally.flops += flops
                tally.read_bytes += read
                tally.written_bytes += written
                tally.communicated_bytes += sent
            for storage in outputs:
                writers[storage] = tally.order
        return tallies

    @property
    def saw_backward(self) -> bool:
        return any(key[1] == BACKWARD for key in self._tallied())

    def records(self, weights: set[int]) -> list[OperatorRecord]:
        """`weights` holds the memory of the parameters and buffers."""
        return [
            {
                "module": self._tree.nodes[row].name,
                "operator": form.operator,
                "input_shapes": form.input_shapes,
                "calls": tally.calls,
                "macs": tally.macs if counted else None,
                "flops": tally.flops if counted else None,
                "read_bytes": tally.read_bytes,
                "written_bytes": tally.written_bytes,
                "communicated_bytes": tally.communicated_bytes,
                "phase": phase,
                "dtype": form.dtype,
                "output_shapes": form.output_shapes,
                "input_dtypes": form.input_dtypes,
                "output_dtypes": form.output_dtypes,
                "input_layouts": form.input_layouts,
                "output_layouts": form.output_layouts,
                "options": dict(form.options),
                "order": tally.order,
                "sources": tuple(
                    [
                        WEIGHT if memory in weights else OLDER if made is None else made
                        for memory, made in zip(tally.storages, tally.sources, strict=True)
                    ]
                ),
            }
            for (row, phase, form, counted), tally in sorted(self._tallied().items(), key=lambda item: item[0][0])
        ]

    def result(self) -> Measured:
        names = _AMOUNTS[FORWARD] | (_AMOUNTS[RECOMPUTE] if self.saw_backward else {})
        columns = {name: [0] * len(self._tree) for name in names}
        unknown: Counter[tuple[int, str]] = Counter()
        in_optimizer: dict[str, None] = {}
        for (row, phase, form, counted), tally in self._tallied().items():
            for column, amount in _AMOUNTS[phase].items():
                if column in columns:
                    columns[column][row] += getattr(tally, amount)
            if not counted and phase == OPTIMIZER:  # The optimizer's work is in no module's counts.
                in_optimizer[form.operator] = None
            elif not counted:
                unknown[row, form.operator] += tally.calls
        text = f"The optimizer's counts are a lower bound, with no formula for {listed([*in_optimizer])}."
        return Measured(
            columns,
            [Note("uncounted-in-optimizer", "info", "flops", text)] * bool(in_optimizer),
            [Uncounted(self._tree.nodes[row].name, name, calls) for (row, name), calls in unknown.items()],
        )
