"""Operators that do no arithmetic. Views are recognised by their schema and need no entry."""

from .call import Call
from .cost import FREE, Cost
from .registry import formula

# Bookkeeping and communication.
NAMESPACES = frozenset(
    {"prim", "profiler", "streams", "fsdp", "c10d", "c10d_functional", "_c10d_functional", "_dtensor"}
    | {"_c10d_functional_autograd"}
)

ALLOCATIONS = (
    "empty empty_like empty_strided empty_permuted empty_quantized new_empty new_empty_strided resize resize_as "
    "_resize_output _empty_affine_quantized _empty_per_channel_affine_quantized _efficientzerotensor"
)
# These write a tensor without reading one.
FILLS = (
    "zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full fill zero scalar_tensor arange range "
    "linspace logspace eye tril_indices triu_indices hann_window hamming_window bartlett_window blackman_window "
    "kaiser_window fft_fftfreq fft_rfftfreq _new_zeros_with_same_feature_meta from_file"
)
_RANDOM = (
    "rand rand_like randn randn_like randint randint_like randperm random uniform normal normal_functional bernoulli "
    "binomial poisson cauchy exponential geometric log_normal _standard_gamma _sample_dirichlet "
    "_fill_mem_eff_dropout_mask _cudnn_init_dropout_state _philox_key_fold_in _philox_key_split _philox_normal "
    "_philox_uniform"
)
# These read only what they return.
LOOKUPS = "embedding index index_select gather take masked_select _unsafe_index _unsafe_masked_index"
_COPIES = (
    "clone copy _to_copy _copy_from _copy_from_and_resize _lazy_clone _pin_memory lift _reshape_copy narrow_copy cat "
    "stack _stack _chunk_cat repeat repeat_interleave flip roll rot90 tril triu diag_embed block_diag complex "
    "constant_pad_nd pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle im2col max_unpool2d "
    "max_unpool3d where masked_fill masked_scatter index_copy index_fill nonzero nonzero_static slice_scatter "
    "select_scatter diagonal_scatter as_strided_scatter slice_backward select_backward diagonal_backward "
    "masked_scatter_backward _nested_select_backward _nested_sum_backward _sparse_sum_backward split_copy "
    "split_with_sizes_copy unbind_copy lu_unpack int_repr _pack_padded_sequence _conj_physical conj_physical "
    "reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d "
    "reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward replication_pad1d_backward "
    "replication_pad2d_backward replication_pad3d_backward"
)
_LAYOUT_CHANGES = (
    "_to_dense _to_sparse _to_sparse_bsc _to_sparse_bsr _to_sparse_csc _to_sparse_csr _to_sparse_semi_structured "
    "_coalesce _coalesced sparse_mask sparse_coo_tensor sparse_compressed_tensor _sparse_coo_tensor_with_dims "
    "_sparse_coo_tensor_with_dims_and_tensors _sparse_compressed_tensor_with_dims copy_sparse_to_sparse _spdiags "
    "sparse_resize sparse_resize_and_clear resize_as_sparse _sparse_mask_projection _cslt_compress "
    "_convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo to_mkldnn _mkldnn_reshape _mkldnn_transpose "
    "mkldnn_reorder_conv2d_weight mkldnn_reorder_conv3d_weight _cudnn_rnn_flatten_weight _convert_weight_to_int4pack "
    "_convert_weight_to_int4pack_for_cpu _dyn_quant_pack_4bit_weight _make_per_tensor_quantized_tensor "
    "_make_per_channel_quantized_tensor to_padded_tensor _nested_from_padded _nested_from_padded_tensor "
    "_nested_from_padded_and_nested_example _nested_tensor_from_mask _nested_tensor_from_tensor_list "
    "_jagged_to_padded_dense_forward _padded_dense_to_jagged_forward"
)
# Views whose schemas do not say so.
UNMARKED_VIEWS = "_unsafe_view unsafe_split unsafe_split_with_sizes set shallow_copy_data"
QUERIES = (
    "_local_scalar_dense is_same_size is_set_to is_pinned is_coalesced _nnz _dimI _dimV dense_dim sparse_dim q_scale "
    "q_zero_point qscheme q_per_channel_axis q_per_channel_scales q_per_channel_zero_points _fused_sdp_choice "
    "_has_same_storage_numel _use_cudnn_ctc_loss _use_miopen_ctc_loss _linalg_check_errors _assert_async "
    "_assert_scalar _assert_tensor_metadata _functional_assert_async _functional_assert_scalar sym_constrain_range "
    "sym_constrain_range_for_size _validate_compressed_sparse_indices record_stream _print _nested_tensor_size "
    "_nested_tensor_strides _nested_tensor_storage_offsets _nested_tensor_from_mask_left_aligned _nested_get_offsets "
    "_nested_get_lengths _nested_get_ragged_idx _nested_get_min_seqlen _nested_get_max_seqlen "
    "_nested_get_jagged_dummy _nested_compute_contiguous_strides_offsets sym_size sym_stride sym_numel "
    "sym_storage_offset sym_is_contiguous is_contiguous is_strides_like_format is_non_overlapping_and_dense size "
    "stride numel dim storage_offset"
)


@formula(" ".join((ALLOCATIONS, FILLS, _RANDOM, LOOKUPS, _COPIES, _LAYOUT_CHANGES, UNMARKED_VIEWS, QUERIES)))
@formula("cat cat_out dropout embedding_byte embedding_4bit linear_unpack linear_unpack_fp16", "quantized")
@formula("convert_element_type", "prims")
def no_arithmetic(call: Call) -> Cost:
    return FREE


def qualified(*groups: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for group in groups for name in group.split())
