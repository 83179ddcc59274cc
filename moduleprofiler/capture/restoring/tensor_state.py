"""What a run may change in the tensors that were there before it."""

import functools
from typing import Any

import torch
from torch import Tensor

from .. import torch_private
from ..tensors import is_ordinary, plain_parts
from .transaction import Undo
from .writes import Writes


def _region(tensor: Tensor) -> tuple[object, ...]:
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _has_moved(tensor: Tensor, alias: Tensor) -> bool:
    if tensor.data_ptr() == alias.data_ptr() != 0 and tensor.shape == alias.shape and tensor.is_contiguous():
        return tensor.dtype is not alias.dtype or not alias.is_contiguous()  # the quick way
    return _region(tensor) != _region(alias)


class _State:
    __slots__ = ("alias", "attributes", "gradient", "hooks", "is_leaf", "kind", "requires_grad", "tensor", "version")

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.kind, self.attributes = tensor, type(tensor), tensor.__dict__
        self.is_leaf, self.requires_grad = tensor.is_leaf, tensor.requires_grad
        self.gradient = tensor.grad if self.is_leaf or tensor.retains_grad else None
        # Another view of its memory, for when `.data` is assigned.
        self.alias = tensor.data if is_ordinary(tensor) else torch_private.plain_data(tensor)
        self.hooks = torch_private.tensor_hooks(tensor)
        self.version = torch_private.version_of(tensor)

    def restore(self) -> bool:
        """Whether anything had changed."""
        tensor, changed = self.tensor, False
        if type(tensor) is not self.kind or tensor.__dict__ is not self.attributes:
            tensor.__class__, tensor.__dict__, changed = self.kind, self.attributes, True
        if self.alias is not None and _has_moved(tensor, self.alias):
            torch_private.set_data(tensor, self.alias)
            changed = True
        if (hooks := torch_private.tensor_hooks(tensor)) != self.hooks:
            for now, before in zip(hooks, self.hooks, strict=True):
                if now and before is None:
                    now.clear()
            changed = True
        if self.is_leaf and not tensor.is_leaf and torch_private.view_base(tensor) is tensor:
            tensor.detach_()
            changed = True
        if self.is_leaf and tensor.is_leaf:
            if tensor.requires_grad != self.requires_grad or tensor.grad is not self.gradient:
                tensor.requires_grad, tensor.grad, changed = self.requires_grad, self.gradient, True
        elif tensor.retains_grad:
            tensor.grad = self.gradient
        return changed


class TensorStates:
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.writes = Writes()
        self._states: list[_State] = []
        self._changed: dict[_State, None] = {}
        self._storages: set[torch.UntypedStorage] = set()
        self._indexed = 0

    def add(self, tensor: Tensor) -> tuple[Any, ...]:
        """Remember a tensor, and return what it refers to."""
        state = _State(tensor)
        self.tensors.append(tensor)
        self._states.append(state)
        return state.gradient, state.attributes, *state.hooks

    def owns(self, tensor: Tensor) -> bool:
        """Whether its memory is that of a remembered tensor."""
        # Most runs write only to their own tensors, and never get here.
        for state in self._states[self._indexed :]:
            parts = plain_parts(state.tensor if state.alias is None else state.alias)
            self._storages.update(part.untyped_storage() for part in parts)
        self._indexed = len(self._states)
        return any(part.untyped_storage() in self._storages for part in plain_parts(tensor))

    def undo_steps(self, *, everything: bool) -> list[tuple[str, Undo]]:
        remaining = list(self._states if everything else self._changed)
        steps: list[tuple[str, Undo]] = [("a tensor", functools.partial(self._restore, remaining))]
        return [*steps, *self.writes.undo_steps(), *[("versions of tensors", self._restore_versions)] * everything]

    def _restore(self, remaining: list[_State]) -> None:
        failure = None
        with torch_private.without_subclass_functions():
            while remaining:
                try:
                    if remaining[-1].restore():
                        self._changed[remaining[-1]] = None
                except Exception as error:
                    failure = error
                remaining.pop()
        if failure is not None:
            raise failure

    def _restore_versions(self) -> None:
        """A graph that was alive before the run refuses a tensor whose version has moved on."""
        for state in self._states:
            if state.version is not None and torch_private.version_of(state.tensor) != state.version:
                torch_private.set_version(state.tensor, state.version)
