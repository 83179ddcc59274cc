"""The CUDA allocator's own figure."""

from collections.abc import Callable, Iterable
from typing import Any

import torch


class AllocatorPeak:
    """The CUDA allocator's peak. It is never reset, since that would erase the user's own."""

    def __init__(self, devices: Iterable[torch.device], read: Callable[[Any], int] | None = None) -> None:
        self._read = read or torch.cuda.max_memory_allocated
        self.before = {device: self._read(device) for device in devices if device.type == "cuda"}

    def result(self) -> int | None:
        """None if an earlier, higher peak hides this run's."""
        peaks = {device: self._read(device) for device in self.before}
        return sum(peaks.values()) if peaks and all(peaks[d] > self.before[d] for d in peaks) else None
