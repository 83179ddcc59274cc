"""Pooling: one FLOP for each element of each window."""

import math

from torch import Tensor

from .call import Call
from .cost import Cost, arithmetic
from .reduction import per_input_element
from .registry import formula


def _rank(call: Call) -> int:
    return next(rank for rank in (1, 2, 3) if f"pool{rank}d" in call.name)


def _window(call: Call) -> int:
    kernel = call.get("kernel_size")
    return int(kernel[0] ** _rank(call) if len(kernel) == 1 else math.prod(kernel))


def _adaptive_reads(large: Tensor, small: Tensor, rank: int) -> int:
    # Window i spans floor(i * n / m) to ceil((i + 1) * n / m), so neighbours may overlap.
    axes = zip(large.shape[-rank:], small.shape[-rank:], strict=True)
    spans = (sum(-(-(i + 1) * n // m) - i * n // m for i in range(m)) for n, m in axes)
    return math.prod(large.shape[:-rank]) * math.prod(spans)


@formula(
    "max_pool2d_with_indices max_pool3d_with_indices avg_pool1d avg_pool2d avg_pool3d fractional_max_pool2d "
    "fractional_max_pool3d mkldnn_max_pool2d mkldnn_max_pool3d quantized_max_pool1d quantized_max_pool2d "
    "quantized_max_pool3d"
)
@formula("max_pool1d max_pool2d", "quantized")
def pool(call: Call) -> Cost:
    return arithmetic(call.out.numel() * _window(call))


@formula(
    "_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d mkldnn_adaptive_avg_pool2d "
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d"
)
def adaptive_pool(call: Call) -> Cost:
    return arithmetic(_adaptive_reads(call.first, call.out, _rank(call)))


@formula("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(call: Call) -> Cost:
    return arithmetic(call.first.numel() * _window(call))


@formula(
    "_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward adaptive_avg_pool3d_backward "
    "mkldnn_adaptive_avg_pool2d_backward"
)
def adaptive_average_pool_backward(call: Call) -> Cost:
    return arithmetic(_adaptive_reads(call.out, call.first, _rank(call)))


# Each gradient element is added at the place of its maximum.
formula(
    "max_pool2d_with_indices_backward max_pool3d_with_indices_backward max_pool2d_backward "
    "adaptive_max_pool2d_backward adaptive_max_pool3d_backward fractional_max_pool2d_backward "
    "fractional_max_pool3d_backward mkldnn_max_pool2d_backward mkldnn_max_pool3d_backward"
)(per_input_element(1))
formula("_roi_pool_backward _ps_roi_pool_backward", "torchvision")(per_input_element(1))


@formula("roi_pool ps_roi_pool", "torchvision")
def region_pool(call: Call) -> Cost:
    # A bin's size depends on the box's coordinates; one element a bin is the part that shapes can tell.
    return arithmetic(call.out.numel())
