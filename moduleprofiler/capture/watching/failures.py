"""Adds to the model's own exception where it happened."""

import sys

from ...records.shapes import format_shapes
from ..objects import tensors_in
from ..tensors import shape_of
from .tracker import ModuleTracker


def add_note(error: BaseException, note: str) -> None:
    if sys.version_info >= (3, 11):
        error.add_note(note)
        return
    # Python 3.10 does not print notes, so the message carries it too.
    error.__dict__.setdefault("__notes__", []).append(note)
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}\n{note}",)


def failing_module(error: BaseException, tracker: ModuleTracker) -> str | None:
    """The innermost module that the exception came through, with its input shapes."""
    if tracker.failure is None:
        return None
    raised, node, arguments = tracker.failure
    if raised not in (error, error.__cause__, error.__context__):
        return None
    shapes = format_shapes(tuple(map(shape_of, tensors_in(arguments))), most=6)
    return f"module {node.name!r} ({node.type}), " + (
        f"with input shapes {shapes}" if shapes else "with no tensor input"
    )
