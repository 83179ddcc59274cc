"""Notices counts that depend on chance or on the data, and so hold for this run only."""

import random

import numpy as np
import torch

from ...capture.tree import ModuleTree
from ...capture.watching.operators import Operator
from ...capture.watching.position import Position
from ...costs.call import Call
from ...records.notes import Note
from ...records.phases import FORWARD
from ..analyzer import Analyzer, Measured

# A decision rests on a few numbers. Chance is not followed through anything larger, such as dropout's mask.
_FEW = 64
_SELECTIONS = frozenset(
    {"aten::nonzero", "aten::masked_select", "aten::_unique2", "aten::unique_dim", "torchvision::nms"}
)
_CONTRACTIONS = ("mm", "convolution", "attention", "rnn", "linear")


def _host_generators() -> object:
    state = np.random.get_state(legacy=False)["state"]
    return random.getstate(), [value.tobytes() if isinstance(value, np.ndarray) else value for value in state.values()]


def _selects(operator: Operator, call: Call) -> bool:
    if operator.name == "aten::index":
        return any(index.dtype is torch.bool for index in call.inputs[1:])
    return operator.name in _SELECTIONS


class VariationAnalyzer(Analyzer):
    def __init__(self, tree: ModuleTree, position: Position) -> None:
        super().__init__(tree, position)
        self._generators = _host_generators()
        self._by_chance: set[int] = set()
        self._deciders: dict[int, None] = {}
        # By storage: the row whose selection gave it, or a tensor that it derives from, a size.
        self._selected: dict[int, int] = {}
        self._selectors: dict[int, None] = {}
        self._following: list[object] = []

    def gate(self, event: str, operator: Operator | None = None) -> object:
        starts = operator is None or operator.is_random or operator.needs_values or operator.name in _SELECTIONS
        return starts or self._following

    def operator_ran(self, operator: Operator, call: Call) -> None:
        if operator.is_random or self._by_chance:
            self._follow_chance(operator, call)
        if self._selected or operator.needs_values or operator.name in _SELECTIONS:
            self._follow_selection(operator, call)
        self._following[:] = filter(None, (self._by_chance, self._selected))

    def _row(self) -> int | None:
        place = self._position.locate()
        return place[1] if place is not None and place[0] == FORWARD else None

    def _follow_chance(self, operator: Operator, call: Call) -> None:
        is_touched = not self._by_chance.isdisjoint(call.input_storages)
        if is_touched and operator.needs_values and operator.name != "aten::index" and (row := self._row()) is not None:
            self._deciders[row] = None
        # Noise that is mixed into the data decides nothing.
        others = (
            t for t, storage in zip(call.inputs, call.input_storages, strict=True) if storage not in self._by_chance
        )
        if is_touched and call.outputs and call.out.is_floating_point():
            is_touched = not any(tensor.is_floating_point() and tensor.dim() > 1 for tensor in others)
        # Attention and dropout are marked as random even when they are switched off.
        is_draw = operator.is_random and not operator.positions.keys() & {"dropout_p", "dropout", "train"}
        for tensor, storage in zip(call.outputs, call.output_storages, strict=True):
            if (is_draw or is_touched) and not tensor.is_nested and tensor.numel() <= _FEW:
                self._by_chance.add(storage)
            else:
                self._by_chance.discard(storage)

    def _follow_selection(self, operator: Operator, call: Call) -> None:
        selected = self._selected
        row = next((selected[storage] for storage in call.input_storages if storage in selected), None)
        if row is None and _selects(operator, call):
            row = self._row()
        elif row is not None and operator.name.endswith(_CONTRACTIONS):
            self._selectors[row] = None
        # Writing selected values into a tensor leaves its size as it was.
        keeps_size = bool(operator.written) or any(word in operator.name for word in ("scatter", "_put", "index_add"))
        for storage in call.output_storages:
            if row is not None and not keeps_size:
                selected[storage] = row
            elif storage not in call.input_storages:
                selected.pop(storage, None)

    def result(self) -> Measured:
        notes = []
        if self._deciders:
            text = (
                f"Random numbers decide what runs in {self._in_prose(self._deciders)}, as with layer drop or sampling, "
                "so the counts are for one draw."
            )
            notes.append(Note("random-counts", "warning", "counts", text, self._names(self._deciders)))
        elif _host_generators() != self._generators:
            text = (
                "The run drew random numbers from Python or NumPy. If they decide what runs, counts are for one draw."
            )
            notes.append(Note("random-counts", "info", "counts", text))
        if self._selectors:
            text = (
                f"The data decides sizes in {self._in_prose(self._selectors)}, as with proposals or routing, "
                "so the counts hold for this input and these weights."
            )
            notes.append(Note("data-dependent-counts", "warning", "counts", text, self._names(self._selectors)))
        return Measured(notes=notes)
