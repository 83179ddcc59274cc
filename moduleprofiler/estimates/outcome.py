"""One profile's time and memory on one device, and its saved form."""

import math
from dataclasses import dataclass

from ..records.codec import decode, encode
from ..records.consistency import check_not_negative
from ..records.data import ProfileData, Record
from .devices.device import Device
from .memory import MemoryNeed, memory_of
from .run_time import BOUNDS, RunTime, check_execution, time_of

PHASE_COLUMNS = {
    "forward": "forward_ms",
    "backward": "backward_ms",
    "recompute": "backward_ms",
    "optimizer": "optimizer_ms",
}


@dataclass(frozen=True)
class Outcome:
    device: Device
    execution: str
    time: RunTime
    memory: MemoryNeed

    @classmethod
    def of(cls, data: ProfileData, device: Device, execution: str) -> "Outcome":
        return cls(device, execution, time_of(data, device, execution), memory_for(data, device))

    def phases(self, data: ProfileData) -> dict[str, float | None]:
        """A phase that the run does not have is None."""
        times: dict[str, float | None] = dict.fromkeys(PHASE_COLUMNS.values())
        for record, parts in zip(data.operators, self.time.by_operator, strict=True):
            name = PHASE_COLUMNS[record["phase"]]
            times[name] = (times[name] or 0.0) + sum(parts)
        return times

    @property
    def bound(self) -> str | None:
        times = [math.fsum(column) for column in zip(*self.time.by_operator, strict=True)]
        return BOUNDS[times.index(max(times))] if any(times) else None

    def summary(self, data: ProfileData) -> Record:
        time, memory = self.time, self.memory
        return {
            "device": self.device.name,
            "origin": self.device.origin,
            "execution": self.execution,
            "latency_ms": time.latency_ms,
            "low_ms": time.low_ms,
            "high_ms": time.high_ms,
            **self.phases(data),
            "bound": self.bound,
            "memory_bytes": memory.memory_bytes,
            "capacity_bytes": memory.capacity_bytes,
            "fits": memory.fits,
        }

    def saved(self) -> Record:
        """With its times, so that a later release's constants do not change a saved estimate."""
        parts = {"execution": self.execution, "time": encode(self.time), "memory": encode(self.memory)}
        return {"device": self.device.to_dict(), **parts}

    @classmethod
    def restored(cls, raw: Record, data: ProfileData) -> "Outcome":
        check_execution(raw["execution"])
        time = decode(RunTime, raw["time"])
        if [len(parts) for parts in time.by_operator] != [len(BOUNDS)] * len(data.operators):
            raise ValueError("its times do not match its operators")
        total = math.fsum(map(math.fsum, time.by_operator))
        if not math.isclose(total, time.latency_ms, rel_tol=1e-6) or not time.low_ms <= time.latency_ms <= time.high_ms:
            raise ValueError("its latency is not the sum of its operators' times, or lies outside its range")
        memory = decode(MemoryNeed, raw["memory"])
        check_not_negative(vars(memory), "its memory")
        if memory.peak_bytes != data.memory.peak_bytes:
            raise ValueError("its peak memory is not that of its report")
        return cls(Device.from_saved(raw["device"]), raw["execution"], time, memory)


def memory_for(data: ProfileData, device: Device) -> MemoryNeed:
    return memory_of(data.memory.peak_bytes, data.memory.weight_bytes + data.memory.buffer_bytes, device)
