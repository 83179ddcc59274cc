"""Calls, and the tensors that go in and out."""

import inspect
import math
from typing import Any

from ..capture import torch_private
from ..capture.arguments import forward_signature
from ..capture.tensors import distinct_bytes, dtype_name, shape_of, tensors_in
from ..capture.tree import ModuleTree, Node
from ..capture.watching.tracker import FAILED, ModuleListener
from ..records.data import Record
from ..records.shapes import CallShapes, Shape


def _argument_names(node: Node, count: int) -> list[str]:
    signature = None if node.module is None else forward_signature(node.module)
    parameters = signature.parameters.values() if signature else ()
    names = [p.name for p in parameters if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    return [*names[:count], *(f"argument {position + 1}" for position in range(len(names), count))]


def _describe_inputs(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Record]:
    """Shapes, dtypes and numeric options. Text is left out, as it may be private."""
    described = []
    for name, value in (*zip(_argument_names(node, len(args)), args, strict=True), *kwargs.items()):
        tensors = [{"shape": list(shape_of(t)), "dtype": dtype_name(t.dtype)} for t in tensors_in(value)]
        is_number = type(value) in (bool, int) or (type(value) is float and math.isfinite(value))
        if tensors or is_number:
            described.append({"name": name, "tensors": tensors, "value": value if is_number else None})
    return described


class ShapeAnalyzer(ModuleListener):
    def __init__(self, tree: ModuleTree) -> None:
        self.calls = [0] * len(tree)
        # Of the first call that the run makes.
        self.inputs: list[Record] | None = None
        self.input_bytes = 0
        self._output_bytes = [0] * len(tree)
        self._incoming: dict[tuple[int, CallShapes], None] = {}
        self._outgoing: dict[tuple[int, CallShapes], None] = {}
        self._interned: dict[Shape, Shape] = {}

    def _shapes(self, tensors: list[Any]) -> CallShapes:
        if len(tensors) == 1:
            return (shape_of(tensors[0]),)
        # A key-value cache repeats one shape thousands of times.
        return tuple([self._interned.setdefault(shape, shape) for shape in map(shape_of, tensors)])

    def _by_row(self, calls: dict[tuple[int, CallShapes], None]) -> list[tuple[CallShapes, ...]]:
        rows: list[list[CallShapes]] = [[] for _ in self.calls]
        for row, shapes in calls:
            rows[row].append(shapes)
        return list(map(tuple, rows))

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if torch_private.current_autograd_node() is not None:
            return  # A checkpoint is recomputing.
        tensors = tensors_in((args, kwargs) if kwargs else args[0] if len(args) == 1 else args)
        self.calls[node.index] += 1
        self._incoming[node.index, self._shapes(tensors)] = None
        if self.inputs is None:
            self.inputs, self.input_bytes = _describe_inputs(node, args, kwargs), distinct_bytes(tensors)

    def module_exited(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> None:
        if output is not FAILED and torch_private.current_autograd_node() is None:
            tensors = tensors_in(output)
            self._outgoing[node.index, self._shapes(tensors)] = None
            self._output_bytes[node.index] += distinct_bytes(tensors)

    def columns(self) -> dict[str, list[Any]]:
        return {
            "calls": self.calls,
            "input_shapes": self._by_row(self._incoming),
            "output_shapes": self._by_row(self._outgoing),
            "output_bytes": [
                size if calls else None for size, calls in zip(self._output_bytes, self.calls, strict=True)
            ],
        }
