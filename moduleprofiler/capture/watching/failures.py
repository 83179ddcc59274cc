"""Adds to the model's own exception where it happened."""

import sys
from typing import NamedTuple

from ...records.shapes import format_shapes
from ..objects import tensors_in
from ..tensors import shape_of
from ..tree import Node


def add_note(error: BaseException, note: str) -> None:
    if sys.version_info >= (3, 11):
        error.add_note(note)
        return
    # Python 3.10 does not print notes, so the message carries it too.
    error.__dict__.setdefault("__notes__", []).append(note)
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}\n{note}",)


class Failure(NamedTuple):
    """Where an exception came from. It holds neither that nor any tensor, since a checkpoint ends each recomputation
    with one, whose frames would stay in memory.
    """

    identity: tuple[int, type]
    place: str

    @classmethod
    def of(cls, error: BaseException, node: Node, arguments: object) -> "Failure":
        shapes = format_shapes(tuple(map(shape_of, tensors_in(arguments))), most=6)
        inputs = f"with input shapes {shapes}" if shapes else "with no tensor input"
        return cls((id(error), type(error)), f"module {node.name!r} ({node.type}), {inputs}")

    def is_of(self, error: BaseException | None) -> bool:
        return self.identity == (id(error), type(error))


def failing_module(error: BaseException, failure: Failure | None) -> str | None:
    """The innermost module that the exception came through, with its input shapes."""
    is_known = failure is not None and any(map(failure.is_of, (error, error.__cause__, error.__context__)))
    return failure.place if failure and is_known else None
