"""A model as a sequence of units: blocks, and the layers that stand between them."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ...records.shapes import Shape
from .blocks import block_lines, with_branches
from .layers import Kind, Layer, Layers, elements, first_shape

_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")


@dataclass(frozen=True)
class Unit:
    module: int
    lines: tuple[str, ...]
    order: float
    output: Shape
    # The output's axes besides batch and channels.
    size: Shape
    # None for a block.
    layer: Layer | None = None
    repeats: int = 1


def _size(output: Shape, layers: Sequence[Layer]) -> Shape:
    if any(layer.is_channels_first and layer.output[2:] == output[2:] for layer in layers) and len(output) > 2:
        return output[2:]
    lengths = [layer.heads.queries for layer in layers if layer.heads and layer.heads.queries in output[:2]]
    if len(output) > 3 and any(layer.heads and layer.heads.queries == elements(output[2:]) for layer in layers):
        return output[2:] if output[1] == layers[0].features[0] or output[1] != output[2] else output[1:-1]
    # Some transformers put the sequence before the batch.
    return (lengths[0],) if lengths and len(output) == 3 else output[1:-1]


class _Structure:
    """Tells blocks from the containers that hold them."""

    def __init__(self, found: Layers) -> None:
        self.found, self.outline = found, found.outline
        modules, everything = self.outline.modules, range(len(self.outline.modules))
        self._weighted = [sum(layer.kind is not Kind.POOL for layer in found.own[index]) for index in everything]
        self._attentions = [sum(layer.kind is Kind.ATTENTION for layer in found.own[index]) for index in everything]
        for index in reversed(everything[1:]):
            self._weighted[self.outline.parents[index]] += self._weighted[index]
            self._attentions[self.outline.parents[index]] += self._attentions[index]
        self._listed = {member for index in everything for member in self._list_in(index)}
        compound = (index for index in everything if self._is_compound(index))
        self._uses = Counter(modules[index]["type"] for index in compound)
        self._listed_types = {modules[index]["type"] for index in self._listed} - set(_CONTAINERS)

    def _is_compound(self, index: int) -> bool:
        return self._weighted[index] > 1 and bool(self.outline.children[index])

    def _list_in(self, index: int) -> Iterator[int]:
        """Numbered children of one type. Plain containers must also follow each other, or they may be branches."""
        outline, groups = self.outline, dict[tuple[str, str], list[int]]()
        for child in filter(self._is_compound, outline.children[index]):
            if outline.keys[child][-1:].isdigit():
                groups.setdefault((outline.modules[child]["type"], re.sub(r"\d", "", outline.keys[child])), []).append(
                    child
                )
        for (kind, _), members in groups.items():
            rows = [outline.modules[member] for member in members]
            follow = all(first_shape(a["output_shapes"]) == first_shape(b["input_shapes"]) for a, b in pairwise(rows))
            if len(members) > 1 and (kind not in _CONTAINERS or follow):
                yield from members

    def _holds_blocks(self, index: int) -> bool:
        inner = self.outline.descendants([index])[1:]
        members = [m for m in inner if m in self._listed or self.outline.modules[m]["type"] in self._listed_types]
        # A list of MLPs beside attention is a transformer block's experts.
        return any(self._attentions[m] or not self._attentions[index] for m in members if self._is_compound(m))

    def _is_lone_transformer_block(self, index: int) -> bool:
        """It has attention and an MLP, which are not together in any one child."""

        def has_both(module: int) -> bool:
            layers = self.found.under(module)
            linears = [layer.features for layer in layers if layer.kind is Kind.LINEAR]
            return bool(self._attentions[module]) and any(
                a > b and ((b, a) in linears or (b, 2 * a) in linears) for a, b in linears
            )

        has_ends = any(layer.kind is Kind.EMBEDDING for layer in self.found.own[index])
        return not has_ends and has_both(index) and not any(map(has_both, self.outline.children[index]))

    def _forks(self, index: int) -> bool:
        layers = self.found.under(index)
        return list(with_branches(layers)) != layers

    def is_block(self, index: int) -> bool:
        row = self.outline.modules[index]
        if any(layer.kind is Kind.ATTENTION for layer in self.found.own[index]):
            return True
        if not self._is_compound(index) or self._holds_blocks(index):
            return False
        if not row["calls"]:  # a list that only pairs a block's halves, such as attention and an MLP
            return index in self._listed and any(self.outline.modules[c]["calls"] for c in self.outline.children[index])
        is_repeated = row["type"] not in _CONTAINERS and (self._uses[row["type"]] > 1 or row["calls"] > self.runs)
        has_only_embeddings = all(layer.kind is Kind.EMBEDDING for layer in self.found.under(index))
        if index and (index in self._listed or is_repeated) and not has_only_embeddings:
            return True
        if index and row["type"] not in _CONTAINERS and not self._attentions[index] and self._forks(index):
            return not any(self.outline.modules[m]["calls"] and self._forks(m) for m in self.outline.children[index])
        return bool(self._attentions[index]) and self._is_lone_transformer_block(index)

    @property
    def runs(self) -> int:
        return int(self.outline.modules[0]["calls"] or 1)


def _merging(layer: Layer, found: Layers) -> Layer:
    """A linear layer that takes several neighbouring places of its parent's input as one."""
    parent = found.outline.parents[layer.module]
    whole = first_shape(found.outline.modules[parent]["input_shapes"]) if parent > 0 else ()
    if layer.kind is not Kind.LINEAR or len(layer.input) < 3 or len(whole) != len(layer.input) or not whole[-1]:
        return layer
    side = math.isqrt(layer.features[0] // whole[-1])
    is_merge = (
        side > 1 and side**2 * whole[-1] == layer.features[0] and elements(layer.input[:-1]) < elements(whole[:-1])
    )
    return replace(layer, text=f"merge {side}×{side}, {layer.features[1]}", merges=side) if is_merge else layer


def _block(index: int, structure: _Structure) -> Unit:
    found, row = structure.found, structure.outline.modules[index]
    layers = found.under(index)
    takes = first_shape(row["input_shapes"]) if row["calls"] else layers[0].input
    gives = first_shape(row["output_shapes"]) if row["calls"] else layers[-1].output
    # A block that runs again and again on one shape shares its weights between layers.
    repeats = max(row["calls"] // structure.runs, 1) if takes == gives and len(row["input_shapes"]) == 1 else 1
    lines = block_lines(index, found, takes, gives)
    return Unit(index, lines, layers[0].order, gives, _size(gives, layers), repeats=repeats)


def _on_maps(units: Sequence[Unit]) -> Iterator[Unit]:
    """A sequence with a token for each place of the map before it is still that map."""
    size: Shape = ()
    for unit in units:
        if unit.layer is not None and unit.layer.merges > 1:
            size = tuple(-(-(side or 1) // unit.layer.merges) for side in size)
        if not unit.size:  # One vector, such as a condition, passes beside the map.
            yield unit
            continue
        if not (len(unit.size) == 1 < len(size) and elements(unit.size) == elements(size) > 1):
            size = unit.size
        yield replace(unit, size=size)


def units_of(found: Layers) -> list[Unit]:
    """In the order in which they ran."""
    structure, units, pending = _Structure(found), [], [0]
    while pending:
        index = pending.pop()
        if structure.is_block(index):
            units.append(_block(index, structure))
            continue
        for layer in (_merging(layer, found) for layer in found.own[index]):
            units.append(
                Unit(index, (layer.full_text,), layer.order, layer.output, _size(layer.output, [layer]), layer)
            )
        pending += found.outline.children[index]
    units.sort(key=lambda unit: (unit.order, unit.module))
    return list(_on_maps(units))
