"""Interpolation: a multiply and an add for each tap of each output element. Nearest neighbour is a copy."""

import math

from torch import Tensor

from .call import Call
from .cost import FREE, Cost, arithmetic
from .reduction import per_input_element
from .registry import Formula, formula

BILINEAR_SAMPLE = 2 * 4

_TAPS_PER_AXIS = {
    "upsample_linear1d": 2,
    "upsample_bilinear2d": 2,
    "upsample_trilinear3d": 2,
    "upsample_bicubic2d": 4,
    "_upsample_bilinear2d_aa": 2,
    "_upsample_bicubic2d_aa": 4,
    "_upsample_lanczos2d_aa": 6,
}


def _interpolation(taps: int, antialias: bool, backward: bool) -> Formula:
    def price(call: Call) -> Cost:
        source, result = (call.out, call.first) if backward else (call.first, call.out)
        # When shrinking, an antialiasing filter widens with the scale.
        axes = zip(source.shape[2:], result.shape[2:], strict=True)
        widths = (math.ceil(taps * max(n / m, 1)) if antialias else taps for n, m in axes)
        return arithmetic(2 * result.numel() * math.prod(widths))

    return price


for _name, _taps in _TAPS_PER_AXIS.items():
    formula(_name)(_interpolation(_taps, _name.endswith("_aa"), backward=False))
    formula(f"{_name}_backward")(_interpolation(_taps, _name.endswith("_aa"), backward=True))

for _rank in (1, 2, 3):
    formula(f"upsample_nearest{_rank}d _upsample_nearest_exact{_rank}d")(lambda call: FREE)
    formula(f"upsample_nearest{_rank}d_backward _upsample_nearest_exact{_rank}d_backward")(per_input_element(1))


def _grid_samples(call: Call, result: Tensor) -> int:
    taps = {0: 2, 1: 0, 2: 4}[call.get("interpolation_mode", default=0)]  # linear, nearest, cubic
    return int(2 * result.numel() * taps ** (result.dim() - 2))


@formula("grid_sampler_2d grid_sampler_3d cudnn_grid_sampler _grid_sampler_2d_cpu_fallback")
def grid_sample(call: Call) -> Cost:
    return arithmetic(_grid_samples(call, call.out))


@formula(
    "grid_sampler_2d_backward grid_sampler_3d_backward cudnn_grid_sampler_backward "
    "_grid_sampler_2d_cpu_fallback_backward"
)
def grid_sample_backward(call: Call) -> Cost:
    return arithmetic(2 * _grid_samples(call, call.get("grad_output")))


@formula("affine_grid_generator cudnn_affine_grid_generator")
def affine_grid(call: Call) -> Cost:
    return arithmetic(2 * call.out.numel() * call.first.size(-1))


@formula("cudnn_affine_grid_generator_backward")
def affine_grid_backward(call: Call) -> Cost:
    return arithmetic(2 * call.first.numel() * call.out.size(-1))


def _region_samples(call: Call, result: Tensor) -> Cost:
    # With an adaptive ratio the number of samples depends on each box; one a bin is the least.
    return arithmetic(result.numel() * BILINEAR_SAMPLE * max(call.get("sampling_ratio"), 1) ** 2)


@formula("roi_align ps_roi_align qroi_align", "torchvision")
def region_align(call: Call) -> Cost:
    return _region_samples(call, call.out)


@formula("_roi_align_backward _ps_roi_align_backward", "torchvision")
def region_align_backward(call: Call) -> Cost:
    return _region_samples(call, call.first)
