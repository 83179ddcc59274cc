"""All that a profile found, as plain values."""

from dataclasses import dataclass, field
from typing import Any

from .measures import Latency, Memory, Note, Uncounted

Record = dict[str, Any]


@dataclass(frozen=True)
class ProfileData:
    name: str
    # One record for each module, with every column of MODULE_COLUMNS.
    modules: list[Record]
    operators: list[Record]
    uncounted: list[Uncounted]
    memory: Memory
    # One record for each argument: its name, and its tensors' shapes and dtypes, or its numeric value.
    inputs: list[Record]
    environment: Record
    notes: list[Note] = field(default_factory=list)
    latency: Latency | None = None
    optimizer_time_ms: float | None = None
    # [operator number, bytes held, module]
    memory_timeline: list[list[Any]] = field(default_factory=list)
    kernels: list[Record] | None = None
    # [name, category, track, start in µs, duration in µs, input shapes]
    trace: list[list[Any]] | None = None

    @property
    def root(self) -> Record:
        return self.modules[0]

    @property
    def median_ms(self) -> float | None:
        return None if self.latency is None else self.latency.median_ms

    @property
    def unattributed_ms(self) -> float | None:
        if self.latency is None or self.root["total_time_ms"] is None:
            return None
        parts = (self.root["total_time_ms"], self.root["total_backward_time_ms"], self.optimizer_time_ms)
        return self.latency.median_ms - float(sum(part or 0 for part in parts))
