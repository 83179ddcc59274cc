"""Dry runs beside real runs: the operators chosen, the MACs and the peak memory."""

import contextlib
import copy
from collections import Counter

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from moduleprofiler import ModuleProfiler

HALF, BRAIN = torch.float16, torch.bfloat16
# Hopper prefers cuDNN's attention, which holds as much as flash attention does. A dry run keeps Ampere's order.
AMPERE = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Attention(nn.Module):
    def __init__(self, width=64, key_heads=4, masked=False, **options):
        super().__init__()
        self.project = nn.Linear(64, (4 + 2 * key_heads) * width)
        self.width, self.key_heads, self.masked, self.options = width, key_heads, masked, options

    def forward(self, x):
        heads = self.project(x).unflatten(-1, (-1, self.width)).transpose(1, 2)
        mask = torch.ones(x.size(1), x.size(1), dtype=torch.bool, device=x.device).tril() if self.masked else None
        operands = heads.split([4, self.key_heads, self.key_heads], 1)
        return F.scaled_dot_product_attention(*operands, mask, enable_gqa=self.key_heads < 4, **self.options)


class First(nn.Sequential):
    def forward(self, x):
        return super().forward(x)[0]


class Loss(nn.Linear):
    def forward(self, x):
        logits = super().forward(x).flatten(0, 1)
        return F.cross_entropy(logits, torch.zeros_like(logits[:, 0], dtype=torch.long)) + F.mse_loss(x, x * 2)


def convolutions(norm):
    return nn.Sequential(
        *(nn.Conv2d(16, 32, 3, padding=1), norm, nn.SiLU(), nn.MaxPool2d(2), nn.Conv2d(32, 32, 3, groups=32)),
        *(nn.Hardswish(), nn.Upsample(scale_factor=2), nn.PixelShuffle(2), nn.ReflectionPad2d(1), nn.Conv2d(8, 8, 1)),
    )


def cases():
    """A name, a model, its input, and the dtype for autocast."""
    tokens, images = torch.randn(4, 100, 64), torch.randn(8, 16, 32, 32)
    last = images.contiguous(memory_format=torch.channels_last)
    for name, norm in {"batch norm": nn.BatchNorm2d(32), "group norm": nn.GroupNorm(4, 32)}.items():
        yield name, convolutions(norm), images, None
        yield f"{name}, channels last, fp16", convolutions(norm), last, HALF
    yield "batch norm, bf16", convolutions(nn.BatchNorm2d(32)), images, BRAIN
    for name, dtype in {"fp32": None, "fp16": HALF, "bf16": BRAIN}.items():
        yield f"encoder layer, {name}", nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), tokens, dtype
        yield f"losses, {name}", Loss(64, 512), tokens, dtype
    attentions = {
        "causal": Attention(is_causal=True),
        "masked": Attention(masked=True),
        "dropout": Attention(dropout_p=0.1),
        "odd width": Attention(20),
        "grouped": Attention(key_heads=2),
        "grouped and masked": Attention(key_heads=2, masked=True),
    }
    for name, model in attentions.items():
        yield f"attention, {name}, fp32", model, tokens, None
        yield f"attention, {name}, bf16", model, tokens, BRAIN
    yield "RMS norm", nn.Sequential(nn.Linear(64, 64), nn.RMSNorm(64), nn.Mish(), nn.Dropout()), tokens, None
    for kind in (nn.LSTM, nn.GRU):
        yield kind.__name__, First(kind(64, 128, 2, batch_first=True, bidirectional=True)), tokens, None
    yield "LSTM, fp16", First(nn.LSTM(64, 128)), tokens, HALF
    yield "LSTM cell", First(nn.LSTMCell(64, 128)), tokens[0], None
    yield "GRU cell", nn.GRUCell(64, 128), tokens[0], None


def run(profiler, model, x, optimizer):
    if optimizer is None:
        return profiler.profile(model, x)
    return profiler.profile_training(model, lambda: model(x).float().sum(), optimizer(model.parameters()))


def operators(report):
    calls = Counter()
    for record in report.data.operators:
        calls[f"{record['operator'].removeprefix('aten::')} {record['dtype']}"] += record["calls"]
    if "_cudnn_rnn float16" in calls:  # The real layer casts its weights into one buffer, by other copies.
        return Counter({name: count for name, count in calls.items() if "rnn" in name})
    return calls


def compared(name, device, model, x, autocast=None, optimizer=None):
    on_gpu = device.type == "cuda"
    # Not every CPU has kernels for an LSTM in bfloat16.
    autocast = autocast if on_gpu or not autocast else None if "LSTM" in name else BRAIN
    real = ModuleProfiler(timing=False, autocast=autocast)
    dry = ModuleProfiler(dry_run=True, target="cuda" if on_gpu else None, autocast=autocast)
    with sdpa_kernel(AMPERE) if on_gpu else contextlib.nullcontext():
        expected = run(real, copy.deepcopy(model).to(device), x.to(device), optimizer)
        got = run(dry, model, x, optimizer)
    extra, missing = operators(got) - operators(expected), operators(expected) - operators(got)
    yield (
        f"{name}: operators that differ",
        f"+{dict(extra)} -{dict(missing)}" if extra or missing else "none",
        "none",
        0,
    )
    macs = [sum(record["macs"] or 0 for record in report.data.operators) for report in (got, expected)]
    yield f"{name}: MACs", *macs, 0
    tolerance = 0.1 if got.data.has_note("dry-run-memory") else 0.02
    yield f"{name}: peak", got.memory.peak_activation_bytes, expected.memory.peak_activation_bytes, tolerance


def layers(device):
    for name, model, x, autocast in cases():
        yield from compared(name, device, model, x, autocast)
        yield from compared(f"{name}, training", device, model, x, autocast, torch.optim.SGD)


def optimizers(device):
    model, x = nn.Sequential(nn.Linear(256, 512), nn.Linear(512, 256)), torch.randn(2, 256)
    for name, optimizer in {
        "AdamW": torch.optim.AdamW,
        "fused AdamW": lambda weights: torch.optim.AdamW(weights, fused=True),
        "Adafactor": torch.optim.Adafactor,
    }.items():
        yield from compared(name, device, model, x, optimizer=optimizer)


def checks(device):
    yield from optimizers(device)
    yield from layers(device)
