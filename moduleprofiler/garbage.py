"""Work that makes many lasting objects would set off full garbage collections, each as slow as the heap is large."""

import gc
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def without_collections(work: Callable[[], T]) -> T:
    """Not a context manager, since Ctrl-C could then come between switching them off and the block."""
    if not gc.isenabled():
        return work()
    try:
        gc.disable()
        return work()
    finally:
        gc.enable()
