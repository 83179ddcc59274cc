"""Which row is running."""

from collections import Counter

from torch import nn

from ..tree import Node


class CallStack:
    """The rows of the open module calls. Work outside any module belongs to the root, row 0."""

    def __init__(self) -> None:
        self.rows = [0]
        self._turns: Counter[int] = Counter()

    def resolve(self, places: list[Node]) -> int:
        """The row for a call to a module that is registered at these places.

        It is the place whose ancestor is running. Equally good places, as in `Sequential(a, a)`, take turns.
        """
        if len(places) == 1:
            return places[0].index
        running = {row: level for level, row in enumerate(self.rows)}

        def remoteness(place: Node) -> tuple[int, int, int]:
            bypassed = 0
            for ancestor in place.ancestors():
                if ancestor.index in running:
                    return -running[ancestor.index], bypassed, self._turns[place.index]
                bypassed += not isinstance(ancestor.module, nn.ModuleList | nn.ModuleDict)
            return 1, bypassed, 0

        row = min(places, key=remoteness).index
        self._turns[row] += 1
        return row
