"""Walks autograd's graph."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn


def nodes_behind(roots: Iterable[Tensor]) -> Iterator[Any]:
    """Each node that a backward pass from these tensors would run. A leaf's node has the leaf as its `variable`."""
    pending: list[Any] = list({root.grad_fn: None for root in roots if root.grad_fn is not None})
    reached = set(pending)
    while pending:
        node = pending.pop()
        yield node
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in reached:
                reached.add(earlier)
                pending.append(earlier)


def parameters_behind(roots: list[Tensor]) -> list[Tensor]:
    """Those that a backward pass from these tensors reaches."""
    leaves = (getattr(node, "variable", None) for node in nodes_behind(roots))
    return [leaf for leaf in leaves if isinstance(leaf, nn.Parameter)]
