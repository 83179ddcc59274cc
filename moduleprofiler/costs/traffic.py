"""The least memory traffic of an operator: each operand read once, each result written once."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor, strided

from . import free
from .call import Call, stored
from .registry import base_name

MOVES_NOTHING = free.qualified(free.ALLOCATIONS, free.UNMARKED_VIEWS, free.QUERIES)
_READS_NOTHING = free.qualified(free.FILLS, "_foreach_zero")
_LOOKUPS = free.qualified(free.LOOKUPS)
_BAGS = free.qualified("_embedding_bag _embedding_bag_forward_only")
_PARTIAL_WRITES = free.qualified("index_put _index_put_impl index_copy index_add scatter scatter_add")
_GROUPED = free.qualified("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2") | {
    "transformers::grouped_mm_fallback"
}
_NAMED = _GROUPED | _READS_NOTHING | _LOOKUPS | _BAGS | _PARTIAL_WRITES | {"aten::copy", "aten::_foreach_copy"}
_SPECIAL = _NAMED | {f"{name}_" for name in _NAMED}


def operand_bytes(tensor: Tensor) -> int:
    if tensor.layout is not strided:
        return stored(tensor) * tensor.element_size()
    if tensor.is_contiguous():
        return tensor.nbytes
    if tensor.is_nested:
        return tensor.numel() * tensor.element_size()
    strides = tensor.stride()
    # An expanded axis repeats the same memory.
    return tensor.nbytes // math.prod(
        size for size, stride in zip(tensor.shape, strides, strict=True) if size and not stride
    )


def _groups_used(call: Call) -> int:
    """The experts that get a token. Without the offsets' values, as many as can."""
    offsets, groups = call.get("offs"), call.inputs[1].size(0)
    if offsets is None or call.first.dim() != 2:
        return groups
    if offsets.is_meta or type(offsets) is not Tensor:
        return min(groups, call.first.size(0))
    return len(set(offsets.tolist()) - {0})


def _results(call: Call) -> Sequence[Tensor]:
    """An operator on lists, or a user's own, may return nothing and leave its results in its arguments."""
    if call.outputs:
        return call.outputs
    if not call.name.startswith("aten::_fused_") or call.has("grad_scale"):
        return call.written
    # A fused optimizer writes the gradients only to unscale them.
    gradients = set(map(id, call.get("grads", default=())))
    return [tensor for tensor in call.written if id(tensor) not in gradients]


def traffic(call: Call, size: Callable[[Tensor], int] = operand_bytes) -> tuple[int, int]:
    """Bytes read and bytes written."""
    written = sum(map(size, _results(call)))
    if call.name not in _SPECIAL:
        return sum(map(size, call.inputs)), written
    name = base_name(call.name)
    if name in _READS_NOTHING:
        return 0, written
    if name == "aten::_foreach_copy":
        return sum(map(size, call.get("src"))), written
    rest = sum(map(size, call.inputs[1:]))
    if name in _GROUPED:
        weights = call.inputs[1]
        idle = size(weights) * (weights.size(0) - _groups_used(call)) // weights.size(0) if weights.dim() == 3 else 0
        return rest + size(call.first) - idle, written
    if name in _LOOKUPS:
        return rest + written, written
    if name in _BAGS:
        return rest + call.get("indices").numel() * call.first.size(-1) * call.first.element_size(), written
    if name == "aten::copy":
        return rest, written
    if name in _PARTIAL_WRITES and name != call.name:
        return rest, size(call.inputs[-1])
    return rest + size(call.first), written
