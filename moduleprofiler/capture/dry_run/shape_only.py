"""Runs a model on shapes alone: on the meta device, or with meta stand-ins for its real weights."""

import contextlib
import dataclasses
from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from ...costs import free
from ...costs.call import Call
from ...costs.registry import base_name
from ...errors import MissingValueError
from .. import torch_private
from ..tensors import ATOMS, operands_in
from ..watching.operators import Operator
from ..watching.tracker import Arguments
from ..watching.watcher import run_for_real, written_by
from .known_values import KnownValues, is_small
from .meta_kernels import MetaKernels

WAY_OUT = "Profile it with real weights and without dry_run=True, or compute that value from the inputs or shapes."

_UNINITIALISED = free.qualified(free.ALLOCATIONS)
_FILLS = free.qualified(free.FILLS)
_NEVER_TENSORS = ATOMS | {tuple, dict, OrderedDict, set}
_IS_META = attrgetter("is_meta")
_CPU, _META = torch.device("cpu"), torch.device("meta")


def _converted(value: Any, convert: Callable[[Tensor], Tensor], device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return convert(value)
    if type(value) in (list, tuple):
        return type(value)(_converted(item, convert, device) for item in value)
    return device if isinstance(value, torch.device) else value


def _mapped(call: Call, convert: Callable[[Tensor], Tensor], device: torch.device) -> Call:
    """The same call with other tensors, and with its result on the given device."""
    args = _converted(tuple(call.args), convert, device)
    kwargs = {name: _converted(value, convert, device) for name, value in call.kwargs.items()}
    return dataclasses.replace(call, args=args, kwargs=kwargs, inputs=operands_in(args))


def _decides_shape(operator: Operator, call: Call, tensor: Tensor) -> bool:
    """A mask that selects, or the lengths of sequences: given their values, the result's shape is known."""
    if operator.name in ("aten::index", "aten::masked_select"):
        return tensor.dtype == torch.bool and tensor is not call.first
    return any(tensor is call.get(name) for name in ("lengths", "input_lengths", "target_lengths"))


class ShapeOnlyExecutor:
    """Stands in for running an operator. Work on real tensors alone, such as token ids, still really runs."""

    def __init__(self) -> None:
        self._values = KnownValues()
        self._kernels = MetaKernels()
        self._stand_ins: dict[int, tuple[Tensor, Tensor]] = {}

    def __call__(self, operator: Operator, call: Call) -> Any:
        values, device = self._values, call.kwargs.get("device")
        first = call.inputs[0] if call.inputs else None
        # Most of a run: meta operands, of which the first has no value, and nothing to keep track of.
        if (
            first is not None
            and device is None
            and not operator.written
            and operator.name not in _FILLS
            and not values.knows(first)
        ):
            if all(map(_IS_META, call.inputs)) and (result := self._kernels.recall(operator, call)) is not None:
                return result
        elif all(map(values.is_real, call.inputs)) and device != _META:
            return run_for_real(operator, call)
        known = all(map(values.knows, call.inputs))
        leaves_meta = operator.name == "aten::_to_copy" and device not in (None, _META)
        if known and (leaves_meta or (operator.needs_values and not operator.written)):
            return self._run_on_values(operator, call, keep_real=leaves_meta)
        on_meta = call
        if device is not None or operator.needs_values or not all(tensor.is_meta for tensor in call.inputs):
            on_meta = _mapped(call, lambda tensor: self._operand(operator, call, tensor), _META)
        try:
            result = self._kernels.run(operator, on_meta)
        except (NotImplementedError, RuntimeError) as error:
            if operator.needs_values or isinstance(error, NotImplementedError):
                if known and not operator.written:
                    return self._run_on_values(operator, call, keep_real=False)
                if isinstance(error, NotImplementedError) or operator.name != "aten::index":
                    raise MissingValueError(f"{operator.name} needs values that were never computed.") from error
            raise
        if operator.written and (written := written_by(operator, call)):
            self._follow_write(operator, call, written, known)
            return call.args[0] if result is on_meta.args[0] else result
        if known or base_name(operator.name) in _FILLS:
            self._follow_result(operator, call, operands_in((result,)))
        return result

    def _operand(self, operator: Operator, call: Call, tensor: Tensor) -> Tensor:
        if _decides_shape(operator, call, tensor) and self._values.knows(tensor):
            return self._values.value(tensor)
        return self._values.twin(tensor)

    def _run_on_values(self, operator: Operator, call: Call, *, keep_real: bool) -> Any:
        result = run_for_real(operator, _mapped(call, self._values.value, call.kwargs["device"] if keep_real else _CPU))
        if keep_real or not any(tensor.is_meta for tensor in call.inputs[:1]):
            return result
        return torch_private.tree_map(
            lambda item: self._values.twin(item) if isinstance(item, Tensor) else item, result
        )

    def _is_worth_computing(self, operator: Operator, call: Call, results: list[Tensor]) -> bool:
        if operator.is_random or operator.formula is None or base_name(operator.name) in _UNINITIALISED:
            return False
        if not results or not all(tensor.is_meta and is_small(tensor) for tensor in results):
            return False
        # Control flow reads masks, lengths and positions. Large floating-point results are the model's real work.
        return all(not tensor.is_floating_point() or tensor.numel() <= 1 << 16 for tensor in results)

    def _follow_result(self, operator: Operator, call: Call, results: list[Tensor]) -> None:
        if not self._is_worth_computing(operator, call, results):
            return
        if base_name(operator.name) in _FILLS:  # They read their argument's shape, not its values.
            on_values = _mapped(call, lambda t: self._values.value(t) if self._values.knows(t) else t, _CPU)
            if "device" in operator.positions:
                on_values.kwargs = {**on_values.kwargs, "device": _CPU}
        else:
            on_values = _mapped(call, self._values.value, _CPU)
        # If the host has no such kernel, the value stays unknown, which matters only if the model asks for it.
        with contextlib.suppress(RuntimeError):
            for result, value in zip(results, operands_in((run_for_real(operator, on_values),)), strict=True):
                self._values.learn(result, value)

    def _follow_write(self, operator: Operator, call: Call, written: list[Tensor], known: bool) -> None:
        values, target = self._values, written[0]
        overwrites = operator.name in ("aten::fill_", "aten::zero_", "aten::copy_") and target.is_meta
        if not known and overwrites and is_small(target) and all(map(values.knows, call.inputs[1:])):
            known = target.numel() * target.element_size() == target.untyped_storage().nbytes()
            if known:
                values.learn(target, torch.zeros((), dtype=target.dtype))
        if known and not operator.is_random and not operator.is_bookkeeping and all(map(values.knows, written)):
            for tensor in written:
                values.own(tensor)
            with contextlib.suppress(RuntimeError):
                run_for_real(operator, _mapped(call, values.value, _CPU))
                return
        for tensor in written:
            values.forget(tensor)

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The meta tensor that takes a real one's place. Weights have no known value, so nothing computes on them."""
        if tensor.is_meta or nn.parameter.is_lazy(tensor):
            return tensor
        if id(tensor) not in self._stand_ins:
            is_weight = isinstance(tensor, nn.Parameter)
            twin = self._values.twin(tensor, known=not is_weight or tensor.numel() == 1)
            if twin is not tensor:
                twin = (
                    nn.Parameter(twin, tensor.requires_grad) if is_weight else twin.requires_grad_(tensor.requires_grad)
                )
            self._stand_ins[id(tensor)] = (tensor, twin)
        return self._stand_ins[id(tensor)][1]

    def replace_weights(self, module: nn.Module) -> None:
        """The guard's snapshot puts the real ones back."""
        for slots in (torch_private.parameter_slots(module), torch_private.buffer_slots(module), module.__dict__):
            for name, value in list(slots.items()):
                if type(value) not in _NEVER_TENSORS and isinstance(value, Tensor):
                    slots[name] = self.stand_in(value)

    def replace_optimized(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            group["params"] = [self.stand_in(parameter) for parameter in group["params"]]
        state = {
            self.stand_in(parameter): {
                name: self.stand_in(value) if isinstance(value, Tensor) and value.dim() else value
                for name, value in entries.items()
            }
            for parameter, entries in optimizer.state.items()
        }
        optimizer.state.clear()
        optimizer.state.update(state)

    def prepare_inputs(self, arguments: Arguments) -> Arguments:
        """Move floating-point inputs to meta, since layers check devices. Ids, masks and lengths stay real."""

        def needs_move(value: object) -> bool:
            return isinstance(value, Tensor) and not value.is_meta and (value.is_floating_point() or value.is_complex())

        def move(argument: object) -> object:
            if not any(map(needs_move, torch_private.tree_leaves(argument))):
                return argument
            return torch_private.tree_map(lambda leaf: self.stand_in(leaf) if needs_move(leaf) else leaf, argument)

        if torch_private.in_function_transform():
            return arguments
        args, kwargs = arguments
        return tuple(map(move, args)), {name: move(value) for name, value in kwargs.items()}
