"""Module calls inside an exported or symbolically traced graph, from what its nodes remember."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from ..tree import scopes_of
from .frames import Frames


@dataclass(eq=False)
class _Scope:
    """The consecutive graph nodes that came from one module call."""

    key: str
    path: str
    members: dict[fx.Node, None] = field(default_factory=dict)

    def inputs(self) -> list[fx.Node]:
        used = (source for member in self.members for source in member.all_input_nodes)
        return list(dict.fromkeys(node for node in used if node not in self.members and node.op != "get_attr"))

    def outputs(self) -> list[fx.Node]:
        return [member for member in self.members if any(user not in self.members for user in member.users)]


def _scopes_by_node(graph: fx.Graph) -> dict[fx.Node, list[_Scope]]:
    found: dict[fx.Node, list[_Scope]] = {}
    running: list[_Scope] = []
    for node in graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            continue
        # A module that the graph still calls has a hook of its own.
        called = node.target if node.op == "call_module" else None
        wanted = [(key, path) for key, path, _ in scopes_of(node) if path and path != called]
        kept = 0
        while kept < min(len(running), len(wanted)) and running[kept].key == wanted[kept][0]:
            kept += 1
        running = running[:kept] + [_Scope(key, path) for key, path in wanted[kept:]]
        for scope in running:
            scope.members[node] = None
        found[node] = running
    return found


class _ScopedInterpreter(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, frames: Frames) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._frames, self._owner = frames, frames.current
        self._scopes = _scopes_by_node(module.graph)
        self._running: list[_Scope] = []

    def run_node(self, n: fx.Node) -> Any:
        if n in self._scopes:
            wanted = self._scopes[n]
            while self._running and self._running[-1] not in wanted:
                self._frames.exit([self.env.get(node) for node in self._running.pop().outputs()])
            for scope in wanted[len(self._running) :]:
                place = self._owner.descendant(scope.path) or self._owner
                self._frames.enter(place, tuple(self.env.get(node) for node in scope.inputs()), {})
                self._running.append(scope)
        return super().run_node(n)


def graph_forward(module: fx.GraphModule, frames: Frames) -> Callable[..., Any]:
    """A `forward` that gives the same result, and reports each module call on the way."""
    original = module.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(original).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            return original(*args, **kwargs)
        return _ScopedInterpreter(module, frames).run(*bound.args)

    return forward
