"""The module tree: one node for each row of the table."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx, nn

from ..records.columns import ROOT
from ..records.totals import parents_of
from . import torch_private
from .processes import is_running


@dataclass(slots=True, eq=False)
class Node:
    """One place in the tree. A module that is registered in two places has two nodes."""

    index: int
    name: str
    type: str
    parent: "Node | None"
    depth: int
    # None for a module of which an exported graph keeps only the name.
    module: nn.Module | None
    # What the parent calls: the module, or its torch.compile wrapper.
    outer: nn.Module | None
    children: "dict[str, Node]" = field(default_factory=dict)

    def ancestors(self) -> "Iterator[Node]":
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def descendant(self, path: str) -> "Node | None":
        node: Node | None = self
        for part in filter(None, path.split(".")):
            node = node and node.children.get(part)
        return node


# What a graph's nodes remember of the modules that they came from: name -> (class name, children).
_Remembered = dict[str, tuple[str, "_Remembered"]]


class ModuleTree:
    """Nodes in depth-first order, a parent before its children."""

    def __init__(self, model: nn.Module) -> None:
        self.nodes: list[Node] = []
        self._open: set[int] = set()
        self._add(ROOT, model, None, None)
        self.classes = {type(node.module) for node in self.nodes}
        self.modules = list({id(node.module): node.module for node in self.nodes if node.module is not None}.values())

    def __len__(self) -> int:
        return len(self.nodes)

    @functools.cached_property
    def parents(self) -> list[int]:
        return parents_of(node.depth for node in self.nodes)

    def parameters(self) -> list[torch.Tensor]:
        """Those that the modules hold now, each once."""
        return _tensors(map(torch_private.parameter_slots, self.modules))

    def buffers(self) -> list[torch.Tensor]:
        return _tensors(map(torch_private.buffer_slots, self.modules))

    @functools.cached_property
    def is_sharded(self) -> bool:
        return is_running() and any(map(torch_private.is_fully_sharded, self.modules))

    @functools.cached_property
    def is_offloaded(self) -> bool:
        """accelerate keeps such weights on the meta device, and has a hook load them for each call."""
        hooks = [hook for module in self.modules if (hook := module.__dict__.get("_hf_hook")) is not None]
        return any(getattr(part, "offload", False) for hook in hooks for part in getattr(hook, "hooks", [hook]))

    @property
    def loads_weights_to_run(self) -> bool:
        return self.is_sharded or self.is_offloaded

    def has(self, *kinds: type) -> bool:
        """Whether any module is of one of these classes. It spares ordinary models a search for unusual ones."""
        return any(issubclass(kind, kinds) for kind in self.classes)

    def _add(
        self, name: str, outer: nn.Module | None, parent: Node | None, remembered: tuple[str, _Remembered] | None
    ) -> Node:
        module = None if outer is None else torch_private.uncompiled(outer)
        kind, inner = remembered or ("", {})
        if isinstance(module, fx.GraphModule):
            kind, inner = _remembered_by(module)
        node = Node(
            len(self.nodes), name, kind or _type_name(module), parent, parent.depth + 1 if parent else 0, module, outer
        )
        self.nodes.append(node)
        registered = [] if module is None else torch_private.children_of(module)
        if not registered and not inner:
            return node
        self._open.add(id(module))
        for key, child in (dict.fromkeys(inner) | dict(registered)).items():
            # A child that refers back to an ancestor is not a new place in the tree.
            if child is None or id(torch_private.uncompiled(child)) not in self._open:
                path = key if parent is None and key != ROOT else f"{name}.{key}"
                node.children[key] = self._add(path, child, node, inner.get(key))
        self._open.discard(id(module))
        return node


def _tensors(slots: Iterator[Any]) -> list[torch.Tensor]:
    found = {id(tensor): tensor for held in filter(None, slots) for _, tensor in held.items()}
    found.pop(id(None), None)
    return [t for t in found.values() if type(t) is nn.Parameter or not issubclass(type(t), torch_private.LAZY_TENSORS)]


def _type_name(module: nn.Module | None) -> str:
    if isinstance(module, torch.jit.ScriptModule):
        return str(getattr(module, "original_name", type(module).__name__))
    return "Module" if module is None else type(module).__name__


def scopes_of(node: fx.Node) -> list[tuple[str, str, str]]:
    """The module calls that were open when a graph node was traced: a key for the call, the path, the class."""
    stack = node.meta.get("nn_module_stack") or {}
    return [
        (key, path, kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__)
        for key, (path, kind) in stack.items()
        if all(part.replace("-", "_").replace("_", "a").isalnum() for part in path.split(".") if path)
    ]


def _remembered_by(module: fx.GraphModule) -> tuple[str, _Remembered]:
    own_type = ""
    top: _Remembered = {}
    for node in module.graph.nodes:
        for _, path, kind in scopes_of(node):
            if not path:
                own_type = kind
                continue
            *parents, last = path.split(".")
            level = top
            for part in parents:
                level = level.setdefault(part, ("", {}))[1]
            level[last] = (kind, level.get(last, ("", {}))[1])
    return own_type, top
