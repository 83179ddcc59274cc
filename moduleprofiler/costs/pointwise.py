"""Pointwise work. An arithmetic operation, a comparison or an elementary function is one FLOP per element."""

from .call import Call, stored
from .cost import FREE, Cost, arithmetic
from .registry import Formula, formula

GELU = 5  # x * 0.5 * (1 + erf(x * c))

# Operators that torch tags as pointwise and that are not listed here cost 1.
_FLOPS_PER_ELEMENT = {
    1: "floor_divide __irshift__ _masked_scale hardshrink_backward hardtanh_backward softshrink_backward",
    2: "silu leaky_relu _prelu_kernel rrelu_with_noise rrelu_with_noise_functional hardtanh clamp softshrink "
    "addcmul addcdiv log_sigmoid_forward glu xlogy _add_relu native_dropout _fused_dropout native_dropout_backward "
    "leaky_relu_backward rrelu_with_noise_backward hardsigmoid_backward quantize_per_tensor quantize_per_channel "
    "quantize_per_tensor_dynamic dequantize",
    3: "lerp softplus logit sigmoid_backward tanh_backward glu_backward linalg_cross _prelu_kernel_backward "
    "log_sigmoid_backward logit_backward",
    4: "elu celu hardsigmoid hypot logaddexp logaddexp2 polar elu_backward softplus_backward hardswish_backward",
    GELU: "gelu mish hardswish silu_backward",
    6: "fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask "
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams _fake_quantize_learnable_per_tensor_affine "
    "_fake_quantize_learnable_per_channel_affine _fused_moving_avg_obs_fq_helper "
    "_fused_moving_avg_obs_fq_helper_functional _fake_quantize_learnable_per_tensor_affine_backward "
    "_fake_quantize_learnable_per_channel_affine_backward",
    10: "gelu_backward mish_backward",
}
_QUANTIZED_FLOPS_PER_ELEMENT = {
    1: "add add_out add_scalar add_scalar_out mul mul_out mul_scalar mul_scalar_out sigmoid threshold cat_relu "
    "cat_relu_out",
    2: "add_relu add_relu_out add_scalar_relu add_scalar_relu_out mul_relu mul_relu_out mul_scalar_relu "
    "mul_scalar_relu_out clamp relu6 leaky_relu prelu",
    4: "elu celu",
    5: "hardswish",
}


def per_element(flops: int) -> Formula:
    def price(call: Call) -> Cost:
        if call.is_integer:
            return FREE
        return arithmetic(flops * stored(call.outputs[0] if call.outputs else call.first))

    return price


def over_lists(name: str) -> Formula | None:
    """The `_foreach_` form of an operator, which applies it to each tensor of a list."""
    if name == "mm":
        return None
    weights = {known: flops for flops, names in _FLOPS_PER_ELEMENT.items() for known in names.split()}
    flops = (weights | {"copy": 0, "zero": 0, "clone": 0, "norm": 2, "powsum": 2}).get(name, 1)
    return lambda call: FREE if call.is_integer else arithmetic(flops * sum(map(stored, call.args[0])))


for _namespace, _table in (("aten", _FLOPS_PER_ELEMENT), ("quantized", _QUANTIZED_FLOPS_PER_ELEMENT)):
    for _flops, _names in _table.items():
        formula(_names, _namespace)(per_element(_flops))
