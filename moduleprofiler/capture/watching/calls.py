"""Reads an operator's arguments and result once, for all who listen. Calls with like arguments share a memo."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...costs.call import Call
from ..objects import ATOMS
from ..tensors import operands_in, storages_of
from ..torch_private import storage_address
from .operators import Operator

Memo = dict[Hashable, Any]

_CONSTANTS = ATOMS | {torch.layout, torch.memory_format}
_ONLY_SIZES = frozenset({int})
_Parameter = nn.Parameter
# They hold no tensors, and are kept from one run to the next.
_memos: dict[Hashable, Memo] = {}
_MOST_MEMOS = 20_000


def _read(values: Iterable[Any], tensors: list[Tensor], key: list[Any]) -> None:
    """Raises TypeError or RuntimeError for a function, a packed weight, or a tensor without strides."""
    for value in values:
        kind = type(value)
        if kind is Tensor or kind is _Parameter:
            tensors.append(value)
            key += value.shape, value.stride(), value.dtype, value.is_meta or value.device, value.requires_grad
        elif kind in _CONSTANTS:
            key += kind, value  # 1, 1.0 and True are equal, and promote differently.
        elif kind is list or kind is tuple:
            if _ONLY_SIZES.issuperset(map(type, value)):
                key.append(tuple(value))
            else:
                key += list, len(value)
                _read(value, tensors, key)
        elif issubclass(kind, _Parameter):
            tensors.append(value)
            key += kind, value.shape, value.stride(), value.dtype, value.device, value.requires_grad
        else:
            raise TypeError


def _written(operator: Operator, call: Call) -> list[Tensor]:
    if "batch_norm" in operator.name and not call.get("training", default=True):
        return []
    return operands_in(map(call.get, operator.written))


def _memo(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: list[Tensor]) -> Memo:
    """It adds to `inputs` on the way."""
    parts: list[Any] = [operator]
    _read(args, inputs, parts)
    for name, value in kwargs.items():
        parts.append(name)
        _read((value,), [] if name in operator.written else inputs, parts)
    if (memo := _memos.get(key := tuple(parts))) is None:
        if len(_memos) >= _MOST_MEMOS:
            _memos.clear()
        memo = _memos[key] = {}
    return memo


def call_of(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """A call that is about to run."""
    inputs: list[Tensor] = []
    memo = None
    if not operator.is_bookkeeping:  # There is nothing to remember of those.
        try:
            memo = _memo(operator, args, kwargs, inputs)
            storages = [*map(storage_address, inputs)]  # It refuses sparse tensors, whose strides say nothing.
        except (TypeError, RuntimeError):
            memo = None
    if memo is None:
        inputs = operands_in(args)
        if kwargs and operator.takes_tensors_by_name:
            inputs += operands_in(value for name, value in kwargs.items() if name not in operator.written)
        storages = storages_of(inputs) if inputs else []
    call = Call(operator.name, operator.positions, args, kwargs, inputs, [], None, storages, (), (), memo)
    if operator.written:
        call.written = _written(operator, call)
    return call


def add_result(call: Call, result: Any) -> None:
    call.result = result
    outputs = call.outputs = [result] if type(result) is Tensor else operands_in((result,))
    layouts: list[Any] = []
    try:
        for tensor in outputs:
            if type(tensor) is not Tensor and type(tensor) is not _Parameter:
                raise TypeError
            layouts += tensor.shape, tensor.stride(), tensor.dtype, tensor.is_meta or tensor.device
        call.output_storages, call.output_layouts = [*map(storage_address, outputs)], tuple(layouts)
    except (TypeError, RuntimeError):
        call.output_storages = storages_of(outputs)
