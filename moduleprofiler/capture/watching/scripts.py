"""Module calls inside TorchScript: a copy of the graph is inlined, with a marker on each side of every call."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from .. import torch_private
from .frames import Frames

MARKER = "moduleprofiler::mark"
_ARGUMENT, _ENTER, _EXIT = range(3)
_receivers = threading.local()


@functools.cache
def _marker_library() -> torch.library.Library:
    library = torch.library.Library("moduleprofiler", "FRAGMENT")
    # Conservative aliasing keeps the marker from being moved or removed as dead code.
    library.define("mark(int event, str path, Any value) -> ()", alias_analysis="CONSERVATIVE")
    library.impl("mark", lambda *event: _receivers.current(*event), "CompositeImplicitAutograd")
    return library


def _nodes(block: Any) -> Iterator[Any]:
    for node in list(block.nodes()):
        for inner in node.blocks():
            yield from _nodes(inner)
        yield node  # Last, since the caller may destroy it.


def _path_of(value: Any) -> list[str] | None:
    """The attribute names that lead from `self` to a value, if it is reached that way."""
    node = value.node()
    if node.kind() == "prim::Param":
        return [] if value.offset() == 0 else None
    start = _path_of(node.input()) if node.kind() == "prim::GetAttr" else None
    return None if start is None else [*start, node.s("name")]


def _marked_graph(module: nn.Module, method: str, prefix: list[str]) -> Any:
    graph = torch_private.script_graph(module, method)

    def mark(event: int, path: str, value: Any) -> None:
        graph.insert(MARKER, [graph.insertConstant(event), graph.insertConstant(path), value])

    for node in _nodes(graph):
        if node.kind() != "prim::CallMethod":
            continue
        target, *arguments = node.inputs()
        path = _path_of(target)
        callee = None if path is None else functools.reduce(getattr, path, module)
        if path is None or not isinstance(callee, torch.jit.ScriptModule):
            continue
        name = node.s("name")
        # Tracing numbers the repeated calls of a module: forward, forward1, ...
        is_call = bool(path) and name.rstrip("0123456789") == "forward"
        graph.setInsertPoint(node)
        if is_call:
            for argument in arguments:
                mark(_ARGUMENT, "", argument)
            mark(_ENTER, ".".join(prefix + path), graph.insertConstant(0))
        (result,) = graph.insertGraph(_marked_graph(callee, name, prefix + path), [target, *arguments])
        if is_call:
            mark(_EXIT, "", result)
        node.output().replaceAllUsesWith(result)
        graph.setInsertPoint(graph.return_node())
        node.destroy()
    return graph


def script_forward(module: nn.Module, frames: Frames) -> Callable[..., Any] | None:
    """A `forward` that gives the same result, and reports each module call on the way."""
    if not torch_private.has_method(torch_private.script_handle(module), "forward"):
        return None
    _marker_library()
    function = torch_private.function_from_graph(_marked_graph(module, "forward", []))
    parameters = torch_private.script_schema(module).arguments[1:]
    original = module.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        rest = parameters[len(args) :]
        missing = any(p.name not in kwargs and not p.has_default_value() for p in rest)
        if missing or not set(kwargs) <= {p.name for p in rest}:
            return original(*args, **kwargs)  # raises torch's own message
        owner = frames.current
        pending: list[Any] = []

        def receive(event: int, path: str, value: Any) -> None:
            if event == _ARGUMENT:
                pending.append(value)
            elif event == _ENTER:
                frames.enter(owner.descendant(path) or owner, tuple(pending), {})
                pending.clear()
            else:
                frames.exit(value)

        previous, _receivers.current = getattr(_receivers, "current", None), receive
        try:
            values = [*args, *(kwargs.get(p.name, p.default_value) for p in rest)]
            return function(torch_private.script_handle(module), *values)
        finally:
            _receivers.current = previous

    return forward
