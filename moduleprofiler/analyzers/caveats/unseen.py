"""Finds work that no operator did: in a Triton or C kernel, in NumPy, or in a captured CUDA graph."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...capture.objects import first_in
from ...capture.processes import is_running
from ...capture.tensors import operands_in, storages_of
from ...capture.tree import ModuleTree, Node
from ...capture.watching.operators import Operator
from ...capture.watching.position import Position
from ...costs import free
from ...costs.call import Call
from ...costs.registry import base_name
from ...records.measures import Uncounted
from ..analyzer import Analyzer, Measured

KERNEL, NUMPY, GRAPH = "a kernel outside torch (Triton or C)", "work in NumPy", "a replayed CUDA graph"
_ALLOCATIONS = free.qualified(
    "empty empty_like empty_strided empty_permuted new_empty new_empty_strided _empty_affine_quantized"
)
_COPIES = free.qualified("clone _to_copy _pin_memory")
# These take no values from their first operand, or pass on only those that they do not replace.
_IGNORE_FIRST = free.qualified(
    free.FILLS,
    "rand_like randn_like randint_like bernoulli uniform normal_functional copy masked_fill masked_scatter scatter "
    "index_put index_copy index_fill slice_scatter select_scatter diagonal_scatter as_strided_scatter",
)
_MOST_OUTPUTS = 16


@dataclass(slots=True)
class _Blank:
    """Memory that no operator has written."""

    row: int
    # A module gave it as its result. Unless somebody fills it later, a kernel must have.
    was_returned: bool = False


def _reads_first(operator: Operator, call: Call) -> bool:
    name = base_name(operator.name)
    if name in _IGNORE_FIRST or call.get("beta") == 0 or call.get("include_self") is False:
        return False
    return name == operator.name or (operator.is_pointwise and not operator.is_random)


class UnseenWorkAnalyzer(Analyzer):
    def __init__(self, tree: ModuleTree, position: Position) -> None:
        super().__init__(tree, position)
        self._blank: dict[int, _Blank] = {}
        self._found: Counter[tuple[int, str]] = Counter()
        # The outermost call during which values left for NumPy, until they come back.
        self._in_numpy: set[int] = set()

    def gate(self, event: str, operator: Operator | None = None) -> object:
        if operator is not None and operator.name == "aten::lift_fresh":
            return True
        is_frequent = event == "module_exited" or (operator is not None and operator.name not in _ALLOCATIONS)
        return self._blank if is_frequent else True

    def _note(self, what: str) -> None:
        if (place := self._position.locate()) is not None:
            self._found[place[1], what] += 1

    def graph_replayed(self) -> None:
        self._note(GRAPH)

    def left_for_numpy(self, tensor: Tensor) -> None:
        # Lengths and masks go there for bookkeeping, and the caller's code takes results there for good.
        is_data = (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel() > 1
        if is_data and len(rows := self._position.stack.rows) > 1:
            self._in_numpy.add(rows[1])

    def module_exited(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> None:
        for storage in self._blank.keys() & storages_of(first_in(output, _MOST_OUTPUTS)):
            self._blank[storage].was_returned = True

    def operator_ran(self, operator: Operator, call: Call) -> None:
        if operator.name == "aten::lift_fresh" and self._in_numpy.intersection(self._position.stack.rows[1:2]):
            self._in_numpy.clear()
            self._note(NUMPY)
        if self._blank:
            self._follow(operator, call)
        # DDP fills the lists of its buckets from C++.
        is_blank = operator.name in _ALLOCATIONS and (call.out.is_floating_point() or not is_running())
        if is_blank and call.out.numel() and (place := self._position.locate()) is not None:
            self._blank[call.output_storages[0]] = _Blank(place[1])

    def _follow(self, operator: Operator, call: Call) -> None:
        blank, inputs = self._blank, call.input_storages
        carried = blank.get(inputs[0]) if operator.name in _COPIES else None
        written = storages_of(operands_in([call.get(name) for name in operator.written]))
        if carried is None and not operator.is_bookkeeping and not blank.keys().isdisjoint(inputs):
            # Other libraries' operators and collectives may write where their schemas do not say so.
            is_trusted = operator.name.startswith("aten::")
            for position, storage in enumerate(inputs):
                is_read = _reads_first(operator, call) if position == 0 else storage not in (*written, inputs[0])
                if storage in blank and is_trusted and is_read and call.inputs[position].numel():
                    self._found[blank.pop(storage).row, KERNEL] += 1
                elif not is_trusted:
                    blank.pop(storage, None)
        for storage in () if operator.is_bookkeeping else written:
            blank.pop(storage, None)
        for storage in call.output_storages:
            # Its number has passed to new memory, so it was freed without being filled.
            if storage in blank and storage not in (*inputs, *written) and (gone := blank.pop(storage)).was_returned:
                self._found[gone.row, KERNEL] += 1
        if carried is not None:
            blank[call.output_storages[0]] = _Blank(carried.row)
            carried.was_returned = False

    def result(self) -> Measured:
        found = self._found + Counter((blank.row, KERNEL) for blank in self._blank.values() if blank.was_returned)
        nodes = self._tree.nodes
        return Measured(uncounted=[Uncounted(nodes[row].name, what, calls) for (row, what), calls in found.items()])
