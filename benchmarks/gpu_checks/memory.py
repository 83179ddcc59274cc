"""Peak memory against the allocator's own events or peak."""

import gc

import torch
from torch import nn

from moduleprofiler import ModuleProfiler

from ._models import decoder, vision

counting = ModuleProfiler(timing=False, progress=False)


def growth(function, device):
    """How far the allocated memory rises above what is held before."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profiler:
        function()
    held = peak = 0
    for event in sorted((e for e in profiler.events() if e.cpu_parent is None), key=lambda e: e.time_range.start):
        held += event.cpu_memory_usage
        peak = max(peak, held)
    return peak


@torch.no_grad()
def inference(device):
    rms = nn.RMSNorm(4096, device=device, dtype=torch.bfloat16), torch.ones(64, 4096, device=device).bfloat16()
    for name, (model, x) in {
        "ResNet-50": vision(device, 64),
        "Decoder": decoder(device, 4, 2048),
        "RMSNorm": rms,
    }.items():
        peak = counting.profile(model.eval(), x).memory.peak_activation_bytes
        yield f"{name}: peak of activations", peak, growth(lambda: model(x), device), 0.1  # noqa: B023


def training(device):
    for name, (model, x) in {"ResNet-50": vision(device, 64), "Decoder": decoder(device, 4, 2048)}.items():
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)

        def loss(model=model, x=x):
            return model(x).sum() if x.is_floating_point() else model(x, labels=x, use_cache=False).loss

        def step(optimizer=optimizer, loss=loss):
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()

        memory = counting.profile_training(model, loss, optimizer).memory
        step()
        held = memory.weight_bytes + memory.buffer_bytes + memory.input_bytes + memory.optimizer_bytes
        yield f"{name}: peak of an AdamW step", memory.peak_bytes, held + growth(step, device), 0.05


@torch.no_grad()
def decoding(device):
    model, ids = decoder(device, 16, 4096)
    output = model.eval()(ids, use_cache=True, logits_to_keep=1)
    name = "cache" if "cache" in output else "past_key_values"
    step = {"input_ids": ids[:, :1], name: output[name], "use_cache": True}
    memory = counting.profile(model, **step).memory
    held = memory.weight_bytes + memory.buffer_bytes + memory.input_bytes
    yield "Decode step: peak with the cache", memory.peak_bytes, held + growth(lambda: model(**step), device), 0.02


CHECKS = [inference, training, decoding]
