"""Hooks around module calls.

torch's own forward hooks do not serve. Per-module ones switch off fused transformer layers and are refused by
scripted modules; global ones do not see keyword inputs and cost several microseconds a call; neither unwinds after
Ctrl-C. So a hook here stands in the slot through which `Module.compile` redirects a module's calls.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import nn

from ..torch_private import CALL_SLOT
from ..tree import Node

Hook = Callable[..., Any]


@contextlib.contextmanager
def overriding(name: str, values: Iterable[tuple[object, object]]) -> Iterator[None]:
    """Set an instance attribute on each object for a while, without going through its `__setattr__`."""
    absent = object()
    undo: list[tuple[dict[str, object], object]] = []
    try:
        for owner, value in values:
            attributes = owner.__dict__
            undo.append((attributes, attributes.get(name, absent)))
            attributes[name] = value
        yield
    finally:
        for attributes, previous in reversed(undo):
            if previous is absent:
                attributes.pop(name, None)
            else:
                attributes[name] = previous


def hooked(hooks: Iterable[tuple[nn.Module, Hook]]) -> contextlib.AbstractContextManager[None]:
    """Have each hook called in place of its module."""
    return overriding(CALL_SLOT, hooks)


@contextlib.contextmanager
def unhooked(module: nn.Module) -> Iterator[None]:
    """Hide a module's hook, so that a snapshot does not take it for the module's own."""
    hook = module.__dict__.pop(CALL_SLOT)
    try:
        yield
    finally:
        module.__dict__[CALL_SLOT] = hook


def places_by_module(nodes: Iterable[Node], *, outer: bool = False) -> list[tuple[nn.Module, list[Node]]]:
    """Each distinct module, or its compiled wrapper if `outer`, with the nodes at which it is registered."""
    places: dict[int, tuple[nn.Module, list[Node]]] = {}
    for node in nodes:
        module = node.outer if outer else node.module
        if id(module) in places:
            places[id(module)][1].append(node)
        elif module is not None:
            places[id(module)] = (module, [node])
    return list(places.values())
