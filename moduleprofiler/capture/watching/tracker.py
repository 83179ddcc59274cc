"""Follows module calls during a counting pass, and tells the analyzers."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx, nn

from .. import torch_private
from ..tree import ModuleTree, Node
from .graphs import graph_forward
from .hooks import Hook, hooked, overriding, places_by_module, unhooked
from .scripts import script_forward
from .stack import CallStack
from .watcher import Aside

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class ModuleListener:
    """An analyzer that wants to know when modules start and end."""

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Called with the module's row already on the stack."""

    def module_exited(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> None:
        """Called with the row still on the stack. The output is `FAILED` if the module raised."""


FAILED = object()


class ModuleTracker:
    """Keeps the call stack, also inside scripted and exported graphs, which do not call their modules."""

    def __init__(self, tree: ModuleTree, aside: Aside) -> None:
        self.tree = tree
        self.stack = CallStack()
        self.listeners: list[ModuleListener] = []
        # Runs around the listeners, so that their own tensor operations are not taken for the model's.
        self.aside = aside
        self.prepare_outermost: Callable[[Arguments], Arguments] | None = None
        self.after_materialising: list[Callable[[nn.Module], None]] = []
        self.failure: tuple[BaseException, Node, Arguments] | None = None
        self.calls_on_other_threads: dict[int, int] = {}
        self.opaque: list[Node] = []
        self._thread = threading.get_ident()
        self._open: list[tuple[Node, Arguments]] = []

    @contextlib.contextmanager
    def watching(self, nodes: Sequence[Node]) -> Iterator[None]:
        self._thread = threading.get_ident()
        places = places_by_module(nodes)
        unusual = places if self.tree.has(fx.GraphModule, torch.jit.ScriptModule, nn.DataParallel) else []
        with (
            hooked([(module, self._hook(module, found)) for module, found in places]),
            overriding("forward", self._graph_forwards(unusual)),
            # Replicas would run on other threads, out of the dispatch mode's sight.
            overriding("device_ids", [(m, m.device_ids[:1]) for m, _ in unusual if isinstance(m, nn.DataParallel)]),
        ):
            yield

    def enter(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.stack.rows.append(node.index)
        self._open.append((node, (args, kwargs)))
        self.aside.level += 1  # As `with self.aside` would, at a fraction of its cost.
        try:
            for listener in self.listeners:
                listener.module_entered(node, args, kwargs)
        except BaseException:  # Some listeners have not been told, so none may hear of an exit.
            self._open.pop()
            self.stack.rows.pop()
            raise
        finally:
            self.aside.level -= 1

    def exit(self, output: object) -> None:
        node, (args, kwargs) = self._open[-1]
        self.aside.level += 1
        try:
            for listener in self.listeners:
                listener.module_exited(node, args, kwargs, output)
        finally:
            self.aside.level -= 1
            self._open.pop()
            self.stack.rows.pop()

    @property
    def current(self) -> Node:
        return self.tree.nodes[self.stack.rows[-1]]

    def _hook(self, module: nn.Module, places: list[Node]) -> Hook:
        call, was_lazy = torch_private.plain_call(module), torch_private.is_lazy(module)

        def hook(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread and torch_private.current_autograd_node() is None:
                row = places[0].index
                self.calls_on_other_threads[row] = self.calls_on_other_threads.get(row, 0) + 1
                return call(*args, **kwargs)
            level = len(self._open)
            if not level and self.prepare_outermost is not None:
                with self.aside:
                    args, kwargs = self.prepare_outermost((args, kwargs))
            try:
                self.enter(places[0] if len(places) == 1 else self.tree.nodes[self.stack.resolve(places)], args, kwargs)
                if was_lazy and torch_private.is_lazy(module):
                    self._materialise(module, args, kwargs)
                output = call(*args, **kwargs)
            except BaseException as error:
                if len(self._open) > level and (self.failure is None or self.failure[0] is not error):
                    self.failure = (error, *self._open[-1])
                while len(self._open) > level:
                    self.exit(FAILED)
                raise
            self.exit(output)
            return output

        return hook

    def _materialise(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # Initialising weights is not part of a forward pass.
        with self.aside, unhooked(module):
            torch_private.materialise(module, args, kwargs)
            for callback in self.after_materialising:
                callback(module)

    def _graph_forwards(self, places: list[tuple[nn.Module, list[Node]]]) -> Iterator[tuple[object, object]]:
        for module, (node, *_) in places:
            if isinstance(module, fx.GraphModule):
                yield module, graph_forward(module, self)
            elif isinstance(module, torch.jit.ScriptModule) and node.children:
                if node.parent is not None and isinstance(node.parent.module, torch.jit.ScriptModule):
                    continue
                try:
                    forward = script_forward(module, self)
                except (RuntimeError, LookupError):
                    self.opaque.append(node)
                else:
                    if forward is not None:
                        yield torch_private.script_wrapper(module), forward
