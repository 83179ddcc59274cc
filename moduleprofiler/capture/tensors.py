"""Finding the tensors in any value, and reading their shapes and storages."""

import functools
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..costs.call import is_sparse
from ..report.shapes import Shape
from .torch_private import sparse_parts

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, torch.Size, torch.dtype, torch.device, type})
_PLAIN = (Tensor, nn.Parameter)
_RECORD_CLASSES = {"SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"}
_OBJECT_HOPS = 4


@functools.lru_cache(maxsize=1024)
def holds_user_data(kind: type) -> bool:
    """Whether instances are records of the user's, as opposed to machinery of Python or torch."""
    package = str(getattr(kind, "__module__", "")).partition(".")[0]
    if package in sys.stdlib_module_names and package != "__main__":
        return kind.__name__ in _RECORD_CLASSES
    return package not in ("torch", "numpy", "pandas") and not issubclass(kind, type)


@functools.lru_cache(maxsize=1024)
def slot_names(kind: type) -> tuple[str, ...]:
    members = (item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return tuple(name for name, member in members if type(member).__name__ == "member_descriptor")


def tensors_in(value: object) -> list[Tensor]:
    """Every tensor in a value, in order: in containers, and in the attributes of plain objects."""
    if isinstance(value, Tensor):
        return [value]
    found: list[Tensor] = []
    _collect((value,), found, set(), _OBJECT_HOPS)
    return found


def _collect(values: Any, found: list[Tensor], seen: set[int], hops: int) -> None:
    for value in values:
        kind: Any = type(value)
        if kind in ATOMS:
            continue
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, tuple):
            _collect(value, found, seen, hops)
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                _collect(value.values(), found, seen, hops)
            elif isinstance(value, list | set | frozenset | deque):
                _collect(value, found, seen, hops)
            elif hops and not isinstance(value, nn.Module) and holds_user_data(kind):
                slots = [getattr(value, name, None) for name in slot_names(kind)]
                _collect([*getattr(value, "__dict__", {}).values(), *slots], found, seen, hops - 1)


def operands_in(values: Any) -> list[Tensor]:
    """The tensors among an operator's arguments or results, which nest only in lists."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple) and value and type(value[0]) is not int:
            found += operands_in(value)
    return found


def shape_of(tensor: Tensor) -> Shape:
    """None stands for a ragged axis of a nested tensor."""
    if not tensor.is_nested:
        return tuple(tensor.shape) if type(tensor) in _PLAIN else tuple(map(int, tensor.shape))
    return tuple(_regular_size(tensor, axis) for axis in range(tensor.dim()))


def _regular_size(tensor: Tensor, axis: int) -> int | None:
    try:
        size = tensor.size(axis)
    except RuntimeError:
        return None
    return size if type(size) is int else None


def plain_parts(tensor: Tensor) -> Iterator[Tensor]:
    """The ordinary tensors that hold a tensor's data here: a shard, the pieces of a sparse tensor, or itself."""
    if type(tensor) not in _PLAIN and hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            if isinstance(part := getattr(tensor, name), Tensor):
                yield from plain_parts(part)
    elif is_sparse(tensor):
        yield from sparse_parts(tensor)
    elif not tensor.is_mkldnn and not nn.parameter.is_lazy(tensor):
        yield tensor


def bytes_of(tensor: Tensor) -> int:
    """The size of the elements that this process holds."""
    if tensor.is_mkldnn:
        return tensor.numel() * tensor.element_size()
    if tensor.is_quantized:
        # Sub-byte types hold several elements in each byte.
        return min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())
    return sum(part.numel() * part.element_size() for part in plain_parts(tensor))


def distinct_bytes(tensors: list[Tensor]) -> int:
    """The size of some tensors, with memory that they share counted once."""
    views: dict[torch.UntypedStorage, dict[object, int]] = {}
    for tensor in tensors:
        for part in plain_parts(tensor):
            region = id(part) if part.is_nested else (part.storage_offset(), part.numel())
            views.setdefault(part.untyped_storage(), {})[region] = part.numel() * part.element_size()
    return sum(min(sum(sizes.values()), storage.nbytes()) for storage, sizes in views.items())


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
