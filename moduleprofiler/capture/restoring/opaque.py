"""State that lives in C, out of the walk's sight: generators, arrays, buffers and iterators."""

import array
import functools
import itertools
import operator
import random
import types
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from .transaction import Undo

# Writes to these cannot be seen coming, so a small one is copied, and a larger one only checked.
_MOST_COPIED, _MOST_CHECKED = 1 << 24, 1 << 28


def _restore_array(target: Any, saved: Any) -> None:
    if target.dtype != saved.dtype:
        target.dtype = saved.dtype
    if target.shape != saved.shape:
        target.resize(saved.shape, refcheck=False)
    np.copyto(target, saved)


def _restore_generator(generator: torch.Generator, state: torch.Tensor) -> None:
    if not torch.equal(generator.get_state(), state):
        generator.set_state(state)


def undo_for(value: Any) -> Undo | None:
    kind = type(value)
    if issubclass(kind, torch.Generator):
        return functools.partial(_restore_generator, value, value.get_state())
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return functools.partial(random.Random.setstate, value, random.Random.getstate(value))
    if issubclass(kind, np.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if issubclass(kind, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state())
    if issubclass(kind, np.ndarray) and value.flags.writeable and value.nbytes <= _MOST_COPIED:
        return functools.partial(_restore_array, value, value.copy())
    if kind in (bytearray, array.array) and memoryview(value).nbytes <= _MOST_CHECKED:
        return functools.partial(value.__setitem__, slice(None), value[:])
    return None


def _position(iterator: Any) -> object:
    if isinstance(iterator, types.GeneratorType):
        frame = iterator.gi_frame
        return frame and (frame.f_lasti, [v if type(v) in (int, float) else id(v) for v in frame.f_locals.values()])
    return repr(iterator) if type(iterator) is itertools.count else operator.length_hint(iterator)


def fingerprint_for(value: Any) -> tuple[str, Callable[[], object]] | None:
    """For state that cannot be put back: what it is, and a function whose result changes when it does."""
    kind = type(value)
    if kind is np.ndarray and value.flags.writeable and value.flags.c_contiguous and value.nbytes <= _MOST_CHECKED:
        return "a NumPy array of over 16 MiB", lambda: value.dtype.hasobject or zlib.adler32(value.view(np.uint8))
    if issubclass(kind, Iterator) and kind.__module__.startswith("torch.utils.data"):
        return "the position of a data loader", lambda: getattr(value, "_num_yielded", None)
    if issubclass(kind, Iterator) and kind.__module__ in ("builtins", "itertools"):
        return f"the position of an iterator ({kind.__name__})", functools.partial(_position, value)
    return None
