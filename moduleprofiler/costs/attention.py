"""Attention: the products QKᵀ and PV, dense whatever the mask, and a softmax over the scores."""

from torch import Tensor

from .call import Call, vectors
from .cost import Cost, contraction
from .normalization import LAYER_NORM, SOFTMAX, SOFTMAX_BACKWARD
from .pointwise import GELU
from .registry import formula


def _operands(call: Call) -> tuple[Tensor, Tensor, Tensor]:
    return call.get("query", "q"), call.get("key", "k"), call.get("value", "v")


def _scores(call: Call) -> int:
    # query: (..., heads, Tq, d); key: (..., key heads, Tk, d). Grouped queries share keys, not work.
    query, key, _ = _operands(call)
    if query.is_nested:
        return sum(vectors(q) * k.size(-2) for q, k in zip(query.unbind(), key.unbind(), strict=True))
    return vectors(query) * key.size(-2)


def _length_first_scores(call: Call) -> int | None:
    # (batch, T, heads, d), or (tokens, heads, d) with the offsets at which sequences start
    query, key, _ = _operands(call)
    query_starts, key_starts = call.get("cum_seq_q", "cu_seqlens_q"), call.get("cum_seq_k", "cu_seqlens_k")
    if call.has("seqused_k", "seqlen_k"):
        return None
    if query_starts is None:
        return vectors(query) * key.size(-3)
    if query_starts.is_meta:
        return None
    return int((query_starts.diff().long() * key_starts.diff().long()).sum()) * query.size(-2)


def _cudnn_scores(call: Call) -> int | None:
    return _length_first_scores(call) if call.has("cum_seq_q") else _scores(call)


def _forward(call: Call, scores: int | None, *, head_first: bool = True) -> Cost | None:
    if scores is None:
        return None
    query, key, value = _operands(call)
    # The steps of torch's unfused form, so that kernels agree: scale queries and keys, mask, softmax, dropout.
    heads = -3 if head_first else -2
    scaling = query.numel() + key.numel() * (query.size(heads) // key.size(heads))
    is_masked = call.has("attn_mask", "attn_bias", "bias") or call.get("is_causal", "custom_mask_type")
    per_score = SOFTMAX + bool(is_masked) + 2 * bool(call.get("dropout_p"))
    return contraction(scores * (query.size(-1) + value.size(-1)), scaling + scores * per_score)


def _backward(call: Call, scores: int | None) -> Cost | None:
    """Only needed gradients, and without the kernel's own rebuilding of the scores, so that kernels agree."""
    if scores is None:
        return None
    query, key, value = _operands(call)
    bias = call.get("attn_bias", "bias", "attn_mask")
    needed = [tensor is not None and tensor.requires_grad for tensor in (query, key, value, bias)]
    for_query, for_key, for_value, for_bias = needed if any(needed) else (True,) * 4
    for_scores = for_query or for_key or for_bias
    macs = scores * (query.size(-1) * (for_query + for_key) + value.size(-1) * (for_scores + for_value))
    return contraction(macs, query.numel() * for_query + scores * SOFTMAX_BACKWARD * for_scores)


_HEAD_FIRST = (
    "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
    "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention "
    "_scaled_dot_product_fused_attention_overrideable"
)


@formula(_HEAD_FIRST + " _scaled_dot_product_attention_math_for_mps _triton_scaled_dot_attention")
@formula("flex_attention", "higher_order")
def attention(call: Call) -> Cost | None:
    return _forward(call, _scores(call))


@formula(" ".join(f"{name}_backward" for name in _HEAD_FIRST.split()))
@formula("flex_attention_backward", "higher_order")
def attention_backward(call: Call) -> Cost | None:
    return _backward(call, _scores(call))


@formula("_flash_attention_forward _flash_attention_forward_no_dropout_inplace _efficient_attention_forward")
def length_first_attention(call: Call) -> Cost | None:
    return _forward(call, _length_first_scores(call), head_first=False)


@formula("_flash_attention_backward _efficient_attention_backward")
def length_first_attention_backward(call: Call) -> Cost | None:
    return _backward(call, _length_first_scores(call))


@formula("_cudnn_attention_forward")
def cudnn_attention(call: Call) -> Cost | None:
    return _forward(call, _cudnn_scores(call), head_first=not call.has("cum_seq_q"))


@formula("_cudnn_attention_backward")
def cudnn_attention_backward(call: Call) -> Cost | None:
    return _backward(call, _cudnn_scores(call))


def _multi_head(query: Tensor, key: Tensor, heads: int) -> Cost:
    # (batch, T, width), or one (T, width) per sequence if nested
    width = query.size(-1)
    if query.is_nested:
        pairs = sum(q.size(0) * k.size(0) for q, k in zip(query.unbind(), key.unbind(), strict=True))
    else:
        pairs = vectors(query) * key.size(-2)
    projected = 2 * query.numel() + 2 * key.numel()
    return contraction(projected * width + 2 * pairs * width, projected + query.numel() + pairs * heads * SOFTMAX)


@formula("_native_multi_head_attention _triton_multi_head_attention")
def multi_head_attention(call: Call) -> Cost:
    return _multi_head(call.args[0], call.args[1], call.get("num_head"))


@formula("_transformer_encoder_layer_fwd")
def encoder_layer(call: Call) -> Cost:
    source = call.first
    attended = _multi_head(source, source, call.get("num_heads"))
    hidden = vectors(source) * call.get("ffn_weight_1").size(0)
    # Two biases, the activation, two residual adds and two affine norms.
    other = hidden * (1 + (GELU if call.get("use_gelu") else 1)) + source.numel() * (3 + 2 * (LAYER_NORM + 2))
    feed_forward = contraction(2 * hidden * source.size(-1), other)
    return Cost(attended.macs + feed_forward.macs, attended.flops + feed_forward.flops)
