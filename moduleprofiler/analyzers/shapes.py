"""Calls, and the tensors that go in and out."""

import inspect
import math
from operator import attrgetter
from typing import Any

from torch import Tensor

from ..capture import torch_private
from ..capture.arguments import forward_signature
from ..capture.objects import first_in, tensors_in
from ..capture.tensors import Shares, distinct_bytes, dtype_name, shape_of
from ..capture.tree import ModuleTree, Node
from ..capture.watching.listener import FAILED
from ..capture.watching.position import Position
from ..records.data import Input, InputTensor
from ..records.notes import Note
from ..records.shapes import CallShapes, Shape
from .analyzer import Analyzer, Measured

# An argument may grow with every call. Past this many shapes in a row, long lists are cut.
_MOST_SHAPES, _SHORT_LIST = 10_000, 4
_SIZE, _ONLY_PLAIN = attrgetter("shape"), frozenset({Tensor})


def _argument_names(node: Node, count: int) -> list[str]:
    signature = None if node.module is None else forward_signature(node.module)
    parameters = signature.parameters.values() if signature else ()
    names = [p.name for p in parameters if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    return [*names[:count], *(f"argument {position + 1}" for position in range(len(names), count))]


def _describe_inputs(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Input]:
    """Shapes, dtypes and numeric options. Text is left out, as it may be private."""
    described: list[Input] = []
    for name, value in (*zip(_argument_names(node, len(args)), args, strict=True), *kwargs.items()):
        tensors: list[InputTensor] = [
            {"shape": list(shape_of(t)), "dtype": dtype_name(t.dtype)} for t in tensors_in(value)
        ]
        is_number = type(value) in (bool, int) or (type(value) is float and math.isfinite(value))
        if tensors or is_number:
            described.append({"name": name, "tensors": tensors, "value": value if is_number else None})
    return described


class _Interned(dict[Any, Shape]):
    """One tuple for each shape, since a key-value cache repeats one thousands of times."""

    def __missing__(self, size: Any) -> Shape:
        shape = self[size] = tuple(size)
        return shape


class ShapeAnalyzer(Analyzer):
    def __init__(self, tree: ModuleTree, position: Position, shares: Shares) -> None:
        super().__init__(tree, position)
        self._shares = shares
        self.calls = [0] * len(tree)
        # Of the first call that the run makes.
        self.inputs: list[Input] | None = None
        self._listed = [0] * len(tree)
        self._cut: dict[int, None] = {}
        self._output_bytes = [0] * len(tree)
        self._incoming: dict[tuple[int, CallShapes], None] = {}
        self._outgoing: dict[tuple[int, CallShapes], None] = {}
        self._interned = _Interned().__getitem__

    def _shapes(self, tensors: list[Any]) -> CallShapes:
        if _ONLY_PLAIN.issuperset(map(type, tensors)):
            try:
                return tuple(map(self._interned, map(_SIZE, tensors)))
            except RuntimeError:  # A nested tensor has no size.
                pass
        return tuple(map(self._interned, map(shape_of, tensors)))

    def _by_row(self, calls: dict[tuple[int, CallShapes], None]) -> list[tuple[CallShapes, ...]]:
        rows: list[list[CallShapes]] = [[] for _ in self.calls]
        for row, shapes in calls:
            rows[row].append(shapes)
        return list(map(tuple, rows))

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if torch_private.current_autograd_node() is not None:
            return  # A checkpoint is recomputing.
        row = node.index
        self.calls[row] += 1
        if self.inputs is None:
            self.inputs = _describe_inputs(node, args, kwargs)
        if len(args) == 1 and type(args[0]) is Tensor and not kwargs:
            try:
                self._incoming[row, (self._interned(args[0].shape),)] = None
                return
            except RuntimeError:  # A nested tensor has no size.
                pass
        arguments = (*args, *kwargs.values())
        if self._listed[row] < _MOST_SHAPES:
            tensors = tensors_in(arguments)
        elif len(tensors := first_in(arguments, _SHORT_LIST + 1)) > _SHORT_LIST:
            tensors, self._cut[row] = tensors[:_SHORT_LIST], None
        if (key := (row, self._shapes(tensors))) not in self._incoming:
            self._incoming[key] = None
            self._listed[row] += len(tensors)

    def module_exited(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        if output is FAILED or torch_private.current_autograd_node() is not None:
            return
        # The usual output has a quick way.
        if type(output) is Tensor and not self._shares and not torch_private.in_function_transform():
            try:
                shape, size, whole = output.shape, output.nbytes, output.untyped_storage().nbytes()
            except RuntimeError:  # It is nested or sparse.
                pass
            else:
                self._outgoing[node.index, (self._interned(shape),)] = None
                self._output_bytes[node.index] += size if size < whole else whole
                return
        tensors = tensors_in(output)
        self._outgoing[node.index, self._shapes(tensors)] = None
        self._output_bytes[node.index] += distinct_bytes(tensors, self._shares)

    def result(self) -> Measured:
        columns: dict[str, list[Any]] = {
            "calls": self.calls,
            "input_shapes": self._by_row(self._incoming),
            "output_shapes": self._by_row(self._outgoing),
            "output_bytes": [
                size if calls else None for size, calls in zip(self._output_bytes, self.calls, strict=True)
            ],
        }
        text = f"Later calls of {self._in_prose(self._cut)} list the shapes of only their first {_SHORT_LIST} inputs."
        return Measured(columns, [Note("shapes-cut", "info", "counts", text, self._names(self._cut))] * bool(self._cut))
