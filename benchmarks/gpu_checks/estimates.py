"""Estimated against measured time, for real workloads on this machine's GPU.

    python benchmarks/gpu_checks/estimates.py [cpu]

On a CPU the workloads are tiny, and only show that the code runs.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

import moduleprofiler as mp

# For work that keeps the GPU busy, and for work that waits for Python, whose speed the catalogue cannot know.
BUSY, WAITING = 0.30, 0.60


class Workload(NamedTuple):
    name: str
    model: nn.Module
    run: Callable[[], torch.Tensor]
    tolerance: float = BUSY
    optimizer: torch.optim.Optimizer | None = None
    autocast: torch.dtype | None = None


class Block(nn.Module):
    """A decoder layer, with grouped queries and a gated feed-forward part."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.size = heads, width // heads
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.query, self.out = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, width // 2, bias=False)
        self.up, self.down = nn.Linear(width, 6 * width, bias=False), nn.Linear(3 * width, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norms[0](x)
        parts = (self.query(normed), *self.key_value(normed).chunk(2, -1))
        query, key, value = (part.unflatten(-1, (-1, self.size)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, hidden = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * hidden)


def _convolutional(width: int, *, is_separable: bool) -> nn.Module:
    def unit(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.SiLU() if is_separable else nn.ReLU(inplace=True)]

    layers = [*unit(3, width, 7, 2), nn.MaxPool2d(3, 2, 1)]
    for stage in range(4):
        for repeat in range(3):
            is_first = stage > 0 and repeat == 0
            outputs = width * (1 + is_first)
            inner = 4 * outputs if is_separable else outputs
            layers += unit(width, inner, 1) + unit(inner, inner, 3, 1 + is_first, inner if is_separable else 1)
            layers += unit(inner, outputs, 1)
            width = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def _workloads(device: torch.device) -> Iterator[Workload]:
    is_tiny = device.type == "cpu"
    half = torch.float32 if is_tiny else torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    autocast = None if is_tiny else half
    batch, side, width = (2, 32, 8) if is_tiny else (128, 224, 128)

    def inference(
        name: str, model: nn.Module, source: torch.Tensor, tolerance: float = BUSY, **more: object
    ) -> Workload:
        return Workload(name, model.eval(), lambda: model(source), tolerance, **more)

    def training(name: str, model: nn.Module, source: torch.Tensor, kind: type[torch.optim.Optimizer]) -> Workload:
        optimizer = kind(model.train().parameters(), lr=1e-5)
        return Workload(name, model, lambda: model(source).float().square().mean(), BUSY, optimizer, autocast)

    images = torch.randn(batch, 3, side, side, device=device)
    last = images.contiguous(memory_format=torch.channels_last)
    dense = _convolutional(width, is_separable=False).to(device)
    yield inference("convolutions, float32", dense, images)
    yield inference("convolutions, autocast", dense, images, autocast=autocast)
    yield inference("convolutions, one image", dense, images[:1], WAITING)
    yield inference("convolutions, channels last", dense.to(memory_format=torch.channels_last), last, autocast=autocast)
    yield training("convolutions, training", dense, last, torch.optim.SGD)
    separable = _convolutional(max(width // 4, 4), is_separable=True).to(device)
    yield inference("depthwise, autocast", separable, images, autocast=autocast)

    width, heads, tokens, layers = (32, 4, 16, 1) if is_tiny else (2048, 16, 2048, 6)
    with device:
        decoder = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        text = torch.randn(4, tokens, width)
        wide = nn.Sequential(*(nn.Linear(4 * width, 4 * width, bias=False, dtype=half) for _ in range(4 * layers)))
    yield inference("decoder, float32", decoder, text[:, : tokens // 4].contiguous())
    yield training("decoder, training", decoder, text, torch.optim.AdamW)
    decoder.zero_grad()
    decoder, text = decoder.to(half), text.to(half)
    yield inference("decoder, prefill", decoder, text)
    yield inference("decoder, long prefill", decoder, text.flatten(0, 1).repeat(2, 1)[None])
    yield inference("decoder, one token", decoder, text[:1, :1].contiguous(), WAITING)
    yield inference("streamed weights", wide, text.flatten()[: 4 * width].view(1, -1))


def _precision(workload: Workload, device: torch.device) -> contextlib.AbstractContextManager[object]:
    return torch.autocast(device.type, workload.autocast) if workload.autocast else contextlib.nullcontext()


def _measured_ms(workload: Workload, device: torch.device) -> float:
    samples = []
    for _ in range(10):
        started = time.perf_counter()
        with torch.set_grad_enabled(workload.optimizer is not None), _precision(workload, device):
            result = workload.run()
        if workload.optimizer is not None:
            result.backward()
            workload.optimizer.step()
            workload.optimizer.zero_grad()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        samples.append(1000 * (time.perf_counter() - started))
    return statistics.median(samples[3:])


def _report(workload: Workload) -> "mp.Report":
    profiler = mp.ModuleProfiler(timing=False, autocast=workload.autocast, progress=False)
    if workload.optimizer is None:
        return profiler.profile_call(workload.model, workload.run)
    return profiler.profile_training(workload.model, workload.run, workload.optimizer)


def checks(device: torch.device) -> Iterator[tuple[str, float, float, float]]:
    """Name, estimated ms, measured ms and the relative tolerance: from the catalogue, and then after calibration."""
    is_cpu = device.type == "cpu"
    name = "" if is_cpu else torch.cuda.get_device_name(device)
    runs = []
    for workload in _workloads(device):
        measured, report = _measured_ms(workload, device), _report(workload)
        runs.append((workload.name, report, measured, workload.tolerance))
        if name in mp.devices():
            yield f"{workload.name}, from the catalogue", report.estimate(name).latency_ms, measured, workload.tolerance
    calibrated = mp.calibrate(device, seconds=1 if is_cpu else 25, progress=False)
    for title, report, measured, tolerance in runs:
        yield f"{title}, calibrated", report.estimate(calibrated).latency_ms, measured, 3.0 if is_cpu else tolerance


if __name__ == "__main__":
    for title, estimated, measured, _ in checks(torch.device(sys.argv[1] if sys.argv[1:] else "cuda")):
        print(f"{title:50} {estimated:9.3f} ms estimated {measured:9.3f} ms measured {estimated / measured - 1:+6.0%}")
