"""Convolutions: each output element reads one filter; transposed, each input element writes one."""

import math

from torch import Tensor

from .call import Call
from .cost import Cost, contraction
from .registry import formula
from .resampling import BILINEAR_SAMPLE


def _macs(source: Tensor, weight: Tensor, result: Tensor, transposed: bool) -> int:
    # weight: (out, in / groups, *kernel), or (in, out / groups, *kernel) if transposed
    return (source if transposed else result).numel() * (weight.numel() // max(weight.size(0), 1))


def _forward(call: Call, transposed: bool) -> Cost:
    macs = _macs(call.first, call.get("weight", "W", "qw"), call.out, transposed)
    return contraction(macs, call.out.numel() if call.has("bias", "B") else 0)


@formula(
    "convolution _convolution convolution_overrideable cudnn_convolution cudnn_convolution_relu "
    "cudnn_convolution_add_relu miopen_convolution miopen_convolution_relu miopen_convolution_add_relu "
    "miopen_depthwise_convolution mkldnn_convolution _mps_convolution _nnpack_spatial_convolution _conv_depthwise2d "
    "conv_depthwise3d _slow_conv2d_forward slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d"
)
@formula("_convolution_pointwise", "mkldnn")
@formula("qconv_pointwise qconv1d_pointwise qconv2d_pointwise qconv3d_pointwise", "onednn")
def convolution(call: Call) -> Cost:
    return _forward(call, call.get("transposed", default=False))


@formula(
    "cudnn_convolution_transpose miopen_convolution_transpose _mps_convolution_transpose slow_conv_transpose2d "
    "slow_conv_transpose3d"
)
def transposed_convolution(call: Call) -> Cost:
    return _forward(call, transposed=True)


@formula("conv_tbc")
def time_first_convolution(call: Call) -> Cost:
    # weight: (kernel, in, out)
    kernel, channels, _ = call.get("weight").shape
    return contraction(call.out.numel() * kernel * channels, call.out.numel())


@formula("convolution_backward convolution_backward_overrideable mps_convolution_backward _slow_conv2d_backward")
def convolution_backward(call: Call) -> Cost:
    # The input's gradient and the weight's each use the forward pass's products once more.
    gradient = call.get("grad_output")
    for_input, for_weight, for_bias = call.get("output_mask", default=(True, True, True))
    macs = _macs(call.get("input", "self"), call.get("weight"), gradient, call.get("transposed", default=False))
    return contraction(macs * (for_input + for_weight), gradient.numel() * for_bias)


@formula("mps_convolution_transpose_backward")
def transposed_convolution_backward(call: Call) -> Cost:
    macs = _macs(call.first, call.get("weight"), call.get("grad_output"), transposed=True)
    return contraction(macs * sum(call.get("output_mask")))


@formula(
    "conv1d conv2d conv3d conv1d_relu conv2d_relu conv3d_relu conv2d_add conv2d_add_relu conv1d_dynamic "
    "conv2d_dynamic conv3d_dynamic conv_transpose1d conv_transpose2d conv_transpose3d conv_transpose1d_dynamic "
    "conv_transpose2d_dynamic conv_transpose3d_dynamic",
    "quantized",
)
@formula("conv2d conv2d_relu conv3d conv3d_relu conv_transpose1d conv_transpose2d", "_quantized")
def packed_convolution(call: Call) -> Cost:
    packed = call.get("packed_weight", "weight")
    weight, bias = packed.unpack()
    macs = _macs(call.first, weight, call.out, packed.transpose())
    return contraction(macs, 0 if bias is None else call.out.numel())


def _deformed_samples(call: Call, result: Tensor) -> int:
    # One sample for each input channel and kernel tap at each output position.
    taps = math.prod(call.get("weight").shape[2:])
    return int(result.numel() // max(result.size(1), 1) * call.get("input").size(1) * taps)


@formula("deform_conv2d", "torchvision")
def deformable_convolution(call: Call) -> Cost:
    sampling = _deformed_samples(call, call.out) * (BILINEAR_SAMPLE + call.get("use_mask"))
    return contraction(_macs(call.first, call.get("weight"), call.out, False), sampling + call.out.numel())


@formula("_deform_conv2d_backward", "torchvision")
def deformable_convolution_backward(call: Call) -> Cost:
    source, weight, gradient = call.get("input"), call.get("weight"), call.get("grad")
    for_samples = any(call.get(name).requires_grad for name in ("input", "offset", "mask"))
    macs = _macs(source, weight, gradient, False) * (for_samples + weight.requires_grad)
    return contraction(macs, 2 * BILINEAR_SAMPLE * _deformed_samples(call, gradient) + gradient.numel())
