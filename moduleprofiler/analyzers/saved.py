"""The storages that autograd keeps for the backward pass."""

import weakref

import torch
from torch import Tensor, nn

from ..capture import torch_private
from ..capture.tensors import plain_parts
from ..capture.tree import ModuleTree
from ..capture.watching.stack import CallStack
from ..capture.watching.watcher import Aside


class _Saved:
    __slots__ = ("__weakref__", "row", "tensor")

    def __init__(self, tensor: Tensor, row: int) -> None:
        self.tensor, self.row = tensor, row


class SavedTensorAnalyzer:
    def __init__(self, tree: ModuleTree, stack: CallStack, aside: Aside) -> None:
        self._tree, self._stack, self._aside = tree, stack, aside
        self._saved: list[weakref.ref[_Saved]] = []
        self.saved_bytes = [0] * len(tree)

    def hooks(self) -> torch.autograd.graph.saved_tensors_hooks:
        return torch.autograd.graph.saved_tensors_hooks(self._pack, lambda saved: saved.tensor)

    def _pack(self, tensor: Tensor) -> _Saved:
        with self._aside:
            # Detached, since an output that held its own node would never be freed.
            saved = _Saved(tensor.detach(), self._stack.rows[-1])
        if not isinstance(torch_private.view_base(tensor), nn.Parameter):
            self._saved.append(weakref.ref(saved))
        return saved

    def settle(self) -> None:
        """Take stock before the backward pass. Branches that the loss does not use are gone by now."""
        with self._aside:
            counted = {
                part.untyped_storage()
                for module in self._tree.modules
                for _, parameter in torch_private.parameter_slots(module).items()
                if parameter is not None
                for part in plain_parts(parameter)
            }
            for saved in filter(None, (reference() for reference in self._saved)):
                for part in plain_parts(saved.tensor):
                    if (storage := part.untyped_storage()) not in counted:
                        counted.add(storage)
                        self.saved_bytes[saved.row] += storage.nbytes()
