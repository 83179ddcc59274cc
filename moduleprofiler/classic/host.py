"""The host keys of the timing methods."""

import os
import platform
from typing import Any

import torch


def _total_memory() -> str:
    try:
        return f"{round(os.sysconf('SC_PAGE_SIZE') * os.sysconf('SC_PHYS_PAGES') / 2**20)} MB"
    except (AttributeError, ValueError, OSError):
        return "unavailable"


def host_facts() -> dict[str, Any]:
    return {
        "intraop_threads": torch.get_num_threads(),
        "interop_threads": torch.get_num_interop_threads(),
        "host_name": platform.node(),
        "os": platform.system(),
        "os_release": platform.release(),
        "cpu_count": os.cpu_count(),
        "total_memory": _total_memory(),
        "gpu": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())] or "unavailable",
    }
