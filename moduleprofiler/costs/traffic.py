"""The least memory traffic of an operator: each operand read once, each result written once."""

from torch import Tensor

from . import free
from .call import Call, stored
from .registry import base_name

MOVES_NOTHING = free.qualified(free.ALLOCATIONS, free.UNMARKED_VIEWS, free.QUERIES)
_READS_NOTHING = free.qualified(free.FILLS)
_LOOKUPS = free.qualified(free.LOOKUPS)
_BAGS = free.qualified("_embedding_bag _embedding_bag_forward_only")
_PARTIAL_WRITES = free.qualified("index_put _index_put_impl index_copy index_add scatter scatter_add")


def _bytes(tensor: Tensor) -> int:
    elements = stored(tensor)
    if elements and not tensor.is_nested and elements == tensor.numel() and not tensor.is_mkldnn:
        # An expanded axis repeats the same memory.
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
            if stride == 0:
                elements //= size
    return elements * tensor.element_size()


def traffic(call: Call) -> tuple[int, int]:
    """Bytes read and bytes written."""
    name = base_name(call.name)
    written = sum(map(_bytes, call.outputs))
    if name in _READS_NOTHING:
        return 0, written
    rest = sum(map(_bytes, call.inputs[1:]))
    if name in _LOOKUPS:
        return rest + written, written
    if name in _BAGS:
        return rest + call.get("indices").numel() * call.first.size(-1) * call.first.element_size(), written
    if name == "aten::copy":
        return rest, written
    if name in _PARTIAL_WRITES and name != call.name:
        return rest, _bytes(call.inputs[-1])
    return rest + sum(map(_bytes, call.inputs[:1])), written
