"""Fourier transforms: 5 N log₂ N FLOPs for a complex transform of N points, and half that for a real one."""

import math

from torch import Tensor

from .call import Call
from .cost import Cost, arithmetic
from .registry import formula


def _transform(call: Call, signal: Tensor, factor: float) -> Cost:
    points = math.prod(signal.size(axis) for axis in call.get("dim"))
    return arithmetic(round(factor * signal.numel() * math.log2(max(points, 1))))


@formula("_fft_c2c")
def complex_transform(call: Call) -> Cost:
    return _transform(call, call.first, 5)


@formula("_fft_r2c")
def real_transform(call: Call) -> Cost:
    return _transform(call, call.first, 2.5)


@formula("_fft_c2r")
def inverse_real_transform(call: Call) -> Cost:
    return _transform(call, call.out, 2.5)
