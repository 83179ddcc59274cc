"""Whether this process is one of several."""

import contextlib
import os
from typing import Any

import torch
import torch.distributed as dist


def is_running() -> bool:
    return dist.is_available() and dist.is_initialized()


def _own_gpu(group: Any, device: torch.device | None) -> torch.device | int:
    bound = getattr(group or dist.group.WORLD, "bound_device_id", None)
    if (known := device if device is not None and device.type == "cuda" else bound) is not None:
        return known
    return torch.cuda.current_device() or int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()


def gather_objects(value: Any, group: Any = None, device: torch.device | None = None) -> list[Any]:
    """Every rank's value. NCCL sends through the current GPU, and hangs if all ranks have left that at the first."""
    values: list[Any] = [None] * dist.get_world_size(group)
    uses_gpu = "nccl" in str(dist.get_backend(group)) and torch.cuda.is_available()
    with torch.cuda.device(_own_gpu(group, device)) if uses_gpu else contextlib.nullcontext():
        with torch.inference_mode(False):
            dist.all_gather_object(values, value, group=group)
        return values
