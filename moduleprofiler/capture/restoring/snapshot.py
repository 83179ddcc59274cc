"""Remembers the Python objects that a run can reach, and puts them back in place."""

import functools
import itertools
import operator
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .. import torch_private
from ..objects import (
    ABSENT,
    ATOMS,
    OBJECT_HOPS,
    Holder,
    attributes_of,
    container_base,
    holder_of,
    holds_state,
    items_of,
    slot_value,
    slots_of,
)
from ..tensors import PLAIN_TYPES
from .opaque import fingerprint_for, undo_for
from .tensor_state import TensorStates
from .transaction import Undo, finish_all

_SHARED_WITH_THREADS = (type(threading.Lock()), type(threading.RLock()), threading.Thread, threading.Condition)
_LONGEST_WALK = 100_000
_BUILT_IN = frozenset({OrderedDict, dict, list, set, deque})
_SHORT_CUTS = ATOMS | _BUILT_IN
_PARAMETRIZED = nn.utils.parametrize.__name__


def _contents(container: Any) -> list[Any]:
    """Its items, or a dict's keys and then its values."""
    if type(container) is dict:
        return [*container, *container.values()]
    base = container_base(type(container))
    return [*base.__iter__(container), *(base.values(container) if issubclass(base, dict) else ())]


def _refill(container: Any, saved: list[Any]) -> bool:
    now = _contents(container)
    if len(now) == len(saved) and all(map(operator.is_, now, saved)):
        return False
    # The base classes' methods, since subclasses may forbid changes.
    base = container_base(type(container))
    base.clear(container)
    if type(container) is dict:
        container.update(zip(saved, saved[len(saved) // 2 :], strict=False))
    elif issubclass(base, dict):
        for key, value in zip(saved, saved[len(saved) // 2 :], strict=False):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, saved)
    return True


def _reset_slot(owner: object, slot: Any, saved: object) -> None:
    if slot_value(owner, slot) is not saved:
        slot.__delete__(owner) if saved is ABSENT else slot.__set__(owner, saved)


def _reset_class(kind: type, saved: dict[str, Any]) -> None:
    for name in vars(kind).keys() - saved.keys():
        delattr(kind, name)
    for name in saved.keys() - vars(kind).keys():
        setattr(kind, name, saved[name])


class Snapshot:
    """The state of everything reachable from the given objects."""

    def __init__(self, roots: Iterable[object], *, skipping: object = None) -> None:
        self.tensor_states = TensorStates()
        # What could not be put back.
        self.failures: dict[str, None] = {}
        # Each container with its contents, by its id.
        self._containers: dict[int, tuple[Any, list[Any]]] = {}
        self._empty: list[Any] = []
        self._changed: dict[int, tuple[Any, list[Any]]] = {}
        # Each object with its class and its dict of attributes, either of which may be swapped.
        self._owners: dict[int, tuple[Any, type, dict[str, Any]]] = {}
        self._undo: list[tuple[str, Undo]] = []
        self._fingerprints: list[tuple[str, Callable[[], object], object]] = []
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
            for value in objects if hops <= OBJECT_HOPS else ():
                level += self._remember_object(value)

    def _walk(self, pending: list[Any]) -> list[Any]:
        """Remember the modules, tensors and containers that these values lead to, and return the other objects."""
        seen, containers, empty, objects = self._seen, self._containers, self._empty, []
        while pending:
            values, pending, tensors = pending, [], []
            for value in values:
                # Each module has a dozen empty dicts of hooks and as many numbers, so these take short cuts.
                kind: Any = type(value)
                if kind in _SHORT_CUTS:
                    if kind in ATOMS:
                        continue
                    if not value:
                        empty.append(value)
                        continue
                if kind is tuple:
                    if not ATOMS.issuperset(map(type, value)):
                        pending += value
                    continue
                if (key := id(value)) in seen:
                    continue
                seen[key] = value
                if kind is dict and len(value) <= _LONGEST_WALK:
                    containers[key] = (value, [*value, *value.values()])
                    pending += value.values()
                elif kind in PLAIN_TYPES:
                    tensors.append(value)
                elif (holder := holder_of(kind)) is Holder.MODULE:
                    pending += self._remember_module(value)
                elif holder is Holder.CONTAINER:
                    pending += self._remember_container(value)
                elif holder is not Holder.TENSOR:
                    objects.append(value)
                elif issubclass(kind, torch_private.LAZY_TENSORS):
                    del seen[key]
                else:
                    tensors.append(value)
            if tensors:
                pending += self.tensor_states.add(tensors)
        return objects

    def _remember_container(self, container: Any) -> list[Any]:
        inner = [*items_of(container)]
        if not isinstance(container, tuple | frozenset):
            self._containers[id(container)] = (container, _contents(container))
        inner = inner if len(inner) <= _LONGEST_WALK else []
        return inner if type(container) in _BUILT_IN else [*inner, attributes_of(container)]

    def _remember_module(self, module: nn.Module) -> list[Any]:
        kind, attributes = type(module), module.__dict__
        self._owners[id(module)] = (module, kind, attributes)
        if kind.__module__ == _PARAMETRIZED:  # It has a class of its own, with a property per tensor.
            self._undo.append(("a parametrization", functools.partial(_reset_class, kind, dict(vars(kind)))))
        if not issubclass(kind, torch.jit.ScriptModule):
            return [attributes]
        held = [item for item in torch_private.script_attributes(module) if item[0] != "training"]
        for name, value in held:
            if isinstance(value, Tensor | bool | int | float | str | list | dict):
                self._undo.append((name, functools.partial(torch_private.script_handle(module).setattr, name, value)))
        return [attributes, *(value for _, value in held), *(child for _, child in torch_private.children_of(module))]

    def _remember_object(self, value: Any) -> list[Any]:
        """Note how to restore one object, and return what it refers to."""
        kind: Any = type(value)
        if (undo := undo_for(value)) is not None:
            self._undo.append((f"a {kind.__name__}", undo))
        elif (fingerprint := fingerprint_for(value)) is not None:
            self._fingerprints.append((*fingerprint, fingerprint[1]()))
        elif holder_of(kind) is Holder.RECORD:
            attributes = attributes_of(value)
            # Another thread may be changing an object that has a lock. One with tensors is the model's state anyway.
            has_lock = any(issubclass(type(item), _SHARED_WITH_THREADS) for item in (attributes or {}).values())
            if not has_lock or holds_state(value):
                if attributes is not None:
                    self._owners[id(value)] = (value, kind, attributes)
                slots = [(slot, slot_value(value, slot)) for slot in slots_of(kind)]
                self._undo += [(f"a {kind.__name__}", functools.partial(_reset_slot, value, *slot)) for slot in slots]
                return [attributes, *(held for _, held in slots)]
        return []

    def accept(self, module: nn.Module) -> None:
        """Keep a module as it is now: a lazy one stays materialised."""
        for value in (module, module.__dict__, *module.__dict__.values()):
            if value is module or type(value) in _BUILT_IN:
                self._seen.pop(id(value), None)
                self._containers.pop(id(value), None)
        self.add([module])

    def restore(self) -> None:
        """Put everything back."""
        self._finish(self._restore_containers, everything=True)

    def rewind(self) -> None:
        """Put back what earlier runs were seen to change. It is quick enough to go between timed runs."""
        self._finish(lambda: [_refill(*state) for state in self._changed.values()], everything=False)

    def _finish(self, containers: Undo, *, everything: bool) -> None:
        steps = [("classes", self._restore_owners), ("attributes", containers), *self._undo]
        finish_all([*steps, *self.tensor_states.undo_steps(everything=everything)], self.failures)

    def _restore_owners(self) -> None:
        for owner, kind, attributes in self._owners.values():
            if type(owner) is not kind:
                object.__setattr__(owner, "__class__", kind)
            if object.__getattribute__(owner, "__dict__") is not attributes:
                object.__setattr__(owner, "__dict__", attributes)

    def _restore_containers(self) -> None:
        for container in filter(None, self._empty):
            self._containers.setdefault(id(container), (container, []))
        for key, (container, saved) in self._containers.items():
            # Nearly all are plain dicts that have not changed.
            is_same_size = type(container) is dict and 2 * len(container) == len(saved)
            if is_same_size and all(map(operator.is_, itertools.chain(container, container.values()), saved)):
                continue
            if _refill(container, saved):
                self._changed[key] = (container, saved)

    def not_restored(self) -> list[str]:
        changed = (what for what, read, before in self._fingerprints if read() != before)
        return list(dict.fromkeys([*self.failures, *changed]))
