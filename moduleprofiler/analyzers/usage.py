"""Which parameters the run has read. A module that is never called may still lend its weights."""

import itertools

from ..capture import torch_private
from ..capture.tensors import bytes_of, is_ordinary, storages_of
from ..capture.tree import ModuleTree
from ..records.data import UnreadParameter
from .memory.lifetimes import MemoryAnalyzer


def unread_parameters(tree: ModuleTree, memory: MemoryAnalyzer, weights: set[int]) -> list[UnreadParameter] | None:
    """None where that is not known. `weights` holds the memory of all the parameters."""
    read = set(itertools.chain.from_iterable(memory.without_optimizer(memory.reads)))
    if weights <= read:
        return []
    unread = {
        id(tensor): (node.name, name, tensor)
        for node in reversed(tree.nodes)
        if node.module is not None
        for name, tensor in reversed(list(torch_private.parameter_slots(node.module).items()))
        if tensor is not None and not isinstance(tensor, torch_private.LAZY_TENSORS)
        if storages_of([tensor])[0] not in read
    }
    # Sharded, offloaded and packed weights are read through copies.
    if not read or tree.loads_weights_to_run or not all(is_ordinary(t) and t.numel() for _, _, t in unread.values()):
        return None
    return [
        {"module": module, "name": name, "elements": tensor.numel(), "bytes": bytes_of(tensor)}
        for module, name, tensor in reversed(unread.values())
    ]
