"""Reductions, scans, sorting, scatters, distances and losses."""

import math

from .call import Call, stored, vectors
from .cost import FREE, Cost, arithmetic
from .registry import Formula, formula

_FLOPS_PER_INPUT_ELEMENT = {
    1: "sum nansum mean prod amax amin max min argmax argmin all any count_nonzero cumsum cumprod cummax cummin "
    "_cummax_helper _cummin_helper median nanmedian kthvalue mode histc histogram bincount segment_reduce equal "
    "_sparse_sum _sparse_csr_sum _sparse_csr_prod _is_all_true _is_any_true multinomial col2im "
    "embedding_dense_backward unfold_backward _embedding_bag_backward _embedding_bag_dense_backward "
    "_segment_reduce_backward _histogramdd_bin_edges _histogramdd_from_bin_cts _histogramdd_from_bin_tensors",
    2: "aminmax _aminmax norm native_norm linalg_vector_norm linalg__powsum",
    3: "dist renorm mse_loss multi_margin_loss",
    4: "var std var_mean std_mean logsumexp logcumsumexp _logcumsumexp allclose soft_margin_loss",
    5: "smooth_l1_loss huber_loss",
    8: "binary_cross_entropy binary_cross_entropy_with_logits",
}


def per_input_element(flops: int) -> Formula:
    return lambda call: FREE if call.is_integer else arithmetic(flops * stored(call.first))


for _flops, _names in _FLOPS_PER_INPUT_ELEMENT.items():
    formula(_names)(per_input_element(_flops))


@formula(
    "mse_loss_backward smooth_l1_loss_backward huber_loss_backward binary_cross_entropy_backward "
    "soft_margin_loss_backward multi_margin_loss_backward multilabel_margin_loss_backward _ctc_loss_backward"
)
def loss_backward(call: Call) -> Cost:
    return arithmetic(3 * call.out.numel())


@formula("nll_loss_forward nll_loss2d_forward nll_loss_backward nll_loss2d_backward")
def picked_loss(call: Call) -> Cost:
    return arithmetic(call.get("target").numel())


@formula("multilabel_margin_loss_forward")
def pairwise_margin_loss(call: Call) -> Cost:
    return arithmetic(3 * call.first.numel() * call.first.size(-1))


@formula("_ctc_loss _cudnn_ctc_loss miopen_ctc_loss")
def ctc_loss(call: Call) -> Cost:
    # Each of the 2S + 1 states takes a log-sum of three predecessors at each step.
    lengths = zip(call.get("input_lengths"), call.get("target_lengths"), strict=True)
    return arithmetic(sum(10 * int(steps) * (2 * int(labels) + 1) for steps, labels in lengths))


@formula("trace")
def trace(call: Call) -> Cost:
    return FREE if call.is_integer else arithmetic(min(call.first.shape))


def _comparisons(call: Call, elements: int, among: int) -> Cost:
    return FREE if call.is_integer else arithmetic(elements * math.ceil(math.log2(max(among, 2))))


@formula("sort")
def sort(call: Call) -> Cost:
    return _comparisons(
        call, call.first.numel(), call.first.size(call.get("dim", default=-1)) if call.first.dim() else 1
    )


@formula("topk")
def top(call: Call) -> Cost:
    return _comparisons(call, call.first.numel(), call.get("k"))


@formula("_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive isin")
def unique(call: Call) -> Cost:
    return _comparisons(call, call.first.numel(), call.first.numel())


@formula("searchsorted bucketize")
def search(call: Call) -> Cost:
    return _comparisons(call, call.out.numel(), call.get("sorted_sequence", "boundaries").size(-1))


@formula("scatter scatter_add scatter_reduce")
def scatter(call: Call) -> Cost:
    copies = "reduce" not in call.positions and call.name.rstrip("_") == "aten::scatter"
    return FREE if copies or call.is_integer else arithmetic(call.get("index").numel())


@formula("index_add index_reduce")
def indexed_add(call: Call) -> Cost:
    return FREE if call.is_integer else arithmetic(call.get("source").numel())


@formula("index_put _index_put_impl _unsafe_index_put put _unsafe_masked_index_put_accumulate")
def indexed_write(call: Call) -> Cost:
    adds = call.get("accumulate", default="accumulate" not in call.positions) and not call.is_integer
    return arithmetic(call.get("values", "source").numel()) if adds else FREE


@formula("_embedding_bag _embedding_bag_forward_only")
@formula(
    "embedding_bag_byte embedding_bag_4bit embedding_bag_byte_rowwise_offsets embedding_bag_4bit_rowwise_offsets "
    "embedding_bag_2bit_rowwise_offsets",
    "quantized",
)
def embedding_bag(call: Call) -> Cost:
    return arithmetic(call.get("indices").numel() * call.out.size(-1) * (1 + call.has("per_sample_weights")))


@formula("_embedding_bag_per_sample_weights_backward")
def embedding_bag_weights_backward(call: Call) -> Cost:
    return arithmetic(2 * call.get("indices").numel() * call.first.size(-1))


@formula("embedding_renorm")
def embedding_renorm(call: Call) -> Cost:
    return arithmetic(3 * call.get("indices").numel() * call.first.size(-1))


@formula("_cdist_forward _euclidean_dist _pdist_forward")
def distances(call: Call) -> Cost:
    # A difference, a power and an add for each coordinate of each pair.
    return arithmetic(3 * call.out.numel() * call.first.size(-1))


@formula("_cdist_backward _pdist_backward")
def distances_backward(call: Call) -> Cost:
    return arithmetic(3 * call.first.numel() * call.out.size(-1))


_BOX_OVERLAP = 12


@formula("nms qnms", "torchvision")
def suppression(call: Call) -> Cost:
    boxes = vectors(call.first)
    return arithmetic(_BOX_OVERLAP * boxes * (boxes - 1) // 2)
