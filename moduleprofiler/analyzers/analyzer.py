"""What every analyzer is."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from ..capture.tree import ModuleTree
from ..capture.watching.listener import Listener
from ..capture.watching.position import Position
from ..document.text import listed
from ..records.measures import Uncounted
from ..records.notes import Note


class Measured(NamedTuple):
    # Columns of the module table, each with a value for every row of the tree.
    columns: Mapping[str, Sequence[Any]] = MappingProxyType({})
    notes: Sequence[Note] = ()
    uncounted: Sequence[Uncounted] = ()


class Analyzer(Listener):
    """Listens to one counting pass."""

    def __init__(self, tree: ModuleTree, position: Position) -> None:
        self._tree, self._position = tree, position

    def result(self) -> Measured:
        """Asked for when the run has ended, while its result is still alive."""
        raise NotImplementedError

    def _names(self, rows: Iterable[int]) -> tuple[str, ...]:
        return tuple(self._tree.nodes[row].name for row in rows)

    def _in_prose(self, rows: Iterable[int]) -> str:
        return listed([self._tree.nodes[row].name if row else "the model" for row in rows])
