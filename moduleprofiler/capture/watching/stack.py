"""Which row is running."""

import itertools
from collections.abc import Iterator

from torch import nn

from ..tree import Node


def _turns_by_ancestor(places: list[Node]) -> dict[int, Iterator[int]]:
    """For each row above these places, the nearest of them, in turn."""
    nearest: dict[int, tuple[int, list[int]]] = {}
    for place in places:
        bypassed = 0
        for ancestor in place.ancestors():
            least, rows = nearest.get(ancestor.index, (bypassed + 1, []))
            if bypassed < least:
                nearest[ancestor.index] = (bypassed, [place.index])
            elif bypassed == least:
                rows.append(place.index)
            bypassed += not isinstance(ancestor.module, nn.ModuleList | nn.ModuleDict)
    return {row: itertools.cycle(rows) for row, (_, rows) in nearest.items()}


class CallStack:
    """The rows of the open module calls. Work outside any module belongs to the root, row 0."""

    def __init__(self) -> None:
        self.rows = [0]
        self._turns: dict[int, dict[int, Iterator[int]]] = {}

    def resolve(self, places: list[Node]) -> int:
        """The row for a call to a module that is registered at these places.

        It is the place whose ancestor is running. Equally good places, as in `Sequential(a, a)`, take turns.
        """
        first = places[0].index
        if len(places) == 1:
            return first
        if first not in self._turns:
            self._turns[first] = _turns_by_ancestor(places)
        turns = self._turns[first]
        return next((next(turns[row]) for row in reversed(self.rows) if row in turns), first)
