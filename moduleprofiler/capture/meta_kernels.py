"""Works out the shapes of an operator's results. torch does this in slow Python, so answers are remembered."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..costs.call import Call
from .operators import Operator

_META = torch.device("meta")


class _Layout(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype


class _SameAs(NamedTuple):
    """An in-place operator returns its argument."""

    position: int


def _signature(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    # 1, 1.0 and True are equal, and promote differently.
    return type(value), value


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
    return _Layout(result.shape, result.stride(), result.dtype)


def _follow(recipe: Any, args: Any) -> Any:
    if isinstance(recipe, _Layout):
        return torch.empty_strided(recipe.shape, recipe.stride, dtype=recipe.dtype, device=_META)
    if isinstance(recipe, _SameAs):
        return args[recipe.position]
    if isinstance(recipe, list):
        return recipe[0](_follow(item, args) for item in recipe[1:])
    return recipe


def _packed_linear(call: Call) -> Tensor:
    weight, _ = call.args[1].unpack()
    return call.first.new_empty(*call.first.shape[:-1], weight.size(0))


def _flex_attention(call: Call) -> tuple[Tensor, ...]:
    query, _, value = call.args[:3]
    statistics = [query.new_empty(query.shape[:-1], dtype=torch.float32) for _ in range(2)]
    # Later releases return each row's maximum as well as its log-sum.
    extras = 2 if hasattr(torch.nn.attention.flex_attention, "AuxRequest") else 1
    return query.new_empty(*query.shape[:-1], value.size(-1)), *statistics[:extras]


def _grouped_product(call: Call) -> Tensor:
    # torch's own meta kernel accepts only what its CUDA kernel does, which is bfloat16.
    left, right = call.inputs[:2]
    groups = {(2, 2): (call.get("offs").size(0),) if call.has("offs") else (), (3, 3): left.shape[:1]}
    shape = (*groups.get((left.dim(), right.dim()), ()), left.size(-2), right.size(-1))
    return left.new_empty(shape, dtype=call.get("out_dtype") or left.dtype)


def _pack_sequences(call: Call) -> tuple[Tensor, Tensor]:
    padded, lengths = call.inputs
    if lengths.is_meta:
        raise NotImplementedError
    sizes = (lengths > torch.arange(int(lengths.max()))[:, None]).sum(1)
    return padded.new_empty(int(lengths.sum()), *padded.shape[2:]), sizes


def _masked_select(call: Call) -> Tensor:
    source, mask = call.inputs
    if mask.is_meta:
        raise NotImplementedError
    return source.new_empty(int(mask.expand(torch.broadcast_shapes(source.shape, mask.shape)).sum()))


_OWN_KERNELS = {
    "aten::_pack_padded_sequence": _pack_sequences,
    "aten::masked_select": _masked_select,
    "quantized::linear_dynamic": _packed_linear,
    "quantized::linear_relu_dynamic": _packed_linear,
    "quantized::linear_dynamic_fp16": _packed_linear,
    "higher_order::flex_attention": _flex_attention,
    "aten::_grouped_mm": _grouped_product,
}


class MetaKernels:
    def __init__(self) -> None:
        self._recipes: dict[Hashable, Any] = {}

    def run(self, operator: Operator, call: Call) -> Any:
        if operator.name in _OWN_KERNELS:
            return _OWN_KERNELS[operator.name](call)
        # `out=` arguments may be resized, which a remembered answer would not do.
        resizes = operator.written and not operator.name.endswith("_") and call.kwargs
        # A real operand is there for its values, which the key leaves out.
        if operator.is_bookkeeping or resizes or not all(tensor.is_meta for tensor in call.inputs):
            return operator.func(*call.args, **call.kwargs)
        try:
            key = (operator, _signature(call.args), *call.kwargs, _signature(tuple(call.kwargs.values())))
            recipe = self._recipes.get(key)
        except (TypeError, RuntimeError):  # an argument without a hash, or a tensor without strides
            return operator.func(*call.args, **call.kwargs)
        if recipe is not None:
            return _follow(recipe, call.args)
        result = operator.func(*call.args, **call.kwargs)
        try:
            self._recipes[key] = _recipe(result, call)
        except LookupError:
            return result
        return result
