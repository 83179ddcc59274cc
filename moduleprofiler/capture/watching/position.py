"""In which phase, and for which row, an operator runs."""

import bisect
from collections.abc import Collection
from typing import Any

import torch

from ...records.phases import BACKWARD, FORWARD, RECOMPUTE, Phase
from .. import torch_private
from ..tree import ModuleTree, Node
from .listener import Listener
from .stack import CallStack


def hooks_origin() -> str:
    """The Python module whose saved-tensor hooks are active, if any."""
    hook = torch_private.saved_tensor_hooks()
    return str(getattr(hook, "__module__", "unknown")) if hook else ""


class NodeOwners:
    """Autograd numbers its nodes as it makes them, so each stretch of a forward pass owns a range of numbers.

    Unlike backward hooks, this is not upset by in-place operations.
    """

    def __init__(self) -> None:
        self._starts = [-1]
        self._rows = [0]

    def from_number(self, number: int, row: int) -> None:
        self._starts.append(max(number, self._starts[-1]))
        self._rows.append(row)

    def row_of(self, node: Any) -> int:
        return self._rows[bisect.bisect_right(self._starts, torch_private.sequence_number_of(node)) - 1]


class Position(Listener):
    """Where a run without a backward pass is."""

    def __init__(self, chosen: Collection[int] | None = None) -> None:
        self.stack = CallStack()
        # If given, work outside these rows is ignored.
        self.chosen = chosen

    def locate(self) -> tuple[Phase, int] | None:
        return FORWARD, self.stack.rows[-1]


class StepPosition(Position):
    """Follows a training step too: each autograd node belongs to the module whose forward made it."""

    def __init__(self, tree: ModuleTree, chosen: Collection[int] | None = None) -> None:
        super().__init__(chosen)
        self._announced: Phase = FORWARD
        self._owners = NodeOwners()
        # The module that called `checkpoint` for a node, which owns the recomputed work outside any child.
        self._callers = NodeOwners()
        self._frames: list[tuple[object, int | None]] = []
        self._recomputing = 0
        self._parameter_rows = {
            id(parameter): node.index
            for node in reversed(tree.nodes)
            if node.module is not None
            for _, parameter in torch_private.parameter_slots(node.module).items()
        }

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._recomputing += torch_private.current_autograd_node() is not None
        hooks = torch_private.saved_tensor_hooks()
        outer_hooks, caller = self._frames[-1] if self._frames else (hooks, None)
        self._frames.append((hooks, caller if hooks is outer_hooks else self.stack.rows[-2]))
        self._hand_over(node.index)

    def module_exited(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> None:
        running = torch_private.current_autograd_node()
        self._recomputing -= running is not None
        self._frames.pop()
        self._hand_over(self.stack.rows[-2] if running is None or self._frames else self._callers.row_of(running))

    def _hand_over(self, row: int) -> None:
        number = torch_private.next_sequence_number()
        caller = self._frames[-1][1] if self._frames else None
        self._owners.from_number(number, row)
        self._callers.from_number(number, row if caller is None else caller)

    def phase_started(self, phase: Phase, roots: list[torch.Tensor], optimizer: object) -> None:
        self._announced = phase
        if phase == FORWARD and not self._frames:
            self._hand_over(0)

    def locate(self) -> tuple[Phase, int] | None:
        place = self._place()
        return place if self.chosen is None or place[1] in self.chosen else None

    def _place(self) -> tuple[Phase, int]:
        node, row = torch_private.current_autograd_node(), self.stack.rows[-1]
        if node is None:
            return (FORWARD if self._frames else self._announced), row
        if self._frames and not self._recomputing:
            return FORWARD, row  # A module takes a gradient as part of its forward pass.
        if self._recomputing:
            return RECOMPUTE, row
        if hasattr(node, "variable"):
            return BACKWARD, self._parameter_rows.get(id(node.variable), 0)
        if not torch.is_grad_enabled():
            return BACKWARD, self._owners.row_of(node)
        # Gradients are on inside a backward pass for a checkpoint, and for create_graph=True, which keeps the graph.
        is_checkpoint = not torch_private.graph_is_kept() or "checkpoint" in f"{node.name()} {hooks_origin()}".lower()
        row = (self._callers if is_checkpoint else self._owners).row_of(node)
        # The operator's own node, if it has one, is already numbered. What follows the pass is the root's again.
        number = torch_private.next_sequence_number()
        self._owners.from_number(number - 1, row)
        self._owners.from_number(number, row if is_checkpoint else 0)
        return (RECOMPUTE if is_checkpoint else BACKWARD), row
