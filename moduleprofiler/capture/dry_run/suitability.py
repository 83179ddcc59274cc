"""Whether a dry run would do all that a real run of a model does."""

import dis
import functools
import inspect
import itertools
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from ..processes import is_running
from ..tree import ModuleTree
from . import internals
from .callers import code_within


def _tests_for(code: CodeType, device: str) -> bool:
    if f"is_{device}" in code.co_names:
        return True
    if not any(device == item or (type(item) in (tuple, frozenset) and device in item) for item in code.co_consts):
        return False
    steps = itertools.pairwise(dis.get_instructions(code))
    compared = (
        step.argval for step, after in steps if after.opname in ("COMPARE_OP", "CONTAINS_OP", "CALL", "PRECALL")
    )
    return any(device == item or (type(item) in (tuple, frozenset) and device in item) for item in compared)


@functools.lru_cache(maxsize=1024)
def _asks_for_device(kind: type, device: str) -> bool:
    """Whether `forward`, or a function beside it that it names, tells meta from the real device."""
    pending: list[Any] = [getattr(kind, "forward", None)]
    seen = set()
    while pending:
        function = inspect.unwrap(pending.pop())
        if (
            not isinstance(function, FunctionType)
            or function in seen
            or (function.__module__ or "").startswith("torch.")
        ):
            continue
        seen.add(function)
        for code in code_within(function.__code__):
            if _tests_for(code, device) or _tests_for(code, "meta"):
                return True
            named = (getattr(kind, name, None) or function.__globals__.get(name) for name in code.co_names)
            pending += (
                item for item in named if isinstance(item, FunctionType) and item.__module__ == function.__module__
            )
    return False


def _has_hooks(module: nn.Module) -> bool:
    return internals.has_forward_hooks(module) or "forward" in module.__dict__


def shapes_suffice(tree: ModuleTree, device: str) -> bool:
    """Hooks may keep what they see, other ranks wait for real collectives, and code may branch on the device."""
    if is_running() or tree.is_offloaded or internals.has_global_hooks() or any(map(_has_hooks, tree.modules)):
        return False
    kinds: set[Any] = tree.classes
    return not any(_asks_for_device(kind, device) for kind in kinds)
