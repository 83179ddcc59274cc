"""Matrix and vector products: one MAC for each term of each output element."""

import math

from torch import Tensor

from .call import Call, is_sparse, stored, vectors
from .cost import Cost, arithmetic, contraction
from .registry import formula


def _product_macs(left: Tensor, right: Tensor, out: Tensor) -> int:
    # (..., n, k) @ (..., k, m)
    if left.is_nested:
        return sum(_product_macs(*parts) for parts in zip(left.unbind(), right.unbind(), out.unbind(), strict=True))
    if is_sparse(left) and is_sparse(right):
        return _sparse_pairs(left, right)
    if is_sparse(left):
        return stored(left) * (right.size(-1) if right.dim() > 1 else 1)
    if is_sparse(right):
        return stored(right) * left.size(-2)
    return out.numel() * left.size(-1)


def _sparse_pairs(left: Tensor, right: Tensor) -> int:
    # Each stored element of column k meets each stored element of row k.
    columns = left.to_sparse_coo().coalesce().indices()[-1].bincount(minlength=left.size(-1))
    rows = right.to_sparse_coo().coalesce().indices()[-2].bincount(minlength=left.size(-1))
    return int((columns * rows).sum())


def _bias_adds(call: Call) -> int:
    return call.out.numel() if call.has("bias", "B") else 0


def _accumulation(call: Call) -> int:
    """`beta * self + alpha * product`: the add, and each scale that is not 1."""
    beta, alpha = call.get("beta", default=1), call.get("alpha", default=1)
    return stored(call.out) * (int(beta != 0) + int(beta not in (0, 1)) + int(alpha != 1))


@formula("mm bmm mv dot vdot matmul hspmm _int_mm _sparse_sparse_matmul _sparse_mm_reduce_impl")
@formula("matmul", "quantized")
def product(call: Call) -> Cost:
    return contraction(_product_macs(call.args[0], call.args[1], call.out))


@formula("addmm baddbmm addmv sspaddmm _sparse_addmm")
def accumulated_product(call: Call) -> Cost:
    return contraction(_product_macs(call.args[1], call.args[2], call.out), _accumulation(call))


@formula("_addmm_activation")
def activated_product(call: Call) -> Cost:
    activation = call.out.numel() * (5 if call.get("use_gelu") else 1)
    return contraction(call.out.numel() * call.args[1].size(-1), _accumulation(call) + activation)


@formula("addbmm")
def batch_summed_product(call: Call) -> Cost:
    # (b, n, k) @ (b, k, m), summed over b
    return contraction(call.args[1].numel() * call.args[2].size(-1), _accumulation(call))


@formula("sparse_sampled_addmm")
def sampled_product(call: Call) -> Cost:
    return contraction(stored(call.out) * call.args[1].size(-1), _accumulation(call))


@formula("addr")
def outer_product(call: Call) -> Cost:
    # Nothing is summed, so it is pointwise, like torch.outer.
    return arithmetic(call.out.numel() + _accumulation(call))


@formula("_compute_linear_combination")
def linear_combination(call: Call) -> Cost:
    return contraction(call.out.numel() * call.args[1].size(-1))


@formula(
    "linear mkldnn_linear _mixed_dtypes_linear _weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu "
    "_weight_int4pack_mm_with_scales_and_zeros _dyn_quant_matmul_4bit"
)
@formula(
    "linear linear_relu linear_leaky_relu linear_tanh linear_dynamic linear_relu_dynamic linear_dynamic_fp16 "
    "linear_relu_dynamic_fp16 linear_dynamic_fp16_unpacked_weight int4mm_packed_weight_cpu "
    "linear_with_input_q_dq_qweight_dq_output_fp32 linear_with_input_q_dq_qweight_dq_relu_output_fp32",
    "quantized",
)
@formula("linear linear_dynamic wrapped_quantized_linear wrapped_fbgemm_linear_fp16_weight", "_quantized")
@formula("qlinear qlinear_relu qlinear_dynamic qlinear_relu_dynamic", "sparse")
@formula("qlinear_pointwise linear_dynamic_fp16 linear_relu_dynamic_fp16", "onednn")
@formula("_linear_pointwise", "mkldnn")
@formula("_mkl_linear", "mkl")
def linear(call: Call) -> Cost:
    # (..., in) -> (..., out). The weight may be packed, so only the activations' shapes are read.
    packed = call.get("W_prepack")
    packed_bias = hasattr(packed, "bias") and packed.bias() is not None
    return contraction(call.out.numel() * call.first.size(-1), call.out.numel() if packed_bias else _bias_adds(call))


@formula("linear_backward mkldnn_linear_backward")
def linear_backward(call: Call) -> Cost:
    gradient = call.get("grad_output")
    for_input, for_weight, for_bias = call.get("output_mask")
    return contraction(gradient.numel() * call.first.size(-1) * (for_input + for_weight), gradient.numel() * for_bias)


@formula("_sparse_mm_reduce_impl_backward")
def sparse_reduction_backward(call: Call) -> Cost:
    return contraction(stored(call.first) * call.get("weight").size(-1) * sum(call.get("output_mask")))


@formula("matmul_backward")
def matmul_backward(call: Call) -> Cost:
    gradient, left, right, needed = call.args[:4]
    return contraction(_product_macs(left, right, gradient) * sum(needed))


def _inner_size(left: Tensor) -> int:
    # This dtype packs two values into each element.
    return left.size(-1) * (2 if "float4" in str(left.dtype) else 1)


@formula("_scaled_mm _scaled_mm_v2")
def scaled_product(call: Call) -> Cost:
    return contraction(call.out.numel() * _inner_size(call.first), _bias_adds(call))


@formula("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2")
@formula("grouped_mm_fallback", "transformers")
def grouped_product(call: Call) -> Cost:
    # The groups divide one axis between them, so the offsets' values do not matter.
    left, right = call.args[:2]
    rows = vectors(left) if right.dim() == 3 else left.size(-2)
    return contraction(rows * _inner_size(left) * right.size(-1), _bias_adds(call))


@formula("_sparse_semi_structured_linear")
def semi_structured_linear(call: Call) -> Cost:
    # 2:4 sparsity is a pruned weight, and counts as dense.
    return contraction(call.out.numel() * call.first.size(-1), _bias_adds(call))


@formula("_cslt_sparse_mm _sparse_semi_structured_mm _sparse_semi_structured_addmm")
def semi_structured_product(call: Call) -> Cost:
    adds = call.out.numel() if call.has("bias", "input") else 0
    return contraction(call.out.numel() * call.get("dense_B", "mat2").size(-2), adds)


@formula("_trilinear")
def trilinear(call: Call) -> Cost:
    """Two contractions in turn: the first operand with the second, then their result with the third."""
    rank = call.first.dim() + len(call.args[3])
    first, second, third = (
        dict(zip((axis for axis in range(rank) if axis not in {a % rank for a in absent}), tensor.shape, strict=True))
        for tensor, absent in zip(call.args[:3], call.args[3:6], strict=True)
    )
    summed = {axis % rank for axis in call.args[6]}
    pair = first | second
    rest = {axis: size for axis, size in pair.items() if axis in third or axis not in summed} | third
    macs = flops = 0
    for axes, contracted in ((pair, summed - set(third)), (rest, summed & set(third))):
        if contracted:
            macs += math.prod(axes.values())
        else:
            flops += math.prod(axes.values())
    return contraction(macs, flops)
