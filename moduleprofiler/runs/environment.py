"""The conditions of a run. It names neither the host nor the user."""

import contextlib
import functools
import platform
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import torch

from ..analyzers.parameters import Holding
from ..capture.processes import is_running
from ..capture.tensors import dtype_name
from ..records.data import Record
from ..version import __version__


@functools.cache
def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace").splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].replace("(R)", "").replace("(TM)", "").split())
    return platform.processor() or platform.machine()


def _device_name(device: torch.device) -> str:
    has_name = device.type in ("cuda", "xpu") and getattr(torch, device.type).is_available()
    return str(getattr(torch, device.type).get_device_name(device)) if has_name else device.type.upper()


def _hardware(devices: list[torch.device]) -> str:
    names = Counter(_device_name(device) for device in devices if device.type not in ("cpu", "meta"))
    return ", ".join(name if count == 1 else f"{count} × {name}" for name, count in names.items()) or _processor()


def devices_of(tensors: Iterable[torch.Tensor]) -> list[torch.device]:
    """Where the work happens: the host counts only if nothing lies elsewhere."""
    devices = sorted({tensor.device for tensor in tensors} - {torch.device("cpu"), torch.device("meta")}, key=str)
    return devices or [torch.device("cpu")]


def _dtypes(holdings: Iterable[Holding], inputs: list[Record]) -> str:
    """Those of the weights, the most used first, or else those of the inputs."""
    by_dtype: dict[torch.dtype, int] = {}
    for holding in holdings:
        if holding.is_parameter:
            by_dtype[holding.dtype] = by_dtype.get(holding.dtype, 0) + holding.elements
    elements = Counter({dtype_name(dtype): count for dtype, count in by_dtype.items()})
    elements = elements or Counter(tensor["dtype"] for argument in inputs for tensor in argument["tensors"])
    return ", ".join(name for name, _ in elements.most_common()) or dtype_name(torch.get_default_dtype())


def describe_environment(
    mode: str, devices: list[torch.device], holdings: Iterable[Holding], inputs: list[Record], dry_run: bool
) -> Record:
    versions = {"python": platform.python_version(), "moduleprofiler": __version__}
    for name in ("torch", "torchvision", "timm", "transformers"):
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    kind = devices[0].type
    autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return {
        "mode": mode,
        "device": ", ".join(map(str, devices)),
        "dtype": _dtypes(holdings, inputs),
        "autocast": dtype_name(torch.get_autocast_dtype(kind)) if autocast else None,
        "dry_run": dry_run,
        "threads": torch.get_num_threads(),
        "hardware": _hardware(devices),
        "system": f"{platform.system()} {platform.machine()}",
        "rank": torch.distributed.get_rank() if is_running() else None,
        "world_size": torch.distributed.get_world_size() if is_running() else None,
        "versions": versions,
    }
