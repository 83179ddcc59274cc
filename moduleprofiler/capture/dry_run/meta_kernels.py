"""Works out the shapes of an operator's results. torch does this in slow Python, so answers are remembered."""

import contextlib
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...costs.call import Call, is_sparse
from ..objects import ATOMS
from ..watching.operators import Operator
from .device_kernels import kernels_for, sparse_product
from .layouts import META

UNKNOWN = object()
# For each device and default dtype. They hold no tensors, and are kept from one run to the next.
_RECIPES: dict[Hashable, dict[Hashable, Any]] = {}
_MOST_RECIPES = 20_000
_SPARSE_PRODUCTS = ("aten::mm", "aten::mv", "aten::addmm", "aten::_sparse_addmm")
_SIZES = frozenset({int})
_KEYS = ATOMS | {torch.layout, torch.memory_format}


class _Layout(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype


class _SameAs(NamedTuple):
    """An in-place operator returns its argument."""

    position: int


def _signature(values: Iterable[Any]) -> tuple[Any, ...]:
    parts: list[Any] = []
    for value in values:
        kind = type(value)
        if kind in _KEYS:
            parts += kind, value  # 1, 1.0 and True are equal, and promote differently.
        elif kind is list or kind is tuple:
            parts.append(tuple(value) if _SIZES.issuperset(map(type, value)) else _signature(value))
        else:
            parts += value.shape, value.stride(), value.dtype
    return tuple(parts)


def _key(operator: Operator, call: Call) -> Hashable:
    """None for a call with a function, a packed weight, or a tensor without strides."""
    try:
        return operator, _signature(call.args), *call.kwargs, _signature(call.kwargs.values()) if call.kwargs else None
    except (AttributeError, RuntimeError):
        return None


def _recipe(result: Any, call: Call) -> Any:
    """How to make such a result again. Raises LookupError for one that cannot be."""
    if isinstance(result, list | tuple):
        return [type(result), *(_recipe(item, call) for item in result)]
    if not isinstance(result, Tensor):
        return result
    for position, argument in enumerate(call.args):
        if argument is result:
            return _SameAs(position)
    if not result.is_meta or result.layout != torch.strided or result.storage_offset() or result.is_conj():
        raise LookupError
    if any(t.layout == torch.strided and t.untyped_storage() is result.untyped_storage() for t in call.inputs):
        raise LookupError
    if result.untyped_storage().nbytes() > result.nbytes:  # It keeps more memory than it shows.
        raise LookupError
    return _Layout(result.shape, result.stride(), result.dtype)


def _follow(recipe: Any, args: Any) -> Any:
    kind = type(recipe)
    if kind is _Layout:
        return torch.empty_strided(recipe.shape, recipe.stride, dtype=recipe.dtype, device=META)
    if kind is _SameAs:
        return args[recipe.position]
    if kind is list:
        return recipe[0]([_follow(item, args) for item in recipe[1:]])
    return recipe


class MetaKernels:
    def __init__(self, device: str) -> None:
        self._own = kernels_for(device)
        self._recipes = _RECIPES.setdefault((device, torch.get_default_dtype()), {})
        if len(self._recipes) > _MOST_RECIPES:
            self._recipes.clear()

    def recall(self, operator: Operator, call: Call) -> Any:
        """The result of a call like an earlier one, or `UNKNOWN`. All its tensors must be on meta."""
        return _follow(self._recipes.get(_key(operator, call), UNKNOWN), call.args)

    def run(self, operator: Operator, call: Call) -> Any:
        # `out=` arguments may be resized, which a remembered answer would not do.
        if operator.written and not operator.name.endswith("_") and call.kwargs:
            return operator.run(*call.args, **call.kwargs)
        # A real operand is there for its values, which the key leaves out.
        repeatable = _is_repeatable(operator) and all(tensor.is_meta for tensor in call.inputs)
        if repeatable and (result := self.recall(operator, call)) is not UNKNOWN:
            return result
        key = _key(operator, call) if repeatable else None
        result = NotImplemented
        if any(map(is_sparse, call.inputs)) or call.kwargs.get("layout") not in (None, torch.strided):
            # On meta, a sparse tensor forgets how many elements it stores.
            if operator.name not in _SPARSE_PRODUCTS or all(map(is_sparse, call.inputs[-2:])):
                raise NotImplementedError
            result = sparse_product(call)
        elif operator.name in self._own:
            result = self._own[operator.name](call)
        if result is NotImplemented:
            result = operator.run(*call.args, **call.kwargs)
        # A call that changed its operand's shape has an effect that a recipe would not repeat.
        if key is not None and (not operator.written or key == _key(operator, call)):
            with contextlib.suppress(LookupError):
                self._recipes[key] = _recipe(result, call)
        return result


def _is_repeatable(operator: Operator) -> bool:
    """Other libraries' kernels may depend on more than their arguments, as oneDNN's LSTM does on the grad mode."""
    return not operator.is_bookkeeping and operator.name.startswith("aten::") and "mkldnn" not in operator.name
