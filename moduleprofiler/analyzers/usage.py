"""Which parameters the run has read. A module that is never called may still lend its weights."""

from ..capture import torch_private
from ..capture.tensors import bytes_of, is_ordinary, storages_of
from ..capture.tree import ModuleTree
from ..capture.watching.listener import Listener
from ..capture.watching.operators import Operator
from ..capture.watching.position import Position
from ..costs.call import Call
from ..records.data import UnreadParameter
from ..records.phases import FORWARD, OPTIMIZER, Phase


class WeightUsage(Listener):
    def __init__(self, tree: ModuleTree, position: Position) -> None:
        self._tree, self._position = tree, position
        self._read: set[int] = set()
        self._phase: Phase = FORWARD

    def phase_started(self, phase: Phase, roots: object, optimizer: object) -> None:
        self._phase = phase

    def operator_ran(self, operator: Operator, call: Call) -> None:
        if self._phase != OPTIMIZER:
            self._read.update(call.input_storages)

    def result(self) -> tuple[set[int], list[UnreadParameter] | None]:
        """The memory of all parameters and buffers, and the parameters that no operator read, where that is known."""
        slots = [
            (node, name, tensor)
            for node in self._tree.nodes
            if node.module is not None
            for name, tensor in torch_private.parameter_slots(node.module).items()
            if tensor is not None and not isinstance(tensor, torch_private.LAZY_TENSORS)
        ]
        storages = storages_of([tensor for _, _, tensor in slots])
        weights = {*storages, *storages_of(self._tree.buffers())}
        unread = {id(slot[2]): slot for slot, memory in zip(slots, storages, strict=True) if memory not in self._read}
        # Sharded and offloaded weights are read through copies.
        is_known = self._position.chosen is None and self._read and not (unread and self._tree.loads_weights_to_run)
        if not is_known or not all(is_ordinary(tensor) and tensor.numel() for _, _, tensor in unread.values()):
            return weights, None
        return weights, [
            {"module": node.name, "name": name, "elements": tensor.numel(), "bytes": bytes_of(tensor)}
            for node, name, tensor in unread.values()
        ]
