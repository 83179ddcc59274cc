"""What a training step holds beside activations: gradients, the optimizer's state, and all else that it reads."""

import weakref
from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...capture import torch_private
from ...capture.autograd import parameters_behind
from ...capture.execution import Execution
from ...capture.objects import tensors_in
from ...capture.tensors import distinct_bytes, is_ordinary, plain_parts, storages_of
from ...capture.tree import ModuleTree
from ...capture.watching.listener import Listener
from ...capture.watching.operators import Operator
from ...capture.watching.position import Position, StepPosition
from ...costs.call import Call
from ...records.phases import BACKWARD, FORWARD, Phase
from .lifetimes import MemoryAnalyzer


class StepBytes(NamedTuple):
    gradients: int
    # Those of them that were there before the run.
    older_gradients: int
    optimizer: int
    # From before the run, and read by it: labels and later batches; and the weights of other models.
    other_inputs: int
    other_weights: int


class _Older(weakref.ref):  # type: ignore[type-arg]
    """A storage that the forward pass read, and that no operator made."""

    __slots__ = ("address", "is_weight", "parts", "whole_bytes")
    address: int
    whole_bytes: int
    is_weight: bool
    # The bytes of each part that was read.
    parts: dict[tuple[int, int], int]

    @property
    def read_bytes(self) -> int:
        return min(sum(self.parts.values()), self.whole_bytes)


def _storages(tensors: Iterable[Tensor]) -> set[int]:
    return set(storages_of([part for tensor in tensors for part in plain_parts(tensor)]))


def _stepped_by(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class StepMemory(Listener):
    def __init__(self, tree: ModuleTree, position: Position, memory: MemoryAnalyzer, execution: Execution) -> None:
        self._tree, self._position, self._memory, self._execution = tree, position, memory, execution
        self.optimizers: dict[torch.optim.Optimizer, None] = {}
        self._saw_backward = False
        # Those whose gradients the running backward pass makes.
        self._pending: list[Tensor] = []
        # By the id of each weight: its gradient's bytes, and how many of them are older than the run.
        self._gradients: dict[int, tuple[int, int]] = {}
        self._older: dict[int, _Older] = {}
        # Each of them when it is first read, and again when it is freed.
        self._comings_and_goings: list[_Older] = []

    def gate(self, event: str, operator: Operator | None = None) -> object:
        return operator is None or (isinstance(self._position, StepPosition) and not operator.is_bookkeeping)

    def operator_ran(self, operator: Operator, call: Call) -> None:
        if (place := self._position.locate()) is None or place[0] != FORWARD or operator.is_collective:
            return
        for tensor, address in zip(call.inputs, call.input_storages, strict=True):
            if is_ordinary(tensor) and tensor.dim() and not self._memory.is_new(tensor):
                if address not in self._older or self._older[address]() is None:
                    self._meet(tensor, address)
                self._older[address].parts[int(tensor.storage_offset()), tensor.numel()] = tensor.nbytes

    def _meet(self, tensor: Tensor, address: int) -> None:
        storage = tensor.untyped_storage()
        older = self._older[address] = _Older(storage, self._comings_and_goings.append)
        older.address, older.whole_bytes, older.parts = address, storage.nbytes(), {}
        older.is_weight = isinstance(torch_private.view_base(tensor), nn.Parameter)
        self._comings_and_goings.append(older)

    def _see_gradients(self, weights: Iterable[Tensor]) -> None:
        for weight in weights:
            if weight.is_leaf and (gradient := weight.grad) is not None:
                older = self._memory.mark([gradient], "gradient")
                self._gradients[id(weight)] = distinct_bytes([gradient]), distinct_bytes(older)

    def phase_started(self, phase: Phase, roots: list[Tensor], optimizer: torch.optim.Optimizer | None) -> None:
        self._see_gradients(self._pending)
        self._pending = []
        if phase == BACKWARD:
            self._pending = parameters_behind(roots)
            # A reentrant checkpoint hides its weights from the graph. One look at all of them is cheap.
            self._pending += [] if self._saw_backward else self._tree.parameters()
            self._saw_backward = True
        if optimizer is not None:
            self.stepping_in_backward(optimizer)

    def stepping_in_backward(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizers[optimizer] = None
        self._see_gradients(_stepped_by(optimizer))

    def _most_of_the_freed(self, counted: Collection[int], *, weights: bool) -> int:
        """Of what was freed during the step, such as batches from NumPy: the most held at once, beyond `counted`."""
        alive: set[int] = set()
        inputs, held, most, already = set(counted), 0, 0, 0
        for older in self._comings_and_goings:
            if older() is None and older.is_weight == weights:
                held += -older.read_bytes if id(older) in alive else older.read_bytes
                alive ^= {id(older)}
                most = max(most, held)
                already += older.read_bytes * (older.address in inputs)
            inputs.discard(older.address)  # Any later one at this address is other memory.
        return max(most - already, 0)

    def finish(self, counted: Collection[int]) -> StepBytes | None:
        """None if there was no training step. `counted` is the memory of the first call's inputs."""
        if not self._saw_backward and not self.optimizers:
            return None
        self._see_gradients(weights := self._tree.parameters())
        self._older = {address: older for address, older in self._older.items() if older() is not None}
        known = {*counted, *_storages([*weights, *self._tree.buffers()])}
        stepped = [weight for optimizer in self.optimizers for weight in _stepped_by(optimizer)]
        # What an optimizer steps, though no forward pass reads it, are master weights.
        masters = [weight for weight in stepped if not any(a in known or a in self._older for a in _storages([weight]))]
        state = [*tensors_in([optimizer.state for optimizer in self.optimizers]), *masters]
        self._memory.mark(state, "optimizer")
        known |= _storages([*state, *tensors_in([weight.grad for weight in weights])])
        for pair in self._execution.stand_ins():
            original, stand_in = storages_of([*pair])
            known |= {original} if stand_in in known or stand_in in self._older else set()
        others = [self._most_of_the_freed(counted, weights=is_weight) for is_weight in (False, True)]
        self._comings_and_goings.clear()
        for address, older in self._older.items():
            others[older.is_weight] += older.read_bytes * (address not in known)
        if self._tree.loads_weights_to_run:  # Its weights are read through copies, which count as they are made.
            others[True] = 0
        gradients, older_gradients = (sum(sizes[part] for sizes in self._gradients.values()) for part in (0, 1))
        return StepBytes(gradients, older_gradients, distinct_bytes(state), others[False], others[True])
