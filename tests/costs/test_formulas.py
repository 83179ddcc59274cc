"""Formulas against independent counts. With all-ones operands, a product's outputs sum to its number of terms."""

import math
import random

import pytest
import torch
from torch import nn, ones, randn
from torch._subclasses import FakeTensorMode
from torch.ao import quantization
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence

from moduleprofiler import ModuleProfiler
from moduleprofiler.capture.watching.operators import describe

from ..support.models import Net, cost_of, count, dry, total

aten = torch.ops.aten


def needs(name):
    return pytest.mark.skipif(not hasattr(aten, name), reason=f"this torch has no {name}")


def macs_everywhere(function, *args):
    """The MACs on the CPU, on meta, in a dry run and under inference mode, which must agree."""
    on_meta = [arg.to("meta") for arg in args]
    costs = [cost_of(function, *args), cost_of(function, *on_meta), cost_of(function, *args, profile=dry)]
    with torch.inference_mode():
        costs.append(cost_of(function, *args))
    assert len({macs for macs, _ in costs}) == 1
    assert max(flops for _, flops in costs) <= 1.01 * min(flops for _, flops in costs)
    return costs[0][0]


@pytest.mark.parametrize("seed", range(30))
def test_convolutions(seed):
    rng = random.Random(seed)
    rank, groups, transposed = rng.randint(1, 3), rng.randint(1, 3), rng.random() < 0.5
    inputs, outputs = groups * rng.randint(1, 3), groups * rng.randint(1, 3)
    kernel, stride, dilation = ([rng.randint(1, 3) for _ in range(rank)] for _ in range(3))
    x = ones(*[2][: rng.randint(0, 1)], inputs, *(rng.randint(7, 9) for _ in range(rank)))
    weight = ones(inputs, outputs // groups, *kernel) if transposed else ones(outputs, inputs // groups, *kernel)
    convolve = getattr(F, f"conv{'_transpose' * transposed}{rank}d")

    def function(x, weight):
        return convolve(x, weight, stride=stride, dilation=dilation, groups=groups)

    assert macs_everywhere(function, x, weight) == function(x, weight).sum()


@pytest.mark.parametrize("seed", range(30))
def test_broadcast_products(seed):
    rng = random.Random(seed)
    n, k, m = (rng.randint(2, 6) for _ in range(3))
    left = rng.choice([(k,), (n, k), (3, n, k), (2, 1, n, k)])
    right = rng.choice([(k,), (k, m), (3, k, m), (1, 3, k, m)])
    assert macs_everywhere(torch.matmul, ones(left), ones(right)) == (ones(left) @ ones(right)).sum()


PRODUCTS = {
    "addmm_": (lambda a, b: a.new_zeros(3, 5).addmm_(a, b), (3, 4), (4, 5)),
    "mm out": (lambda a, b: torch.mm(a, b, out=a.new_empty(0)), (3, 4), (4, 5)),
    "addmv": (lambda a, b: torch.addmv(a.new_zeros(3), a, b), (3, 4), (4,)),
    "vdot": (torch.vdot, (7,), (7,)),
    "inner": (torch.inner, (2, 3, 4), (5, 4)),
    "addbmm": (lambda a, b: torch.addbmm(a.new_zeros(3, 5), a, b), (2, 3, 4), (2, 4, 5)),
    "baddbmm": (lambda a, b: torch.baddbmm(a.new_zeros(()), a, b), (2, 3, 4), (2, 4, 5)),
    "tensordot": (lambda a, b: torch.tensordot(a, b, 2), (2, 3, 4), (3, 4, 5)),
    "einsum": (lambda a, b: torch.einsum("abc,cbd->da", a, b), (2, 3, 4), (4, 3, 5)),
    "conv_tbc": (lambda x, w: torch.conv_tbc(x, w, x.new_zeros(5)), (9, 2, 4), (3, 4, 5)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_other_products(name):
    function, *shapes = PRODUCTS[name]
    operands = list(map(ones, shapes))
    assert cost_of(function, *operands)[0] == function(*operands).sum()


@pytest.mark.parametrize("layout", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_sparse_products_count_stored_elements(layout):
    a, b = (randn(6, 7) > 0.5).float(), (randn(7, 5) > 0.5).float()
    assert cost_of(torch.sparse.mm, layout(a), ones(7, 5))[0] == (a @ ones(7, 5)).sum()
    assert (
        total(dry(Net(lambda net, a: a @ net.dense, dense=nn.Parameter(ones(7, 5))), layout(a)), "macs") == 5 * a.sum()
    )
    assert cost_of(torch.mv, layout(a), ones(7))[0] == a.sum()
    assert cost_of(torch.sparse.mm, layout(a), layout(b))[0] == (a @ b).sum()


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_integer_and_scaled_products():
    assert cost_of(torch._int_mm, meta(32, 16, dtype=torch.int8), meta(16, 8, dtype=torch.int8))[0] == 32 * 16 * 8
    packed = meta(3, 16), meta(8, 16, dtype=torch.int8), meta(8)
    assert cost_of(torch._weight_int8pack_mm, *packed)[0] == 3 * 16 * 8
    a, b, scale = (
        meta(16, 32, dtype=torch.float8_e4m3fn),
        meta(48, 32, dtype=torch.float8_e4m3fn),
        meta(dtype=torch.float32),
    )
    assert (
        cost_of(lambda a, b: torch._scaled_mm(a, b.T, scale, scale, out_dtype=torch.bfloat16), a, b)[0] == 16 * 32 * 48
    )


@needs("_grouped_mm")
@pytest.mark.parametrize(
    ("left", "right", "offsets"),
    [
        ((24, 8), (3, 8, 16), [8, 16, 24]),
        ((3, 8, 16), (16, 24), [8, 16, 24]),
        ((8, 24), (24, 16), [8, 16, 24]),
        ((3, 8, 8), (3, 8, 16), None),
    ],
)
def test_grouped_products(left, right, offsets):
    def function(a, b):
        return torch._grouped_mm(a, b, offsets and torch.tensor(offsets, dtype=torch.int32, device=a.device))

    assert macs_everywhere(function, ones(left), ones(right)) == function(ones(left), ones(right)).sum()


@pytest.mark.parametrize("seed", range(15))
def test_attention_equals_its_two_products(seed):
    rng = random.Random(seed)
    heads, groups, queries, keys, width = (
        rng.randint(1, 3),
        rng.randint(1, 2),
        rng.randint(2, 9),
        rng.randint(2, 9),
        64,
    )
    q, k, v = (
        randn(2, heads * groups, queries, width),
        randn(2, heads, keys, width),
        randn(2, heads, keys, rng.choice([64, 96])),
    )
    options = rng.choice([{}, {"is_causal": True}, {"attn_mask": ones(queries, keys, dtype=torch.bool)}])

    def by_hand(q, k, v):
        return (q @ k.repeat_interleave(groups, 1).mT / 8).softmax(-1) @ v.repeat_interleave(groups, 1)

    def fused(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)

    expected = 2 * heads * groups * queries * keys * (width + v.size(-1))
    assert (
        cost_of(fused, q, k, v)[0]
        == cost_of(fused, q, k, v, profile=dry)[0]
        == cost_of(by_hand, q, k, v)[0]
        == expected
    )
    with sdpa_kernel(SDPBackend.MATH):
        unfused = cost_of(fused, q, k, v)
    assert cost_of(fused, q, k, v) == cost_of(fused, q, k, v, profile=dry) == unfused


@pytest.mark.parametrize(
    "kernel",
    [
        aten._scaled_dot_product_flash_attention,
        lambda *qkv: aten._scaled_dot_product_efficient_attention(*qkv, None, False),
        lambda *qkv: aten._scaled_dot_product_cudnn_attention(*qkv, None, False),
        lambda *qkv: aten._flash_attention_forward(
            *(t.transpose(1, 2) for t in qkv), None, None, 5, 7, 0.0, False, False
        ),
        lambda *qkv: aten._efficient_attention_forward(*(t.transpose(1, 2) for t in qkv), *[None] * 5, 0.0, 0),
    ],
)
def test_cuda_attention_kernels(kernel):
    assert cost_of(kernel, meta(2, 3, 5, 16), meta(2, 3, 7, 16), meta(2, 3, 7, 16))[0] == 2 * 2 * 3 * 5 * 7 * 16


@pytest.mark.parametrize(
    ("kind", "mode", "projection"), [(nn.LSTM, 2, 0), (nn.LSTM, 2, 3), (nn.GRU, 3, 0), (nn.RNN, 1, 0)]
)
def test_cudnn_rnn_equals_the_unfused_layers(kind, mode, projection):
    layers = kind(6, 8, 2, bidirectional=True, device="meta", **({"proj_size": projection} if projection else {}))
    weights, x = list(layers.parameters()), meta(5, 2, 6, dtype=torch.float32)
    state, cell = x.new_empty(4, 2, projection or 8), x.new_empty(4, 2, 8) if kind is nn.LSTM else None

    def fused(x):
        return aten._cudnn_rnn(
            x, weights, len(weights) // 4, None, state, cell, mode, 8, projection, 2, False, 0.0, False, True, [], None
        )

    unfused = count(layers, x)
    assert cost_of(fused, x) == (total(unfused, "macs"), total(unfused, "flops"))


def test_cuda_lstm_cell_and_batch_norm():
    gates, state, bias = meta(2, 32), meta(2, 8), meta(32)
    assert cost_of(aten._thnn_fused_lstm_cell, gates, gates, state, bias, bias) == (0, 2 * 8 * (13 + 8))
    x, channel = meta(2, 3, 4, 4, dtype=torch.float32), meta(3, dtype=torch.float32)
    assert cost_of(lambda x: aten.cudnn_batch_norm(x, *[channel] * 4, False, 0.1, 1e-5), x) == (0, 4 * 96)


@pytest.mark.parametrize("seed", range(20))
def test_recurrent_layers_use_each_matrix_once_a_step(seed):
    rng = random.Random(seed)
    kind = rng.choice([nn.LSTM, nn.LSTM, nn.GRU, nn.RNN])
    flags = {name: rng.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    projection = {"proj_size": 3} if kind is nn.LSTM and rng.random() < 0.3 else {}
    layers = kind(6, 8, rng.randint(1, 3), **flags, **projection)
    lengths = rng.choice([None, [4, 2, 1]])

    def body(net, x):
        return net.layers(x if lengths is None else pack_padded_sequence(x.transpose(0, 1), lengths))

    reports = [profile(Net(body, layers=layers), randn(3, 4, 6)) for profile in (count, dry)]
    matrices = sum(weight.numel() for weight in layers.parameters() if weight.dim() == 2)
    assert {total(report, "macs") for report in reports} == {(sum(lengths) if lengths else 12) * matrices}
    assert total(reports[0], "flops") == total(reports[1], "flops")


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
@pytest.mark.parametrize("kind", [nn.Linear, nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_dynamic_quantisation_keeps_the_counts(kind, dtype):
    model = nn.Sequential(kind(16, 8, 2, bidirectional=True) if kind in (nn.LSTM, nn.GRU) else kind(16, 8))
    x = randn(5, 2, 16) if kind in (nn.LSTM, nn.GRU) else randn(5, 16)
    before, after = count(model, x), count(quantization.quantize_dynamic(model, {kind}, dtype), x)
    assert [total(after, name) for name in ("params", "macs", "flops")] == [
        total(before, n) for n in ("params", "macs", "flops")
    ]
    sizes = (p.numel() * (dtype.itemsize if p.dim() == 2 else 4) for p in model.parameters())
    assert total(after, "param_bytes") == sum(sizes)


def test_static_quantisation_keeps_the_counts():
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, groups=4), nn.Flatten(), nn.Linear(8, 4)
    model, x = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval(), randn(2, 3, 8, 8)
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    observed = quantization.prepare(model)
    observed(x)
    report = ModuleProfiler(iterations=1, strict=True).profile(quantization.convert(observed), x)
    assert total(report, "params") == (8 * 27 + 8) + (8 * 18 + 8) + (32 + 4)
    assert total(report, "macs") == 2 * (36 * 8 * 27 + 8 * 18 + 32)
    assert total(report, "param_bytes") == 8 * 27 + 8 * 18 + 32 + 4 * (8 + 8 + 4)


def test_quantised_embedding():
    model = nn.Sequential(nn.Embedding(50, 16))
    quantised = quantization.quantize_dynamic(model, {nn.Embedding: quantization.float_qparams_weight_only_qconfig})
    report = count(quantised, torch.arange(5))
    assert (total(report, "params"), total(report, "param_bytes")) == (800, 800)


@pytest.mark.parametrize(
    ("function", "shape", "flops"),
    [
        (torch.relu, (4, 8), 32),
        (lambda x: x.clone().sigmoid_(), (4, 8), 32),
        (F.gelu, (4, 8), 5 * 32),
        (lambda x: x[:, :1] + x[:1], (4, 8), 32),
        (lambda x: x.long() + 1, (4, 8), 0),
        (lambda x: torch.cat([x, x.T.contiguous().view(4, 8)]), (4, 8), 0),
        (lambda x: x.softmax(-1), (4, 8), 5 * 32),
        (lambda x: F.layer_norm(x, [8], ones(8), ones(8)), (4, 8), 7 * 32),
        (lambda x: x.mean(0), (4, 8), 32),
        (lambda x: F.max_pool2d(x, 3, 2), (1, 2, 7, 7), 2 * 9 * 9),
        (lambda x: F.adaptive_avg_pool2d(x, (2, 3)), (1, 1, 5, 6), (3 + 3) * (2 + 2 + 2)),
        (lambda x: F.interpolate(x, size=(6, 6), mode="bilinear"), (1, 1, 3, 3), 36 * 8),
        (lambda x: F.interpolate(x, size=(6, 6)), (1, 1, 3, 3), 0),
        (torch.fft.rfft, (3, 256), int(3 * 2.5 * 256 * 8)),
        (lambda x: torch.fft.fft2(x.cfloat()), (8, 16), 5 * 128 * 7),
        (torch.linalg.inv, (2, 6, 6), 2 * 2 * 6**3),
        (lambda x: x.sort(), (4, 8), 32 * 3),
    ],
)
def test_flops_without_macs(function, shape, flops):
    assert cost_of(function, randn(shape)) == cost_of(function, randn(shape), profile=dry) == (0, flops)


def test_a_bias_adds_flops_and_no_macs():
    for x in (randn(6, 4), randn(3, 2, 4).transpose(0, 1)):
        assert cost_of(F.linear, x, ones(5, 4), ones(5)) == (120, 2 * 120 + 30)


def test_linear_algebra_is_counted():
    def function(x):
        square = x @ x.T + torch.eye(5)
        factor = torch.linalg.cholesky(square)
        unary = ("svd", "qr", "eigh", "eig", "det", "slogdet", "pinv", "matrix_exp", "lu", "svdvals", "matrix_norm")
        results = [getattr(torch.linalg, name)(square) for name in unary]
        results += [torch.linalg.solve(square, x), torch.linalg.lstsq(square, x), torch.cholesky_solve(x, factor)]
        return results, torch.linalg.solve_triangular(factor, x, upper=False), torch.cdist(x, x), torch.pdist(x)

    operators = count(Net(lambda _, x: function(x)), randn(5, 3)).operators("operator").set_index("operator")
    assert operators.flops["aten::linalg_cholesky_ex"] == 5**3 // 3
    assert operators.flops["aten::linalg_solve_triangular"] == 5 * 5 * 3


# Test hooks and rare kernels. In a model, each would be listed as uncounted.
LEFT_OUT = ("_test_", "_foobar", "_make_dep", "_functional_sym", "hash_tensor", "_jvp", "_grad", "_search", "_spsolve")
LEFT_OUT += ("_sparse_semi_structured_apply", "_sparse_semi_structured_tile", "_foreach_mm", "mkldnn_linear_backward_")


def test_torchs_own_operator_list_has_no_gaps():
    missing = set()
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = qualified.partition("::")
        name, _, overload = rest.partition(".")
        if namespace in ("aten", "quantized") and not any(
            part in name for part in (*LEFT_OUT, "_unpack", "make_quantized")
        ):
            operator = describe(getattr(getattr(getattr(torch.ops, namespace), name), overload or "default"))
            if operator.formula is None and not operator.is_composite:
                missing.add(operator.name)
    assert sorted(missing) == []


def layer_cases():
    """Every layer of torch.nn that a few usual arguments can build and run."""
    arguments = [(), (2,), (4,), (2, 2), (4, 4), (2, 4), (4, 4, 3), (4, 4, 4), (1, 0.5), (2, 0.5)]
    shapes = [(2, 4), (2, 4, 4), (2, 4, 4, 4), (2, 4, 4, 4, 4)]
    for name in sorted(nn.modules.__all__):
        if "Transformer" not in name and "Lazy" not in name:
            yield name, [(a, [shape] * n) for a in arguments for shape in shapes for n in (1, 2, 3)]


def test_torch_nn_is_counted_forward_and_backward():
    covered = 0
    for name, attempts in layer_cases():
        for arguments, shapes in attempts:
            inputs = [torch.rand(shape, requires_grad=True) for shape in shapes]
            try:
                layer = getattr(nn, name)(*arguments)

                def step(layer=layer, inputs=inputs):
                    output = layer(*inputs)
                    return (output[0] if isinstance(output, tuple) else output).sum()

                step().backward()
            except Exception:
                continue
            assert not ModuleProfiler(timing=False).profile_training(layer, step).uncounted, name
            assert not count(layer, *inputs).uncounted, name
            covered += 1
            break
    assert covered >= 105


def test_nested_tensors_count_their_real_lengths():
    layer = nn.Linear(4, 6)
    for layout in (torch.strided, torch.jagged):
        report = count(layer, torch.nested.nested_tensor([randn(2, 4), randn(5, 4)], layout=layout))
        assert total(report, "macs") == 7 * 24
        assert report.data.root["input_shapes"] == (((2, None, 4),),)


def test_traffic_and_intensity():
    root = count(nn.Linear(8, 4), randn(2, 8)).data.root
    assert (root["read_bytes"], root["written_bytes"]) == (4 * (16 + 32 + 4), 4 * 8)
    assert math.isclose(root["arithmetic_intensity"], (2 * 64 + 8) / 240)
    assert count(nn.Embedding(1000, 8), torch.arange(3)).data.root["read_bytes"] == 3 * 8 + 3 * 8 * 4


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build, though no GPU")
def test_fake_cuda_tensors():
    with FakeTensorMode(), torch.device("cuda"):
        try:
            layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.LSTMCell(16, 8)
        except RuntimeError:
            pytest.skip("this torch needs a CUDA driver to initialise fake weights")
        report = ModuleProfiler(strict=True).profile(nn.Sequential(*layers), torch.empty(2, 3, 4, 4))
    assert (total(report, "macs"), report.latency) == (2 * (16 * 27 + 32 * 24), None)
    assert "aten::_thnn_fused_lstm_cell" in set(report.operators().operator)
