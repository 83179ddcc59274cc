"""Finding the tensors in any value, and reading their shapes and storages."""

import functools
import sys
from collections import deque
from typing import Any

import torch
from torch import Tensor, nn

from ..costs.call import is_sparse
from ..records.shapes import Shape
from . import torch_private

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, torch.Size, torch.dtype, torch.device, type})
_PLAIN = (Tensor, nn.Parameter)
_SEQUENCES = (list, tuple)
_RECORD_CLASSES = {"SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"}
_OBJECT_HOPS = 4


@functools.lru_cache(maxsize=1024)
def holds_user_data(kind: type) -> bool:
    """Whether instances are records of the user's, as opposed to machinery of Python or torch."""
    module = str(getattr(kind, "__module__", ""))
    package = module.partition(".")[0]
    if module.startswith(("torch.optim.", "torch.amp.grad_scaler")):
        return True
    if package in sys.stdlib_module_names and package != "__main__":
        return kind.__name__ in _RECORD_CLASSES
    return package not in ("torch", "numpy", "pandas") and not issubclass(kind, type)


@functools.lru_cache(maxsize=1024)
def slot_names(kind: type) -> tuple[str, ...]:
    members = (item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return tuple(name for name, member in members if type(member).__name__ == "member_descriptor")


def tensors_in(value: object) -> list[Tensor]:
    """Every tensor in a value, in order: in containers, and in the attributes of plain objects."""
    if type(value) is Tensor:
        return [value]
    found: list[Tensor] = []
    _collect((value,), found, set(), _OBJECT_HOPS)
    return found


@functools.lru_cache(maxsize=1024)
def _holder_of(kind: Any) -> object:
    """How instances may hold tensors: as a `Tensor`, `tuple`, `dict`, `list` or `object`, or not at all."""
    if issubclass(kind, (set, frozenset, deque)):
        return list
    other = object if holds_user_data(kind) and not issubclass(kind, nn.Module) else None
    return next((base for base in (Tensor, tuple, dict, list) if issubclass(kind, base)), other)


def _collect(values: Any, found: list[Tensor], seen: set[int], hops: int) -> None:
    for value in values:
        kind: Any = type(value)
        if kind is Tensor:
            found.append(value)
        elif kind not in ATOMS and id(value) not in seen:
            holder = _holder_of(kind)
            if holder is Tensor:
                found.append(value)
            elif holder is tuple:
                _collect(value, found, seen, hops)
            elif holder is not None:
                seen.add(id(value))
                if holder is not object:
                    _collect(value.values() if holder is dict else value, found, seen, hops)
                elif hops:
                    _collect(getattr(value, "__dict__", {}).values(), found, seen, hops - 1)
                    if slots := slot_names(kind):
                        _collect([getattr(value, name, None) for name in slots], found, seen, hops - 1)


def operands_in(values: Any) -> list[Tensor]:
    """The tensors among an operator's arguments or results, which nest only in lists."""
    found = []
    for value in values:
        kind = type(value)
        if kind in _PLAIN:
            found.append(value)
        elif kind in ATOMS:
            continue
        elif isinstance(value, _SEQUENCES):
            if value and type(value[0]) is not int:
                found += operands_in(value)
        elif isinstance(value, Tensor):
            found.append(value)
    return found


def is_ordinary(tensor: Tensor) -> bool:
    """Nearly every tensor is, so the functions below ask this first."""
    return type(tensor) in _PLAIN and tensor.layout is torch.strided and not tensor.is_nested


def shape_of(tensor: Tensor) -> Shape:
    """None stands for a ragged axis of a nested tensor."""
    if type(tensor) in _PLAIN:
        try:
            return tuple(tensor.shape)
        except RuntimeError:
            pass
    return tuple(_regular_size(tensor, axis) for axis in range(tensor.dim()))


def _regular_size(tensor: Tensor, axis: int) -> int | None:
    try:
        size = tensor.size(axis)
    except RuntimeError:
        return None
    return size if type(size) is int else None


def plain_parts(tensor: Tensor) -> list[Tensor]:
    """The ordinary tensors that hold a tensor's data here: a shard, the pieces of a sparse tensor, or itself."""
    if is_ordinary(tensor):
        return [tensor]
    if hasattr(tensor, "__tensor_flatten__"):
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return [part for item in inner if isinstance(item, Tensor) for part in plain_parts(item)]
    if is_sparse(tensor):
        return torch_private.sparse_parts(tensor)
    return [] if tensor.is_mkldnn or nn.parameter.is_lazy(tensor) else [tensor]


def bytes_of(tensor: Tensor) -> int:
    """The size of the elements that this process holds."""
    if tensor.is_quantized:
        # Sub-byte types hold several elements in each byte.
        return min(tensor.nbytes, tensor.untyped_storage().nbytes())
    if is_ordinary(tensor) or tensor.is_mkldnn:
        return tensor.nbytes
    return sum(part.numel() * part.element_size() for part in plain_parts(tensor))


def distinct_bytes(tensors: list[Tensor]) -> int:
    """The size of some tensors, with memory that they share counted once."""
    if torch_private.in_function_transform():
        tensors = list(map(torch_private.untransformed, tensors))
    if len(tensors) == 1 and is_ordinary(tensors[0]):
        return min(tensors[0].nbytes, tensors[0].untyped_storage().nbytes())
    views: dict[torch.UntypedStorage, dict[object, int]] = {}
    for tensor in tensors:
        for part in plain_parts(tensor):
            region = id(part) if part.is_nested else (part.storage_offset(), part.numel())
            views.setdefault(part.untyped_storage(), {})[region] = part.numel() * part.element_size()
    return sum(min(sum(sizes.values()), storage.nbytes()) for storage, sizes in views.items())


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
