"""Remembers the Python objects that a run can reach, and puts them back in place."""

import functools
import operator
import random
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import torch_private
from ..tensors import ATOMS, holds_user_data, slot_names, tensors_in
from .tensor_state import TensorStates

_CONTAINERS = (dict, list, set, deque)
_SHARED_WITH_THREADS = (type(threading.Lock()), type(threading.RLock()), threading.Thread, threading.Condition)
# A model that refers to its trainer should not drag a whole data set in.
_OBJECT_HOPS = 4
_LONGEST_WALK = 100_000
_LARGEST_ARRAY = 1 << 24
_BUILT_IN = frozenset({OrderedDict, *_CONTAINERS})
_ABSENT = object()


def _refill(container: Any, saved: list[Any]) -> bool:
    now = [*container, *container.values()] if isinstance(container, dict) else container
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


def _reset_slot(owner: object, name: str, saved: object) -> None:
    if getattr(owner, name, _ABSENT) is saved:
        return
    if saved is _ABSENT:
        object.__delattr__(owner, name)
    else:
        object.__setattr__(owner, name, saved)


class Snapshot:
    """The state of everything reachable from the given objects."""

    def __init__(self, roots: Iterable[object], *, skipping: object = None) -> None:
        self.tensor_states = TensorStates()
        # Each container with its contents, by its id.
        self._containers: dict[int, tuple[Any, list[Any]]] = {}
        self._empty: list[Any] = []
        self._changed: dict[int, tuple[Any, list[Any]]] = {}
        self._undo: list[Callable[[], object]] = []
        self._seen: dict[int, object] = {id(skipping): skipping}
        self.add(roots)

    @property
    def tensors(self) -> list[Tensor]:
        return self.tensor_states.tensors

    def add(self, roots: Iterable[object]) -> None:
        """Also remember these objects, as they are now, unless they are remembered already."""
        level, hops = list(roots), 0
        while level:
            objects = self._walk(level)
            level, hops = [], hops + 1
            for value in objects if hops <= _OBJECT_HOPS else ():
                level += self._remember_object(value)

    def _walk(self, pending: list[Any]) -> list[Any]:
        """Remember the modules, tensors and containers that these values lead to, and return the other objects."""
        seen, empty, objects = self._seen, self._empty.append, []
        while pending:
            # Each module has a dozen numbers and as many empty dicts of hooks, so these take short cuts.
            values = [value for value in pending if type(value) not in ATOMS]
            pending = []
            for value in values:
                if type(value) in _BUILT_IN and not value:
                    empty(value)
                    continue
                if type(value) is tuple:
                    pending += value
                    continue
                if id(value) in seen:
                    continue
                seen[id(value)] = value
                if isinstance(value, _CONTAINERS):
                    inner = [*value.values()] if isinstance(value, dict) else [*value]
                    self._containers[id(value)] = (value, [*value, *inner] if isinstance(value, dict) else inner)
                    pending += inner if len(inner) <= _LONGEST_WALK else ()
                elif isinstance(value, nn.Module):
                    pending.append(value.__dict__)
                    if isinstance(value, torch.jit.ScriptModule):
                        pending += self._remember_script(value)
                elif isinstance(value, Tensor):
                    if isinstance(value, torch_private.LAZY_TENSORS):
                        del seen[id(value)]
                    else:
                        pending.append(self.tensor_states.add(value))
                elif isinstance(value, tuple):
                    pending += value
                else:
                    objects.append(value)
        return objects

    def _remember_object(self, value: Any) -> list[Any]:
        """Note how to restore one object, and return what it refers to."""
        if (undo := _generator_undo(value) or _array_undo(value)) is not None:
            self._undo.append(undo)
        elif holds_user_data(kind := value.__class__):
            attributes = getattr(value, "__dict__", {})
            # Another thread may be changing an object that has a lock. One with tensors is the model's state anyway.
            if not any(isinstance(item, _SHARED_WITH_THREADS) for item in attributes.values()) or tensors_in(value):
                slots = {name: getattr(value, name, _ABSENT) for name in slot_names(kind)}
                self._undo += [functools.partial(_reset_slot, value, *slot) for slot in slots.items()]
                return [attributes, *slots.values()]
        return []

    def _remember_script(self, module: nn.Module) -> list[Any]:
        attributes = [item for item in torch_private.script_attributes(module) if item[0] != "training"]
        for name, value in attributes:
            if isinstance(value, Tensor | bool | int | float | str | list | dict):
                self._undo.append(functools.partial(torch_private.script_handle(module).setattr, name, value))
        return [*(value for _, value in attributes), *(child for _, child in torch_private.children_of(module))]

    def accept(self, module: nn.Module) -> None:
        """Keep a module as it is now: a lazy one stays materialised."""
        for container in (module.__dict__, *module.__dict__.values()):
            if isinstance(container, _CONTAINERS):
                self._seen.pop(id(container), None)
                self._containers.pop(id(container), None)
        self.add([module.__dict__])

    def restore(self) -> None:
        """Put everything back."""
        self._containers |= {id(container): (container, []) for container in filter(None, self._empty)}
        self._changed |= {key: state for key, state in self._containers.items() if _refill(*state)}
        self._restore_the_rest(only_known_changes=False)

    def rewind(self) -> None:
        """Put back what earlier runs were seen to change. It is quick enough to go between timed runs."""
        for state in self._changed.values():
            _refill(*state)
        self._restore_the_rest(only_known_changes=True)

    def _restore_the_rest(self, *, only_known_changes: bool) -> None:
        for undo in self._undo:
            undo()
        self.tensor_states.restore(only_known_changes=only_known_changes)


def _generator_undo(value: Any) -> Callable[[], object] | None:
    if isinstance(value, torch.Generator):
        return functools.partial(value.set_state, value.get_state())
    if type(value) is random.Random:
        return functools.partial(value.setstate, value.getstate())
    if isinstance(value, np.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state())
    return None


def _array_undo(value: Any) -> Callable[[], object] | None:
    """Writes to a NumPy array cannot be seen coming, so a small one is copied."""
    if isinstance(value, np.ndarray) and value.flags.writeable and value.nbytes <= _LARGEST_ARRAY:
        return functools.partial(np.copyto, value, value.copy())
    return None
