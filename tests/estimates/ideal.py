"""A device that reaches its peaks and wastes nothing, so that arithmetic gives its times."""

import torch

from moduleprofiler import ModuleProfiler
from moduleprofiler.estimates.devices.device import Device
from moduleprofiler.estimates.timing.constants import fitted

NOTHING = 1e-6


def ideal(**constants):
    """100 TFLOP/s in 16 bits, 50 in TF32, 10 in float32, and 1,000 GB/s."""
    costs = (".load", ".store", ".row", ".element", ".tap", "_us", "cache.reach", ".rows_per_core")
    perfect = {name: 1.0 for name in fitted().shared if name.endswith((".share", ".bandwidth"))}
    free = {name: NOTHING for name in fitted().shared if name.endswith(costs)}
    tflops = {"float32": 10, "tf32": 50, "bfloat16": 100, "float16": 100}
    return Device("ideal", tflops, 1000, 16, cores=4, constants=perfect | free | {"overlap": 8} | constants)


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def dry(model, *inputs, **settings):
    return ModuleProfiler(dry_run=True, target="cuda", **settings).profile(model, *inputs)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)
