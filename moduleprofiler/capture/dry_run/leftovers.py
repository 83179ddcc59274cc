"""Meta tensors that a model keeps after a dry run, where they would break the next real one."""

import contextlib
import functools
import gc
import sys
import traceback
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from ...errors import MissingValueError
from .. import torch_private
from ..objects import attributes_of, holds_user_data, tensors_in
from ..tensors import is_ordinary
from .known_values import KnownValues

_MEMOISED = type(functools.cache(print))
_LEVELS = 4
_PLAIN = (Tensor, torch.nn.Parameter)
# By address, each meta storage that is left: its run's values, and the real memory that it stood in for.
_Alive = dict[int, tuple[KnownValues, UntypedStorage | None]]


@contextlib.contextmanager
def keeping_classes_real(classes: Iterable[type]) -> Iterator[None]:
    """A table that a model caches on its class during a dry run would stay on meta, and break the next real run."""
    before = {kind: dict(vars(kind)) for kind in classes if holds_user_data(kind)}
    try:
        yield
    finally:
        for kind, attributes in before.items():
            for name, value in list(vars(kind).items()):
                if value is not attributes.get(name) and any(tensor.is_meta for tensor in tensors_in(value)):
                    setattr(kind, name, attributes[name]) if name in attributes else delattr(kind, name)


def _is_namespace(entries: dict[Any, Any]) -> bool:
    return "__builtins__" in entries or any(attributes_of(owner) is entries for owner in gc.get_referrers(entries))


class Leftovers:
    """Caches in globals, closures and `lru_cache` are out of the guard's reach, so they are cleaned afterwards.

    A table whose values are known, or a view of a weight or an input, becomes real. Memoised functions forget the rest,
    and so do all who hold them if `evicts`. Otherwise they may be results that the user collects.
    """

    def __init__(self, *, evicts: bool) -> None:
        self._evicts = evicts
        self._runs: list[tuple[KnownValues, list[weakref.ref[UntypedStorage]]]] = []

    def watch(self, values: KnownValues) -> list[weakref.ref[UntypedStorage]]:
        """A list for one run to add its meta storages to."""
        self._runs.append((values, []))
        return self._runs[-1][1]

    def _alive(self) -> _Alive:
        alive: _Alive = {}
        for values, made in self._runs:
            results = (storage for ref in made if (storage := ref()) is not None)
            alive |= dict.fromkeys(map(torch_private.address_of, results), (values, None))
            alive |= {address: (values, original) for address, original in values.originals().items()}
        return alive

    def clean(self, device: torch.device) -> None:
        """Call this once the model is as it was. It searches the heap only if some storage has outlived the run."""
        error = sys.exc_info()[1]
        if self._evicts and isinstance(error, MissingValueError):  # A real run follows, and nobody reads these frames.
            while error is not None:
                traceback.clear_frames(error.__traceback__)
                error = error.__context__
        for generation in (0, 2):
            if self._alive():
                gc.collect(generation)
        if alive := self._alive():
            found = (item for item in gc.get_objects() if type(item) in _PLAIN and item.is_meta and is_ordinary(item))
            held = [tensor for tensor in found if torch_private.storage_address(tensor) in alive]
            self._make_real(held, alive, device)
            self._evict([tensor for tensor in held if tensor.is_meta], ours=[held])
        self._runs.clear()

    @staticmethod
    def _make_real(held: list[Tensor], alive: _Alive, device: torch.device) -> None:
        # All are worked out first, since a storage's value goes with its last meta tensor.
        sources = [alive[torch_private.storage_address(tensor)] for tensor in held]
        forms = [values.real_form(tensor, original) for tensor, (values, original) in zip(held, sources, strict=True)]
        for tensor, form, (_, original) in zip(held, forms, sources, strict=True):
            if form is not None:
                torch_private.swap_contents(tensor, form.to(device) if original is None else form)

    def _evict(self, stale: list[Any], ours: list[Any]) -> None:
        for _ in range(_LEVELS):
            keys, skipped = set(map(id, stale)), {id(stale), *map(id, ours)}
            holders = [holder for holder in (gc.get_referrers(*stale) if stale else ()) if id(holder) not in skipped]
            ours += [stale, holders]
            stale = [holder for holder in holders if not self._let_go(holder, keys)]

    def _let_go(self, holder: Any, keys: set[int]) -> bool:
        """Returns False if it cannot, so that its own holders should let go of it."""
        kind: Any = type(holder)
        if isinstance(holder, _MEMOISED):
            holder.cache_clear()
        elif not self._evicts or isinstance(holder, tuple):
            return not isinstance(holder, tuple | dict | list)
        elif isinstance(holder, list):
            holder[:] = [item for item in holder if id(item) not in keys]
        elif isinstance(holder, types.CellType):
            holder.cell_contents = None
        elif isinstance(holder, dict) or (holds_user_data(kind) and hasattr(holder, "__dict__")):
            entries = holder if isinstance(holder, dict) else vars(holder)
            # A variable or an attribute must go on existing. An entry of a cache must not.
            are_variables = entries is not holder or _is_namespace(entries)
            for name in [name for name, value in entries.items() if id(value) in keys]:
                entries.update({name: None}) if are_variables else entries.pop(name)
        return True
