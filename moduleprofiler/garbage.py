"""Work that makes many lasting objects would set off full garbage collections, each as slow as the heap is large."""

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def without_collections(work: Callable[P, T]) -> Callable[P, T]:
    """Not a context manager, since Ctrl-C could then come between switching them off and the block."""

    @functools.wraps(work)
    def uncollected(*args: P.args, **kwargs: P.kwargs) -> T:
        if not gc.isenabled():
            return work(*args, **kwargs)
        try:
            gc.disable()
            return work(*args, **kwargs)
        finally:
            gc.enable()

    return uncollected
