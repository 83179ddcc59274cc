"""Works out the shapes of an operator's results. torch does this in slow Python, so answers are remembered."""

import contextlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...costs.call import Call, is_sparse
from ..tensors import ATOMS
from ..watching.operators import Operator

_META = torch.device("meta")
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
            parts.append(_signature(value))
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


def _batch_norm(call: Call) -> tuple[Tensor, ...]:
    # torch's own takes over a millisecond, and makes statistics that no real kernel keeps in eval mode.
    source, statistics = call.first, call.get("running_mean")
    if statistics is not None and statistics.numel() != source.size(1):
        raise RuntimeError(f"running_mean should contain {source.size(1)} elements not {statistics.numel()}")
    size = source.size(1) if call.get("training") else 0
    dtype = torch.promote_types(source.dtype, torch.float32)
    return torch.empty_like(source), source.new_empty(size, dtype=dtype), source.new_empty(size, dtype=dtype)


def _sparse_product(call: Call) -> Tensor:
    # The sparse operand stays real, so its stored elements can be counted.
    left, right = call.inputs[-2:]
    return torch.empty(*left.shape[:-1], *right.shape[1:], dtype=right.dtype, device=_META)


_SPARSE_PRODUCTS = ("aten::mm", "aten::mv", "aten::addmm", "aten::_sparse_addmm")
_OWN_KERNELS: dict[str, Callable[[Call], Any]] = {
    "aten::_weight_norm_interface_backward": lambda call: tuple(map(torch.empty_like, call.args[1:3])),
    "aten::native_batch_norm": _batch_norm,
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
        self._recipes: dict[Hashable, tuple[int, Any]] = {}

    def recall(self, operator: Operator, call: Call) -> Any:
        """The result of a call like an earlier one, or None. All its tensors must be on meta."""
        known = self._recipes.get(_key(operator, call))
        if known is None:
            return None
        call.key, recipe = known
        return _follow(recipe, call.args)

    def run(self, operator: Operator, call: Call) -> Any:
        # `out=` arguments may be resized, which a remembered answer would not do.
        resizes = operator.written and not operator.name.endswith("_") and call.kwargs
        # A real operand is there for its values, which the key leaves out.
        repeatable = not (operator.is_bookkeeping or resizes) and all(tensor.is_meta for tensor in call.inputs)
        if repeatable and (result := self.recall(operator, call)) is not None:
            return result
        if operator.name in _SPARSE_PRODUCTS and any(map(is_sparse, call.inputs)) and not resizes:
            result = _sparse_product(call)
        elif operator.name in _OWN_KERNELS and not resizes:
            result = _OWN_KERNELS[operator.name](call)
        else:
            result = operator.run(*call.args, **call.kwargs)
        if repeatable and (key := _key(operator, call)) is not None:
            with contextlib.suppress(LookupError):
                self._recipes[key] = (len(self._recipes), _recipe(result, call))
        return result
