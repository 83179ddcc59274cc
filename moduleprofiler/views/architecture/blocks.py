"""The lines inside a block's brackets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from ...records.shapes import Shape
from .layers import Heads, Kind, Layer, Layers, elements

GATE, BRANCH = "SE", "+ "


def _is_shortcut(layer: Layer, layers: Sequence[Layer], takes: Shape, gives: Shape) -> bool:
    """A 1×1 projection that gives the block's output straight from its input, beside a longer path that does too."""

    def is_downstream(convolution: Layer) -> bool:
        return convolution.follows is not None and convolution.follows >= layers[0].order

    others = [other for other in layers if other is not layer and other.kind is Kind.CONVOLUTION]
    if not (layer.is_pointwise and takes != gives and layer.output == gives and layer.input[:2] == takes[:2]):
        return False
    if is_downstream(layer):
        return False
    rivals = [other for other in others if other.output == gives]
    # Of two that fit, as in a block that keeps its input's width until its last layer, the later is the shortcut.
    return len(others) > 1 and any(
        is_downstream(r) or r.input[:2] != takes[:2] or r.text != layer.text or r.order < layer.order for r in rivals
    )


def _is_gate(layer: Layer, takes: Shape, gives: Shape) -> bool:
    """It works on one pooled vector, in a block whose input and output are maps: squeeze-and-excitation."""
    is_vector = len(layer.output) == 2 or elements(layer.output[2:]) == 1
    return is_vector and min(len(takes), len(gives)) > 2 and elements(takes[2:]) > 1 and elements(gives[2:]) > 1


def _text(layer: Layer, in_map: bool) -> str:
    """Papers write a linear layer over a map's channels as a 1×1 convolution."""
    if layer.kind is Kind.LINEAR and in_map and len(layer.input) > 3:
        return f"{'×'.join('1' * (len(layer.input) - 2))}, {layer.features[1]}"
    return layer.text


def with_branches(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Marks each layer that takes what an earlier one took: by its source, or else since only those shapes fit."""
    taken: set[Shape] = set()
    sources: set[int] = set()
    last: Layer | None = None
    for layer in layers:
        is_map = layer.is_channels_first and elements(layer.input[2:]) > 1
        is_branch = is_map and last is not None and layer.input[:2] != last.output[:2] and layer.input in taken
        is_branch = is_branch or (is_map and layer.source in sources)
        yield replace(layer, text=f"{BRANCH}{layer.text}") if is_branch else layer
        if is_map and elements(layer.output[2:]) > 1:
            taken.add(layer.input)
            sources.update([] if layer.source is None else [layer.source])
            last = layer


def _plain_lines(layers: Sequence[Layer], takes: Shape, gives: Shape) -> Iterator[str]:
    in_map = any(layer.kind is Kind.CONVOLUTION for layer in layers)
    branched = list(with_branches(layers))
    if sum(marked != layer for marked, layer in zip(branched, layers, strict=True)) > 1:
        # Of three branches or more, none is a shortcut, and their strides and dilations tell them apart.
        yield from (layer.full_text for layer in branched)
        return
    has_shortcut = any(_is_shortcut(layer, layers, takes, gives) for layer in layers)
    kept = [
        layer
        for layer in layers
        if not _is_shortcut(layer, layers, takes, gives)
        and not (has_shortcut and layer.kind is Kind.POOL and not _is_gate(layer, takes, gives))
    ]
    for is_gate, run in groupby(with_branches(kept), lambda layer: in_map and _is_gate(layer, takes, gives)):
        members = list(run)
        if is_gate and len(members) > 1:
            yield GATE
        # A linear layer on a vector that was not pooled from the map brings in a condition, such as the time step.
        elif not (is_gate and members[0].kind is Kind.LINEAR):
            yield from (_text(layer, in_map) for layer in members)


def _mlp_size(linears: Sequence[Layer]) -> tuple[str, list[Layer]] | None:
    """The text of the first MLP among these layers, and the layers that it consists of."""
    for down in linears:
        hidden, width = down.features
        ups = [up for up in linears if up is not down and up.features in ((width, hidden), (width, 2 * hidden))]
        if ups and (hidden > width or (len(linears) <= 3 and down is linears[-1])):
            downs = [other for other in linears if other.features == down.features and other not in ups] or [down]
            is_gated = len(ups) > len(downs) or ups[0].features[1] > hidden
            return f"{'gated ' * is_gated}MLP {hidden}", [*ups, *downs]
    return None


def _window_text(heads: Heads, takes: Shape, whole: Shape) -> list[str]:
    """Attention within windows has a square number of queries, and not as many as the map has places."""
    side = math.isqrt(heads.queries)
    is_map = len(takes) > 3 or (len(takes) == 3 and heads.queries not in takes[:2])
    is_whole_map = len(whole) > 3 and whole[1] == heads.count * heads.size and elements(whole[2:]) == heads.queries
    return [f"window {side}×{side}"] if is_map and not is_whole_map and side > 1 and side**2 == heads.queries else []


def _attention_lines(layer: Layer, inner: Sequence[Layer], takes: Shape, *, is_first: bool) -> list[str]:
    assert layer.heads is not None
    heads, linears = layer.heads, [other for other in inner if other.kind is Kind.LINEAR]
    # The input's channels, first or last. A small network for the position bias may be among the linear layers.
    fitting = {heads.count * heads.size, *(linear.features[0] for linear in linears)}
    widths = [size for size in (*layer.input[-1:], *layer.input[1:2]) if size in fitting]
    width = widths[0] if widths else linears[-1].features[1] if linears else heads.count * heads.size
    shared = heads.shared_count
    sizes = sorted(linear.features[1] for linear in linears[:3])
    # Keys and values that were repeated for each head show only in the sizes of their projections.
    if len(sizes) == 3 and sizes[0] == sizes[1] < sizes[2] == heads.count * heads.size and not sizes[0] % heads.size:
        shared = sizes[0] // heads.size
    count = f"{heads.count} head{'s' * (heads.count != 1)}" + f" ({shared} KV)" * (shared != heads.count)
    if not is_first and heads.queries != heads.keys:
        return [f"cross-attention, {count}"]
    return [*_window_text(heads, takes, layer.input), f"width {width}, {count}"]


def _scope(layer: Layer, block: int, found: Layers) -> int:
    """The module that holds an attention's projections: the nearest with weights."""
    outline, index = found.outline, layer.module
    while index != block and not outline.modules[index]["total_params"]:
        index = outline.parents[index]
    return index


def _transformer_lines(layers: Sequence[Layer], block: int, found: Layers, takes: Shape, gives: Shape) -> Iterator[str]:
    """Each attention and each MLP is one line, in place of its linear layers."""
    outline = found.outline
    attentions = [layer for layer in layers if layer.kind is Kind.ATTENTION]
    lines: list[tuple[float, list[str]]] = []
    rest = [layer for layer in layers if layer.kind is not Kind.ATTENTION]
    for attention in attentions:
        scope = set(outline.descendants([_scope(attention, block, found)]))
        inner = [layer for layer in rest if layer.module in scope]
        # Where one module does all, the wide layers in it are the MLP.
        mlp = _mlp_size([layer for layer in inner if layer.kind is Kind.LINEAR]) if block in scope else None
        inner = [layer for layer in inner if not (mlp and layer in mlp[1])]
        rest = [layer for layer in rest if layer not in inner]
        lines.append((attention.order, _attention_lines(attention, inner, takes, is_first=attention is attentions[0])))
    for _, group in groupby(list(rest), lambda layer: sum(a.order < layer.order for a in attentions)):
        linears = [layer for layer in group if layer.kind is Kind.LINEAR]
        while mlp := _mlp_size(linears):
            copies = sum(
                layer.features == mlp[1][-1].features for layer in mlp[1] if layer.features[0] != layer.features[1]
            )
            lines.append((mlp[1][0].order, [mlp[0] + f" ×{copies}" * (copies > 1)]))
            linears, rest = ([layer for layer in some if layer not in mlp[1]] for some in (linears, rest))
    # What remains of the linear layers projects attention's output, routes tokens or conditions the block.
    has_experts = any(layer.kind is Kind.EXPERTS for layer in rest)
    minor = (Kind.LINEAR, Kind.EMBEDDING, *[Kind.OTHER] * has_experts)
    for _, group in groupby(
        [la for la in rest if la.kind not in minor], lambda la: sum(o < la.order for o, _ in lines)
    ):
        others = list(group)
        lines.append((others[0].order, list(_plain_lines(others, takes, gives))))
    for _, texts in sorted(lines, key=lambda item: item[0]):
        yield from texts


def block_lines(block: int, found: Layers, takes: Shape, gives: Shape) -> tuple[str, ...]:
    layers = found.under(block)
    if any(layer.kind is Kind.ATTENTION for layer in layers):
        return tuple(_transformer_lines(layers, block, found, takes, gives))
    return tuple(_plain_lines(layers, takes, gives))
