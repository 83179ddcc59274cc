"""Finds the layers that a paper would list, by the operators that each module runs."""

import enum
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...records.data import ProfileData
from ...records.shapes import Shape
from ..modules.outline import Outline
from .resampling import resampling_by

Operator = Mapping[str, Any]

# The forms in which a module's `description` gives its sizes.
_WINDOW = re.compile(
    r"(?P<kernel>\d+(?:×\d+)*)(?:, (?P<channels>\d+))?(?P<steps>(?:, (?:stride|dilation|groups) [\d×]+)*)"
)
_FEATURES = re.compile(r"(\d+)→(\d+)")
_FUSED_ATTENTION = re.compile("scaled_dot_product|flex_attention|flash_att|efficient_attention")


class Kind(enum.Enum):
    CONVOLUTION = enum.auto()
    LINEAR = enum.auto()
    POOL = enum.auto()
    EMBEDDING = enum.auto()
    ATTENTION = enum.auto()
    EXPERTS = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True)
class Heads:
    count: int
    # Of keys and values.
    shared_count: int
    queries: int
    keys: int
    # The features of one head.
    size: int


@dataclass(frozen=True)
class Layer:
    module: int
    kind: Kind
    text: str
    # When it first ran, among the layers.
    order: float
    input: Shape = ()
    output: Shape = ()
    # Such as `stride 2`. A stage's first block has it, and the table shows it by the output's size.
    step: str = ""
    # The features that a linear layer takes and gives.
    features: tuple[int, int] = (0, 0)
    heads: Heads | None = None
    # Of a convolution: whether its kernel is 1×1, and the notation that its text uses, if any.
    is_pointwise: bool = False
    notation: str = ""
    # The operator that made its input, where the report says.
    source: int | None = None
    # Of a convolution: when the last operator with MACs on the way to its input ran, where the report says.
    follows: int | None = None
    # Of a linear layer: the side of the patch that it merges into one place.
    merges: int = 1
    # Its module calls it as a function, among other things.
    is_function: bool = False

    @property
    def full_text(self) -> str:
        return f"{self.text}, {self.step}" if self.step else self.text

    @property
    def is_channels_first(self) -> bool:
        return self.kind in (Kind.CONVOLUTION, Kind.POOL)


def first_shape(calls: Sequence[Sequence[Shape]], call: int = 0) -> Shape:
    shapes = calls[min(call, len(calls) - 1)] if calls else ()
    return shapes[0] if shapes else ()


def elements(shape: Shape) -> int:
    return math.prod(size or 1 for size in shape)


def _ran(operators: Sequence[Operator], *words: str) -> list[Operator]:
    return [operator for operator in operators if any(word in operator["operator"] for word in words)]


def _convolution(layer: Layer, description: str, is_transposed: bool) -> Layer:
    found = _WINDOW.fullmatch(description)
    if found is None or not found["channels"]:
        return layer
    steps = dict(step.split(" ") for step in found["steps"].split(", ")[1:])
    groups, kernel = int(steps.get("groups", 1)), found["kernel"]
    is_depthwise = groups > 1 and layer.input[1:2] == (groups,)
    kernel = f"{'d' * is_depthwise}{kernel}" if "×" in kernel else f"{'depthwise ' * is_depthwise}conv {kernel}"
    parts = [f"{'transposed ' * is_transposed}{kernel}", found["channels"]]
    parts += [f"G={groups}"] if groups > 1 and not is_depthwise else []
    step = ", ".join(f"{name} {steps[name]}" for name in ("stride", "dilation") if name in steps)
    notation = "depthwise" * ("×" in kernel) if is_depthwise else "groups" * (groups > 1)
    is_pointwise = set(found["kernel"].split("×")) == {"1"}
    text = ", ".join(parts)
    return replace(layer, kind=Kind.CONVOLUTION, text=text, step=step, is_pointwise=is_pointwise, notation=notation)


def _pool(layer: Layer, description: str, operator: str) -> Layer:
    if elements(layer.output[2:]) > elements(layer.input[2:]) and "pool" not in operator.replace("unpool", ""):
        return replace(layer, kind=Kind.POOL, text="upsample")
    way = "max" if "max" in operator else "avg"
    if elements(layer.output[2:]) == 1 and elements(layer.input[2:]) > 1:
        return replace(layer, kind=Kind.POOL, text=f"global {way} pool")
    if found := _WINDOW.fullmatch(description):
        step = next((step for step in found["steps"].split(", ") if step.startswith("stride")), "")
        return replace(layer, kind=Kind.POOL, text=f"{found['kernel']} {way} pool", step=step)
    return replace(layer, kind=Kind.POOL, text=f"{way} pool")


def _heads(operators: Sequence[Operator], width: int) -> Heads | None:
    """From the queries and keys of a fused operator, or else from the scores that go into a softmax."""
    for operator in operators:
        shapes = operator["input_shapes"]
        if _FUSED_ATTENTION.search(operator["operator"]) and len(shapes) > 1 and len(shapes[0]) == len(shapes[1]) > 2:
            count, shared = (shape[-3] if len(shape) > 3 else 1 for shape in shapes[:2])
            return Heads(count, shared, shapes[0][-2], shapes[1][-2], shapes[0][-1])
    products = [
        operator["input_shapes"][-2] for operator in _ran(operators, "bmm") if len(operator["input_shapes"]) > 1
    ]
    for operator in _ran(operators, "softmax") if products else ():
        if len(scores := first_shape([operator["input_shapes"]])) > 2 and None not in scores:
            count = scores[-3] if len(scores) > 3 else max(width // (products[0][-1] or 1), 1)
            return Heads(count or 1, count or 1, scores[-2] or 0, scores[-1] or 0, products[0][-1] or 0)
    return None


def _experts(layer: Layer, operators: Sequence[Operator]) -> Layer:
    """The last product takes the hidden features back to the model's width."""
    weights = operators[-1]["input_shapes"][1]
    return replace(layer, kind=Kind.EXPERTS, text=f"{weights[0]} experts, MLP {weights[1]}")


def _first_source(operator: Operator) -> int | None:
    source: int | None = (operator.get("sources") or [None])[0]
    return source


def _last_products(operators: Sequence[Operator]) -> dict[int | None, int | None]:
    """By each operator's order, that of the last one with MACs among itself and the line of its first inputs."""
    found: dict[int | None, int | None] = {}
    for operator in sorted(operators, key=lambda operator: operator["order"]):
        found[operator["order"]] = operator["order"] if operator["macs"] else found.get(_first_source(operator))
    return found


class Layers:
    """The layers of each module. Norms, activations and the like are none."""

    def __init__(self, data: ProfileData, outline: Outline) -> None:
        self.outline = outline
        index_of = {row["module"]: index for index, row in enumerate(outline.modules)}
        self._operators: list[list[Operator]] = [[] for _ in outline.modules]
        forward: Sequence[Operator] = [record for record in data.operators if record["phase"] == "forward"]
        for operator in forward:
            if operator["module"] in index_of:
                self._operators[index_of[operator["module"]]].append(operator)
        # Files of version 1 do not say what ran when, so there the order of definition stands in.
        self._knows_order = all(operator.get("order") is not None for operator in forward)
        self._calls = {operator.get("order"): operator["calls"] for operator in forward}
        self._last_products = _last_products(forward) if self._knows_order else {}
        self.own: list[list[Layer]] = [[] for _ in outline.modules]
        inside: set[int] = set()
        for index in range(len(outline.modules)):
            if index not in inside:
                self.own[index] = list(self._layers_of(index))
                if self.own[index] and self._is_whole(index):
                    inside.update(outline.descendants([index]))

    def under(self, index: int) -> list[Layer]:
        layers = (layer for inner in self.outline.descendants([index]) for layer in self.own[inner])
        return sorted(layers, key=lambda layer: layer.order)

    def when(self, index: int) -> float | None:
        """When the module's own work began, if it has any."""
        if not self._knows_order:
            return index
        return min((operator["order"] for operator in self._operators[index]), default=None)

    def _is_whole(self, index: int) -> bool:
        """A layer with modules inside, such as an adapter or a quantiser, is still one layer."""
        return any(layer.kind in (Kind.LINEAR, Kind.CONVOLUTION, Kind.EMBEDDING) for layer in self.own[index])

    def _order(self, index: int, operators: Sequence[Operator]) -> float:
        return min((operator["order"] for operator in operators), default=index) if self._knows_order else index

    def _source(self, operators: Sequence[Operator]) -> int | None:
        """A record of more calls, such as that of an activation which is used twice, stands for several tensors."""
        first = min(operators, key=lambda operator: operator.get("order") or 0)
        source = _first_source(first)
        return source if source is not None and self._calls.get(source) == first["calls"] else None

    def _layers_of(self, index: int) -> Iterator[Layer]:
        outline = self.outline
        row, own = outline.modules[index], self._operators[index]
        is_sized = bool(_WINDOW.fullmatch(row["description"]) or _FEATURES.fullmatch(row["description"]))
        scope = outline.descendants([index]) if is_sized else [index]
        operators = [operator for inner in scope for operator in self._operators[inner]]
        if not operators:
            return
        shapes = first_shape(row["input_shapes"]), first_shape(row["output_shapes"])
        layer = Layer(index, Kind.OTHER, row["type"], self._order(index, operators), *shapes)
        layer = replace(layer, source=self._source(operators))
        has_macs = any(operator["macs"] for operator in operators)
        # A softmax may be a module of its own.
        helpers = [
            op for child in outline.children[index] if not outline.children[child] for op in self._operators[child]
        ]
        if heads := _heads([*own, *_ran(helpers, "softmax")], (layer.input or (1,))[-1] or 1):
            yield replace(layer, kind=Kind.ATTENTION, heads=heads)
        elif grouped := [op for op in _ran(own, "grouped_mm") if len(op["input_shapes"][1]) == 3]:
            yield _experts(layer, grouped)
        elif convolutions := _ran(operators, "conv") if is_sized and has_macs else []:
            is_transposed = "Transpose" in row["type"] or (convolutions[0].get("options") or {}).get("transposed")
            layer = replace(layer, follows=self._last_products.get(_first_source(convolutions[0])))
            yield _convolution(layer, row["description"], bool(is_transposed))
        elif _ran(own, "embedding") and row["total_params"] and not has_macs:
            yield replace(layer, kind=Kind.EMBEDDING, text=f"embedding {row['description']}".rstrip())
        elif has_macs and row["total_params"]:
            yield self._weighted(layer, row, operators)
        elif not outline.children[index] and (is_sized or layer.input != layer.output):
            yield from self._resamplings(layer, row)
        if outline.children[index] and not is_sized and not heads:
            yield from self._functions(index)

    def _functions(self, index: int) -> Iterator[Layer]:
        for operator in self._operators[index]:
            if found := resampling_by(operator):
                layer = Layer(index, Kind.POOL, "", self._order(index, [operator]), found.input, found.output)
                layer = replace(layer, source=self._source([operator]), is_function=True)
                yield _pool(layer, found.description, operator["operator"])

    def _weighted(self, layer: Layer, row: Mapping[str, Any], operators: Sequence[Operator]) -> Layer:
        """It is linear if its MACs are those of one product, or if it says so and has an adapter."""
        takes, gives = (shape[-1] if shape else 0 for shape in (layer.input, layer.output))
        is_product = row["calls"] and row["total_macs"] == row["calls"] * elements(layer.input) * (gives or 0)
        has_state = len(row["output_shapes"][0]) > 1 if row["output_shapes"] else False
        is_linear = row["description"] == f"{takes}→{gives}" and not has_state and not _ran(operators, "tanh", "lstm")
        if takes and gives and (is_linear or (is_product and not self.outline.children[layer.module])):
            return replace(layer, kind=Kind.LINEAR, text=f"fc, {gives}", features=(takes, gives))
        if self.outline.children[layer.module] and row["params"] <= 1:  # no weights of its own, or only a scale
            return replace(layer, text="matrix product")
        return replace(layer, text=f"{row['type']} {row['description']}".rstrip())

    def _resamplings(self, layer: Layer, row: Mapping[str, Any]) -> Iterator[Layer]:
        """One module often pools at several places."""
        pools = _ran(self._operators[layer.module], "pool", "upsample", "pixel_shuffle")
        if not pools and len(layer.input) == len(layer.output) > 2 and elements(layer.output[2:]) == 1:
            pools = _ran(self._operators[layer.module], "mean")
        for call, operator in enumerate(pools if self._knows_order else pools[:1]):
            shapes = first_shape(row["input_shapes"], call), first_shape(row["output_shapes"], call)
            found = replace(layer, order=self._order(layer.module, [operator]), input=shapes[0], output=shapes[1])
            found = replace(found, source=None) if call else found
            function = None if row["description"] else resampling_by(operator)
            yield _pool(found, function.description if function else row["description"], operator["operator"])
