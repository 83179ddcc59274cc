"""Remembers the Python objects and tensors that a run can reach, and puts them back in place.

Weights are not copied. The counting pass reports each write before it happens, and only that region is saved.
"""

import functools
import operator
import random
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from . import torch_private
from .tensors import ATOMS, holds_user_data, plain_parts, slot_names

# Puts one thing back, and says whether it had changed.
_Undo = Callable[[], bool]

_CONTAINERS = (dict, list, set, deque)
_SHARED_WITH_THREADS = (type(threading.Lock()), type(threading.RLock()), threading.Thread, threading.Condition)
# A model that refers to its trainer should not drag a whole data set in.
_OBJECT_HOPS = 4
_LONGEST_WALK = 100_000
_ABSENT = object()


def _contents(container: Any) -> list[Any]:
    return [*container.keys(), *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, saved: list[Any]) -> bool:
    now = _contents(container)
    if len(now) == len(saved) and all(map(operator.is_, now, saved)):
        return False
    # The base classes' methods, since subclasses may forbid changes.
    base: Any = next(kind for kind in (OrderedDict, *_CONTAINERS) if isinstance(container, kind))
    base.clear(container)
    if isinstance(container, dict):
        for key, value in zip(saved, saved[len(saved) // 2 :], strict=False):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, saved)
    return True


def _reset_slot(owner: object, name: str, saved: object) -> bool:
    if getattr(owner, name, _ABSENT) is saved:
        return False
    if saved is _ABSENT:
        object.__delattr__(owner, name)
    else:
        object.__setattr__(owner, name, saved)
    return True


def _always(restore: Callable[..., object], *args: object) -> _Undo:
    return lambda: restore(*args) is not _ABSENT


def _geometry(tensor: Tensor) -> tuple[object, ...]:
    if tensor.layout != torch.strided or tensor.is_nested or hasattr(tensor, "__tensor_flatten__"):
        return ()
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


class _TensorState:
    """All of a tensor but its elements."""

    __slots__ = ("data", "geometry", "grad", "is_leaf", "requires_grad", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.geometry = tensor, _geometry(tensor)
        self.data = tensor.data if self.geometry else tensor
        self.is_leaf, self.requires_grad = tensor.is_leaf, tensor.requires_grad
        self.grad = tensor.grad if self.is_leaf else None

    def __call__(self) -> bool:
        tensor, changed = self.tensor, False
        if _geometry(tensor) != self.geometry:
            tensor.data, changed = self.data, True
        if self.is_leaf and not tensor.is_leaf and torch_private.view_base(tensor) is tensor:
            tensor.detach_()
            changed = True
        if tensor.is_leaf and (tensor.requires_grad != self.requires_grad or tensor.grad is not self.grad):
            tensor.requires_grad, tensor.grad, changed = self.requires_grad, self.grad, True
        return changed


class Snapshot:
    """The state of everything reachable from the given objects."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.tensors: list[Tensor] = []
        self._storages: set[torch.UntypedStorage] = set()
        self._undo: dict[object, _Undo] = {}
        self._empty: list[Any] = []
        self._changed: dict[object, _Undo] = {}
        self._seen: dict[int, object] = {}
        self._writes: dict[object, tuple[Tensor, Tensor]] = {}
        self.add(roots)

    def add(self, roots: Iterable[object]) -> None:
        """Also remember these objects, as they are now, unless they are remembered already."""
        pending = deque([(list(roots), _OBJECT_HOPS)])
        while pending:
            values, hops = pending.popleft()
            for value in values:
                if type(value) in ATOMS or id(value) in self._seen:
                    continue
                self._seen[id(value)] = value
                if isinstance(value, _CONTAINERS) and not value:
                    self._empty.append(value)
                elif (inner := self._remember(value, hops)) is not None:
                    pending.append(inner)

    def _remember(self, value: Any, hops: int) -> tuple[list[Any], int] | None:
        """Note how to restore one object, and return what it refers to."""
        if isinstance(value, Tensor):
            return self._remember_tensor(value), hops
        if isinstance(value, _CONTAINERS):
            saved = _contents(value)
            self._undo[id(value)] = functools.partial(_refill, value, saved)
            return (saved, hops) if len(saved) <= _LONGEST_WALK else None
        if isinstance(value, tuple):
            return list(value), hops
        if isinstance(value, nn.Module):
            return [value.__dict__, *self._remember_script(value)], _OBJECT_HOPS
        if (undo := _generator_undo(value)) is not None:
            self._undo[id(value)] = undo
        elif hops and holds_user_data(kind := value.__class__):
            attributes = getattr(value, "__dict__", {})
            if any(isinstance(item, _SHARED_WITH_THREADS) for item in attributes.values()):
                return None  # Another thread may be changing it for reasons of its own.
            slots = {name: getattr(value, name, _ABSENT) for name in slot_names(kind)}
            for name, content in slots.items():
                self._undo[id(value), name] = functools.partial(_reset_slot, value, name, content)
            return [attributes, *slots.values()], hops - 1
        return None

    def _remember_tensor(self, tensor: Tensor) -> list[Any]:
        if nn.parameter.is_lazy(tensor):
            del self._seen[id(tensor)]
            return []
        state = self._undo[id(tensor)] = _TensorState(tensor)
        self.tensors.append(tensor)
        self._storages.update(part.untyped_storage() for part in plain_parts(tensor))
        return [state.grad]

    def _remember_script(self, module: nn.Module) -> list[Any]:
        if not isinstance(module, torch.jit.ScriptModule):
            return []
        attributes = [item for item in torch_private.script_attributes(module) if item[0] != "training"]
        for name, value in attributes:
            if isinstance(value, Tensor | bool | int | float | str | list | dict):
                self._undo[id(module), name] = _always(torch_private.script_handle(module).setattr, name, value)
        return [*(value for _, value in attributes), *(child for _, child in torch_private.children_of(module))]

    def accept(self, module: nn.Module) -> None:
        """Keep a module as it is now: a lazy one stays materialised."""
        for container in (module.__dict__, *module.__dict__.values()):
            if isinstance(container, _CONTAINERS):
                self._seen.pop(id(container), None)
                self._undo.pop(id(container), None)
        self.add([module.__dict__])

    def protects(self, tensor: Tensor) -> bool:
        return any(part.untyped_storage() in self._storages for part in plain_parts(tensor))

    def before_write(self, tensor: Tensor) -> None:
        """Save the elements of a view that is about to be overwritten, if its memory was there before the run."""
        for part in plain_parts(tensor):
            if part.is_meta or part.untyped_storage() not in self._storages:
                continue
            region = _geometry(part) or id(part)
            if region not in self._writes:
                # On the host, so that saving does not use up the accelerator's memory.
                self._writes[region] = (part.data, part.detach().to("cpu", copy=True))

    def restore(self) -> None:
        """Put everything back."""
        for container in self._empty:
            if container:
                self._undo.setdefault(id(container), functools.partial(_refill, container, []))
        self._changed.update((key, undo) for key, undo in self._undo.items() if undo())
        self._restore_elements()

    def rewind(self) -> None:
        """Put back what earlier runs were seen to change. It is quick enough to go between timed runs."""
        for undo in self._changed.values():
            undo()
        self._restore_elements()

    def _restore_elements(self) -> None:
        if self._writes:
            with torch.inference_mode():
                for view, saved in reversed(self._writes.values()):
                    if view.untyped_storage().nbytes():
                        view.copy_(saved)


def _generator_undo(value: Any) -> _Undo | None:
    if isinstance(value, torch.Generator):
        return _always(value.set_state, value.get_state())
    if type(value) is random.Random:
        return _always(value.setstate, value.getstate())
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random is not None and isinstance(value, numpy_random.Generator):
        return _always(setattr, value.bit_generator, "state", value.bit_generator.state)
    if numpy_random is not None and isinstance(value, numpy_random.RandomState):
        return _always(value.set_state, value.get_state())
    return None
