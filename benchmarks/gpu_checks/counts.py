"""Counts against those of the same model on the CPU."""

import copy
import functools

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from moduleprofiler import ModuleProfiler

from ._models import Net

counting = ModuleProfiler(timing=False, progress=False, strict=True)


def step_counts(model, x, device):
    model, x = copy.deepcopy(model).to(device), x.detach().to(device).requires_grad_(x.requires_grad)

    def loss():
        output = model(x)
        return (output[0] if isinstance(output, tuple) else output).sum()

    return [[row["macs"], row["backward_macs"]] for row in counting.profile_training(model, loss).data.modules]


def layers(device):
    sequence, image = torch.rand(6, 2, 32), torch.rand(2, 8, 16, 16)
    again = Net(lambda net, x: checkpoint(net.inner, x, use_reentrant=True), inner=nn.Linear(32, 32))
    cases = {
        "Convolutions and batch norm": (
            nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, groups=8)),
            image,
        ),
        "LSTM": (nn.LSTM(32, 16, 2, bidirectional=True), sequence),
        "GRU": (nn.GRU(32, 16), sequence),
        "Encoder layer": (nn.TransformerEncoderLayer(32, 2, 64), sequence),
        "Norms and activations": (nn.Sequential(nn.Linear(32, 32), nn.RMSNorm(32), nn.Mish(), nn.SiLU()), sequence),
        "Reentrant checkpoint": (again, sequence.clone().requires_grad_()),
    }
    for name, (model, x) in cases.items():
        yield f"{name}: MACs by module", step_counts(model, x, device), step_counts(model, x, "cpu"), 0

    again, x = again.to(device), sequence.to(device).requires_grad_()
    with counting.record(again) as recording:
        again(x).sum().backward()
    yield "Reentrant checkpoint under record", recording.report.data.modules[1]["backward_macs"], 3 * 12 * 32 * 32, 0


def attention(device):
    x = torch.rand(2, 4, 128, 64, device=device, dtype=torch.bfloat16, requires_grad=True)
    model = Net(lambda _, x: F.scaled_dot_product_attention(x, x, x, is_causal=True))
    backends = ["MATH", "FLASH_ATTENTION", *(["EFFICIENT_ATTENTION", "CUDNN_ATTENTION"] * (device.type == "cuda"))]
    for backend in backends:
        with sdpa_kernel(getattr(SDPBackend, backend)):
            root = counting.profile_training(model, lambda: model(x).sum()).data.root
        forward = 2 * 2 * 4 * 128 * 128 * 64
        yield f"{backend}: MACs", [root["total_macs"], root["total_backward_macs"]], [forward, 2 * forward], 0


def mixed_precision(device):
    model, x = nn.Linear(64, 64).to(device), torch.rand(8, 64, device=device)
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler(device.type, 1.0)
    autocast = functools.partial(torch.autocast, device.type, torch.bfloat16)
    with counting.record(model) as recording:
        with autocast():
            loss = model(x).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    report = recording.report
    yield "A scaled, fused step has formulas", int(report.operators().flops.isna().sum()), 0, 0
    yield "Autocast inside the call is reported", report.environment["autocast"], "bfloat16", 0
    with autocast():
        casts = [(counting.profile(model, x).operators().operator == "aten::_to_copy").sum() for _ in range(2)]
    yield "Autocast casts the weights in every run", list(map(int, casts)), [3, 3], 0
    if device.type == "cuda" and torch.cuda.get_device_capability() >= (8, 0):
        yield "TF32 is reported", counting.profile(model, x).environment["tf32"], "convolutions", 0


def triton_kernel(device):
    if device.type == "cuda":
        from ._triton import doubled

        model, x = nn.Sequential(Net(lambda _, x: doubled(x)), nn.ReLU()), torch.rand(1 << 24, device=device)
        report = ModuleProfiler(iterations=2, kernels=True).profile(model, x)
        yield "A Triton kernel is listed under its module", [entry.module for entry in report.uncounted], ["0"], 0
        timed = report.kernels().query("module == '0' and self_device_time_ms > 0")
        yield "A Triton kernel has its time", len(timed), 1, 0


CHECKS = [layers, attention, mixed_precision, triton_kernel]
