"""Norms and softmax, in FLOPs per element."""

from .call import Call, stored
from .cost import Cost, arithmetic
from .reduction import per_input_element
from .registry import formula

SOFTMAX = 5  # max, subtract, exp, sum, divide
SOFTMAX_BACKWARD = 4
LAYER_NORM = 5  # sum, subtract, square, sum, scale
RMS_NORM = 3  # square, sum, scale
_STORED_STATISTICS = 2  # subtract, scale

formula(
    "_softmax _log_softmax _safe_softmax softmax log_softmax _masked_softmax _sparse_softmax _sparse_log_softmax "
    "_nested_tensor_softmax_with_shape"
)(per_input_element(SOFTMAX))
formula("softmax", "quantized")(per_input_element(SOFTMAX))
formula(
    "_softmax_backward_data _log_softmax_backward_data _masked_softmax_backward _sparse_softmax_backward_data "
    "_sparse_log_softmax_backward_data"
)(per_input_element(SOFTMAX_BACKWARD))
formula("_weight_norm_interface")(per_input_element(RMS_NORM))
formula("batch_norm_stats batch_norm_update_stats batch_norm_gather_stats batch_norm_gather_stats_with_counts")(
    per_input_element(LAYER_NORM - _STORED_STATISTICS)
)
formula("_transform_bias_rescale_qkv")(per_input_element(1))
formula(
    "native_batch_norm_backward batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward "
    "native_layer_norm_backward native_group_norm_backward"
)(per_input_element(2 * LAYER_NORM))
formula("batch_norm_backward_reduce batch_norm_backward_elemt")(per_input_element(LAYER_NORM))
formula("_fused_rms_norm_backward _weight_norm_interface_backward")(per_input_element(2 * RMS_NORM))


def _affine(call: Call, flops: int) -> Cost:
    return arithmetic(stored(call.first) * (flops + call.has("weight") + call.has("bias")))


@formula("native_layer_norm native_group_norm _batch_norm_with_update _batch_norm_with_update_functional")
@formula("layer_norm group_norm instance_norm", "quantized")
def layer_norm(call: Call) -> Cost:
    return _affine(call, LAYER_NORM)


@formula("_fused_rms_norm")
def rms_norm(call: Call) -> Cost:
    return _affine(call, RMS_NORM)


@formula(
    "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional cudnn_batch_norm "
    "_native_batch_norm_legit_no_training _batch_norm_no_update miopen_batch_norm batch_norm_elemt quantized_batch_norm"
)
@formula(
    "batch_norm batch_norm1d batch_norm2d batch_norm3d batch_norm_relu batch_norm1d_relu batch_norm2d_relu "
    "batch_norm3d_relu",
    "quantized",
)
def batch_norm(call: Call) -> Cost:
    return _affine(call, LAYER_NORM if call.get("training") else _STORED_STATISTICS)
