"""Pooling and upsampling that a module does by calling a function, as its operators show them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...records.shapes import Shape, format_shape


class Resampling(NamedTuple):
    input: Shape
    output: Shape
    # As a pooling module would describe itself, such as `3×3, stride 2`. Empty without a kernel.
    description: str


def _window(options: Mapping[str, Any], axes: int) -> str:
    def along_each(sizes: Any) -> Shape:
        given: Shape = (sizes,) if isinstance(sizes, int) else tuple(sizes)
        return given * axes if len(given) == 1 else given[-axes:]

    if not options.get("kernel_size"):
        return ""
    kernel = along_each(options["kernel_size"])
    stride = along_each(options.get("stride") or kernel)
    step = format_shape(stride if len(set(stride)) > 1 else stride[:1])
    return format_shape(kernel) + f", stride {step}" * (step != "1")


def _averages_a_map(operator: Mapping[str, Any], shape: Shape) -> bool:
    """Over every axis after the channels. A norm averages over others, and a sequence's last axis may be features."""
    axes = (operator["options"] or {}).get("dim")
    is_map = operator["operator"] == "aten::mean" and len(shape) > 3 and isinstance(axes, tuple | list)
    return is_map and sorted(axis % len(shape) for axis in axes or ()) == list(range(2, len(shape)))


def resampling_by(operator: Mapping[str, Any]) -> Resampling | None:
    """None for any other operator, for one that changes nothing, and in a file without output shapes."""
    if not (operator["input_shapes"] and operator.get("output_shapes")):
        return None
    takes, gives, options = operator["input_shapes"][0], operator["output_shapes"][0], operator["options"] or {}
    if _averages_a_map(operator, takes):
        gives = (*takes[:2], *(1 for _ in takes[2:]))
    elif not any(word in operator["operator"] for word in ("pool", "upsample", "pixel_shuffle")) or len(takes) < 3:
        return None
    elif len(takes) == 4 and takes[2] == gives[2] == 1:  # Torch pools a sequence as a map of height 1.
        takes, gives = (*takes[:2], takes[3]), (*gives[:2], gives[3])
    description = _window(options, len(takes) - 2)
    return Resampling(takes, gives, description) if description or takes != gives else None
