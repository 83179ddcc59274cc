"""The one walk over Python objects. It never runs an object's own `__len__`, `__iter__` or `__getattr__`."""

import contextlib
import enum
import functools
import itertools
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, torch.Size, torch.dtype, torch.device, type})
# A model that refers to its trainer should not drag a whole data set in.
OBJECT_HOPS = 4
ABSENT = object()
_FEW = 4
_RECORD_CLASSES = {"SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"}
_CONTAINERS = (OrderedDict, dict, list, tuple, set, frozenset, deque)


class Holder(enum.Enum):
    """How instances of a class may hold state."""

    TENSOR = enum.auto()
    MODULE = enum.auto()
    CONTAINER = enum.auto()
    RECORD = enum.auto()  # in attributes
    MACHINERY = enum.auto()  # Python's or a library's, and not looked into


@functools.lru_cache(maxsize=1024)
def holds_user_data(kind: type) -> bool:
    """Whether instances are records of the user's, as opposed to machinery of Python or torch."""
    module = str(getattr(kind, "__module__", ""))
    package = module.partition(".")[0]
    if module.startswith(("torch.optim.", "torch.amp.grad_scaler", "torch.distributions.")):
        return True
    if package in sys.stdlib_module_names and package != "__main__":
        return kind.__name__ in _RECORD_CLASSES
    is_ours = package == __name__.partition(".")[0]
    return (
        not is_ours and package not in ("torch", "numpy", "pandas") and not issubclass(kind, (type, types.ModuleType))
    )


def _base_of(kind: type) -> Any:
    """The built-in container that a class derives from, or None."""
    return next((base for base in _CONTAINERS if issubclass(kind, base)), None)


container_base: Callable[[type], Any] = functools.lru_cache(maxsize=1024)(_base_of)


@functools.lru_cache(maxsize=1024)
def holder_of(kind: Any) -> Holder:
    if issubclass(kind, Tensor):
        return Holder.TENSOR
    if issubclass(kind, nn.Module):
        return Holder.MODULE
    if container_base(kind) is not None:
        return Holder.CONTAINER
    return Holder.RECORD if holds_user_data(kind) else Holder.MACHINERY


def items_of(container: Any) -> Iterable[Any]:
    """A container's items, or a dict's values."""
    kind: Any = type(container)
    if kind is tuple or kind is list:
        return container  # type: ignore[no-any-return]
    base = container_base(kind)
    return base.values(container) if issubclass(base, dict) else base.__iter__(container)  # type: ignore[no-any-return]


def attributes_of(value: object) -> dict[str, Any] | None:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return attributes if isinstance(attributes, dict) else None


@functools.lru_cache(maxsize=1024)
def slots_of(kind: Any) -> tuple[Any, ...]:
    members = (member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).values())
    return tuple(member for member in members if isinstance(member, types.MemberDescriptorType))


def slot_value(owner: object, slot: Any) -> object:
    with contextlib.suppress(AttributeError):
        return slot.__get__(owner)
    return ABSENT


class _Enough(Exception):
    pass


def _fields_of_flat_records(items: list[Any], seen: set[int]) -> list[Any] | None:
    """The tensors of new, like objects that hold only tensors and atoms, in one sweep. None for any other list.

    A key-value cache has such an object for each layer, and is passed to each layer.
    """
    kind: Any = type(items[0])
    if kind in ATOMS or holder_of(kind) is not Holder.RECORD or slots_of(kind) or len(set(map(type, items))) > 1:
        return None
    try:
        attributes = map(object.__getattribute__, items, itertools.repeat("__dict__"))
        fields = [f for f in itertools.chain.from_iterable(map(dict.values, attributes)) if type(f) not in ATOMS]
    except (AttributeError, TypeError):
        return None
    ids = set(map(id, items))
    if len(ids) < len(items) or not seen.isdisjoint(ids) or not {Tensor}.issuperset(map(type, fields)):
        return None
    seen |= ids
    return fields


def _collect(values: Iterable[Any], take: Callable[[Any], None], modules: bool, seen: set[int], hops: int) -> None:
    for value in values:
        kind = type(value)
        if kind is Tensor:
            take(value)
        elif kind is tuple:
            _collect(value, take, modules, seen, hops)
        elif kind not in ATOMS and id(value) not in seen:
            holder = holder_of(kind)  # type: ignore[arg-type]
            if holder is Holder.TENSOR or (modules and holder is Holder.MODULE):
                take(value)
            elif holder is Holder.CONTAINER:
                seen.add(id(value))
                flat = _fields_of_flat_records(value, seen) if kind is list and hops and len(value) > _FEW else None
                _collect(items_of(value) if flat is None else flat, take, modules, seen, hops)
            elif holder is Holder.RECORD and hops:
                seen.add(id(value))
                fields = [field for field in (attributes_of(value) or {}).values() if type(field) not in ATOMS]
                if slots := slots_of(kind):  # type: ignore[arg-type]
                    fields += [slot_value(value, slot) for slot in slots]
                _collect(fields, take, modules, seen, hops - 1)


def tensors_in(value: object) -> list[Tensor]:
    """Every tensor in a value, in order: in containers, and in the attributes of plain objects."""
    if type(value) is Tensor:
        return [value]
    found: list[Tensor] = []
    _collect((value,), found.append, False, set(), OBJECT_HOPS)
    return found


def first_in(value: object, most: int, *, modules: bool = False) -> list[Any]:
    """The first tensors in a value, and modules if asked, without walking the rest of it."""
    found: list[Any] = []

    def take(item: object) -> None:
        found.append(item)
        if len(found) >= most:
            raise _Enough

    with contextlib.suppress(_Enough):
        _collect((value,), take, modules, set(), OBJECT_HOPS)
    return found


def holds_state(value: object) -> bool:
    """Whether there is a tensor or a module in it."""
    return bool(first_in(value, 1, modules=True))
