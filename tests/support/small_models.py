"""Small models of the kinds that profilers get wrong. The expected counts are arithmetic."""

from dataclasses import dataclass, field

import torch
from torch import nn, randn
from torch.nn import functional as F
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence
from torchvision.ops import DeformConv2d

from .models import Net, dense


@dataclass
class Case:
    model: nn.Module
    args: tuple
    params: int
    macs: int
    kwargs: dict = field(default_factory=dict)


def wrapped(layer, *args, params, macs):
    return Case(nn.Sequential(layer), args, params, macs)


def function(body, *args, macs):
    return Case(Net(lambda _, *operands: body(*operands)), args, 0, macs)


def around_dense(body, argument=None):
    """A 128→16 layer on three rows, reached in some awkward way."""
    return Case(
        Net(body, fc=dense(128, 16)), (randn(3, 128) if argument is None else argument,), 128 * 16, 3 * 128 * 16
    )


class Stem(nn.Conv2d):
    pass


class Repeat(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = dense(64, 64)

    def forward(self, x, *, rounds):
        for _ in range(rounds):
            x = self.fc(x)
        return x


class Box:
    def __init__(self, value):
        self.value = value


def tied():
    first, second = dense(64, 64), dense(64, 64)
    second.weight = first.weight
    return Case(nn.Sequential(first, second), (randn(3, 64),), 64 * 64, 2 * 3 * 64 * 64)


def under_two_parents():
    core = dense(64, 64)
    return Case(nn.Sequential(nn.Sequential(core), nn.Sequential(core)), (randn(3, 64),), 64 * 64, 2 * 3 * 64 * 64)


def mixed_modes():
    model = nn.Sequential(nn.Conv2d(64, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Sequential(nn.BatchNorm2d(4)))
    model[2].eval()
    return Case(model, (randn(2, 64, 5, 5),), 4 * 64 * 9 + 2 * 8, 2 * 3 * 3 * 4 * 64 * 9)


def in_inference_mode(net, x):
    with torch.inference_mode():
        return net.fc(x)


def two_layers(first):
    weights = 128 * 64 + 64 * 8
    return Case(nn.Sequential(first, dense(64, 8)), (randn(3, 128),), weights, 3 * weights)


LSTM_WEIGHTS = 2 * 4 * 128 * (96 + 128) + 2 * 4 * 128 * (256 + 128)
GRU_WEIGHTS = 3 * 128 * (160 + 128)
ENCODER_WEIGHTS = 4 * 128 * 128 + 2 * 128 * 192

CASES = {
    "conv_then_linear": lambda: Case(
        nn.Sequential(nn.Conv2d(32, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 10)),
        (randn(2, 32, 6, 6),),
        params=8 * 32 * 9 + 8 + 128 * 10 + 10,
        macs=2 * (4 * 4 * 8 * 32 * 9 + 128 * 10),
    ),
    "linear_with_extra_axes": lambda: wrapped(dense(128, 16), randn(2, 5, 3, 128), params=2048, macs=2 * 5 * 3 * 2048),
    "strided_transposed_conv": lambda: wrapped(
        nn.ConvTranspose2d(16, 6, 4, 2, 1, bias=False),
        randn(2, 16, 5, 7),
        params=16 * 6 * 16,
        macs=2 * 5 * 7 * 16 * 6 * 16,
    ),
    "unbatched_conv": lambda: wrapped(nn.Conv2d(12, 5, 3, bias=False), randn(12, 9, 11), params=540, macs=7 * 9 * 540),
    "resize_then_conv": lambda: Case(
        Net(
            lambda net, x: net.conv(F.interpolate(x, scale_factor=(2.0, 3.0))),
            conv=nn.Conv2d(8, 32, 3, 1, 1, bias=False),
        ),
        (randn(2, 8, 4, 4),),
        params=32 * 8 * 9,
        macs=2 * 8 * 12 * 32 * 8 * 9,
    ),
    "embedding": lambda: Case(
        nn.Sequential(nn.Embedding(50, 128), dense(128, 16)), (torch.arange(6),), 50 * 128 + 2048, 6 * 2048
    ),
    "stacked_bidirectional_lstm": lambda: wrapped(
        nn.LSTM(96, 128, 2, bias=False, bidirectional=True),
        randn(5, 2, 96),
        params=LSTM_WEIGHTS,
        macs=5 * 2 * LSTM_WEIGHTS,
    ),
    "packed_gru": lambda: Case(
        Net(lambda net, x: net.rnn(pack_padded_sequence(x, [6, 4, 2]))[1], rnn=nn.GRU(160, 128, bias=False)),
        (randn(6, 3, 160),),
        params=GRU_WEIGHTS,
        macs=(6 + 4 + 2) * GRU_WEIGHTS,
    ),
    "bilinear": lambda: Case(
        nn.Bilinear(128, 12, 7, bias=False), (randn(3, 128), randn(3, 12)), 7 * 128 * 12, 3 * 7 * (128 * 12 + 12)
    ),
    "conv_subclass": lambda: wrapped(Stem(8, 4, 3, bias=False), randn(2, 8, 7, 7), params=288, macs=2 * 5 * 5 * 288),
    "functional_conv": lambda: Case(
        Net(lambda net, x: F.conv2d(x, net.taps, stride=2), taps=nn.Parameter(randn(6, 8, 3, 3))),
        (randn(2, 8, 9, 9),),
        params=6 * 8 * 9,
        macs=2 * 4 * 4 * 6 * 8 * 9,
    ),
    "matmul_operator": lambda: function(lambda a, b: a @ b, randn(3, 5, 64), randn(3, 64, 7), macs=3 * 5 * 64 * 7),
    "matrix_vector": lambda: function(torch.matmul, randn(9, 128), randn(128), macs=9 * 128),
    "einsum": lambda: function(
        lambda a, b: torch.einsum("bqhd,bkhd->bhqk", [a, b]),
        randn(2, 5, 3, 64),
        randn(2, 7, 3, 64),
        macs=2 * 3 * 5 * 7 * 64,
    ),
    "causal_attention": lambda: function(
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        *randn(3, 2, 3, 10, 64),
        macs=2 * 2 * 3 * 100 * 64,
    ),
    "grouped_query_attention": lambda: function(
        lambda *qkv: F.scaled_dot_product_attention(*qkv, enable_gqa=True),
        randn(2, 6, 4, 64),
        *randn(2, 2, 2, 9, 64),
        macs=2 * 2 * 6 * 4 * 9 * 64,
    ),
    "fused_encoder_layer": lambda: wrapped(
        nn.TransformerEncoderLayer(128, 2, 192, dropout=0.0, batch_first=True).requires_grad_(False),
        randn(2, 32, 128),
        params=ENCODER_WEIGHTS + 4 * 128 + 192 + 128 + 4 * 128,
        macs=2 * 32 * ENCODER_WEIGHTS + 2 * 2 * 32 * 32 * 128,
    ),
    "flex_attention": lambda: function(flex_attention, *randn(3, 1, 2, 16, 64), macs=2 * 2 * 16 * 16 * 64),
    "deformable_conv": lambda: Case(
        DeformConv2d(8, 256, 3, bias=False),
        (randn(2, 8, 6, 6), torch.zeros(2, 18, 4, 4)),
        256 * 72,
        2 * 4 * 4 * 256 * 72,
    ),
    "tied_weights": tied,
    "module_under_two_parents": under_two_parents,
    "loose_parameters": lambda: Case(
        Net(
            lambda net, x: net.fc(x) + net.shifts[0] + net.shifts[1] + net.offset,
            fc=dense(256, 16),
            shifts=nn.ParameterList([randn(16), randn(16)]),
            offset=nn.Parameter(randn(16)),
        ),
        (randn(3, 256),),
        params=256 * 16 + 3 * 16,
        macs=3 * 256 * 16,
    ),
    "frozen_layer": lambda: two_layers(dense(128, 64).requires_grad_(False)),
    "lazy_layer": lambda: wrapped(nn.LazyLinear(16, bias=False), randn(3, 128), params=2048, macs=3 * 2048),
    "pruned_conv": lambda: wrapped(
        prune.l1_unstructured(nn.Conv1d(16, 8, 3, bias=False), "weight", 0.5),
        randn(2, 16, 102),
        params=384,
        macs=200 * 384,
    ),
    "quantised_linear": lambda: Case(
        torch.ao.quantization.quantize_dynamic(nn.Sequential(dense(128, 16)), {nn.Linear}),
        (randn(3, 128),),
        2048,
        3 * 2048,
    ),
    "root_is_a_layer": lambda: Case(nn.Conv1d(16, 8, 3, bias=False), (randn(2, 16, 12),), 384, 2 * 10 * 384),
    "child_called_by_keyword": lambda: around_dense(lambda net, x: net.fc(input=x)),
    "keyword_only_option": lambda: Case(Repeat(), (randn(2, 64),), 64 * 64, 3 * 2 * 64 * 64, {"rounds": 3}),
    "dict_with_text": lambda: around_dense(
        lambda net, batch: net.fc(batch["signal"]), {"signal": randn(3, 128), "tags": [{"split": "dev"}]}
    ),
    "plain_object_as_output": lambda: Case(
        Net(lambda net, x: net.inner(x)[0].value, inner=Net(lambda net, x: (Box(net.fc(x)), None), fc=dense(128, 16))),
        (randn(3, 128),),
        params=2048,
        macs=3 * 2048,
    ),
    "bfloat16": lambda: wrapped(dense(128, 16).bfloat16(), randn(3, 128).bfloat16(), params=2048, macs=3 * 2048),
    "scripted_child": lambda: two_layers(torch.jit.script(dense(128, 64))),
    "compiled": lambda: Case(
        torch.compile(nn.Sequential(dense(128, 16)), backend="eager"), (randn(3, 128),), 2048, 3 * 2048
    ),
    "inference_mode": lambda: around_dense(in_inference_mode),
    "huge_on_meta": lambda: wrapped(
        nn.Linear(70001, 50001, bias=False, device="meta"),
        torch.empty(4097, 70001, device="meta"),
        params=70001 * 50001,
        macs=4097 * 70001 * 50001,
    ),
    "mixed_modes": mixed_modes,
}
