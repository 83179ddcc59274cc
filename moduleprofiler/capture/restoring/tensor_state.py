"""What a run may change in the tensors that were there before it.

Weights are not copied. The counting pass reports each write before it happens, and only that region is saved.
"""

import torch
from torch import Tensor

from ...costs.call import is_sparse
from .. import torch_private
from ..tensors import is_ordinary, plain_parts


def _region(tensor: Tensor) -> tuple[object, ...]:
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _has_moved(tensor: Tensor, alias: Tensor) -> bool:
    if tensor.data_ptr() == alias.data_ptr() != 0 and tensor.shape == alias.shape and tensor.is_contiguous():
        return tensor.dtype is not alias.dtype or not alias.is_contiguous()  # the quick way
    return _region(tensor) != _region(alias)


def _unexpanded(tensor: Tensor) -> Tensor:
    """Each element of memory once, since an expanded view cannot be written to."""
    sizes = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.as_strided(sizes, tensor.stride()) if 0 in tensor.stride() else tensor


def _is_unchanged(view: Tensor, saved: Tensor) -> bool:
    return view.is_cpu and not view.is_nested and torch.equal(view, saved)


class TensorStates:
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        # Each tensor, another view of its memory, whether it is a leaf, whether it needs a gradient, and its gradient.
        self._states: list[tuple[Tensor, Tensor | None, bool, bool, Tensor | None]] = []
        self._changed: set[int] = set()
        self._storages: set[torch.UntypedStorage] = set()
        self._indexed = 0
        self._writes: dict[object, tuple[Tensor, Tensor]] = {}

    def add(self, tensor: Tensor) -> Tensor | None:
        """Remember a tensor, and return its gradient."""
        is_leaf = tensor.is_leaf
        gradient = tensor.grad if is_leaf else None
        self.tensors.append(tensor)
        self._states.append(
            (tensor, tensor.data if is_ordinary(tensor) else None, is_leaf, tensor.requires_grad, gradient)
        )
        return gradient

    def protects(self, part: Tensor) -> bool:
        # Most runs write only to their own tensors, and never get here.
        for tensor, alias, *_ in self._states[self._indexed :]:
            self._storages.update(piece.untyped_storage() for piece in plain_parts(tensor if alias is None else alias))
        self._indexed = len(self._states)
        return part.untyped_storage() in self._storages

    def before_write(self, tensor: Tensor) -> bool:
        """Save the elements that are about to be overwritten, and say whether the tensor is one of ours."""
        if is_sparse(tensor):  # A write may replace its parts, so it is saved whole.
            is_ours = any(tensor is known for known in self.tensors)
            if is_ours and id(tensor) not in self._writes:
                self._writes[id(tensor)] = (tensor, tensor.detach().clone())
            return is_ours
        ours = [part for part in plain_parts(tensor) if not part.is_meta and self.protects(part)]
        for part in ours:
            region = id(part) if part.is_nested else _region(part)
            if region not in self._writes:
                view = part.data if part.is_nested else _unexpanded(part.data)
                # On the host, so that saving does not use up the accelerator's memory.
                self._writes[region] = (view, view.to("cpu", copy=True))
        return bool(ours)

    def restore(self, *, only_known_changes: bool) -> None:
        for index in list(self._changed) if only_known_changes else range(len(self._states)):
            tensor, alias, is_leaf, requires_grad, gradient = self._states[index]
            if alias is not None and _has_moved(tensor, alias):
                tensor.data = alias
                self._changed.add(index)
            if not is_leaf:
                continue
            if not tensor.is_leaf:
                if torch_private.view_base(tensor) is not tensor:
                    continue
                tensor.detach_()
                self._changed.add(index)
            if tensor.requires_grad != requires_grad or tensor.grad is not gradient:
                tensor.requires_grad, tensor.grad = requires_grad, gradient
                self._changed.add(index)
        if self._writes:
            with torch.inference_mode():
                for view, saved in reversed(self._writes.values()):
                    if is_sparse(view):
                        with torch.inference_mode(False), torch.no_grad():
                            view.copy_(saved)
                    # Memory that was saved just in case may be read-only, and FSDP may have freed its own.
                    elif view.untyped_storage().nbytes() and not _is_unchanged(view, saved):
                        view.copy_(saved)
