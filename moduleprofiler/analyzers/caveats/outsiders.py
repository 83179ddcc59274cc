"""Notices modules that run without being part of the model."""

from collections import Counter

from torch import nn

from ...capture.tree import ModuleTree
from ...capture.watching.position import Position
from ...document.numbers import Quantity, format_amount
from ...document.text import listed
from ...records.notes import Note
from ..analyzer import Analyzer, Measured


class OutsiderAnalyzer(Analyzer):
    def __init__(self, tree: ModuleTree, position: Position) -> None:
        super().__init__(tree, position)
        self._known: set[int] | None = None
        self._callers: dict[int, None] = {}
        self._elements: Counter[str] = Counter()

    def outsider_called(self, module: nn.Module) -> None:
        if not (parameters := [*module.parameters()]):
            return
        if self._known is None:
            self._known = set(map(id, self._tree.parameters()))
        new = [p for p in parameters if id(p) not in self._known and not nn.parameter.is_lazy(p)]
        # A loss or an activation has no weights to miss, and a wrapper such as DDP has only the model's.
        if new and (place := self._position.locate()) is not None:
            self._known.update(map(id, new))
            self._elements[type(module).__name__] += sum(parameter.numel() for parameter in new)
            self._callers[place[1]] = None

    def result(self) -> Measured:
        if not self._elements:
            return Measured()
        amount = format_amount(Quantity.COUNT, self._elements.total())
        text = (
            f"Modules that are not registered in the model ran ({listed([*self._elements])}). "
            f"Their work counts under {self._in_prose(self._callers)}, and their {amount} parameters are left out."
        )
        return Measured(notes=[Note("outside-modules", "warning", "counts", text, self._names(self._callers))])
