"""Operator records: one for the calls that share a row, a phase and a form."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ..capture.tree import ModuleTree
from ..records.operators import OLDER, WEIGHT, OperatorRecord
from ..records.phases import Phase
from .pricing import Price

_MOST_WAITING = 4096
# A record with its row, and for its first call the memory that it read and how much had been released.
Entry = tuple[int, Any, Sequence[int], int]


class Tally:
    """Each kernel leaves the caches cold, so calls wait here, and are tallied many at a time."""

    def __init__(self, tree: ModuleTree, released: Sequence[int]) -> None:
        """`released` grows by the address of each storage that is freed, before the next call is added."""
        self._tree, self._released, self._forgotten = tree, released, 0
        self._waiting: list[tuple[int, Phase, Price, Sequence[int], Sequence[int], int]] = []
        self._by_key: dict[tuple[int, Phase, str], Any] = {}
        self._entries: list[Entry] = []
        # By storage: the `order` of the record that last wrote it.
        self._writers: dict[int, int] = {}

    def add(self, row: int, phase: Phase, price: Price, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self._waiting.append((row, phase, price, inputs, outputs, len(self._released)))
        if len(self._waiting) >= _MOST_WAITING:
            self.entries()

    def entries(self) -> list[Entry]:
        """In the order of first calls."""
        by_key, writers, entries, older = self._by_key, self._writers, self._entries, itertools.repeat(OLDER)
        waiting, self._waiting, nodes = self._waiting, [], self._tree.nodes
        for row, phase, price, inputs, outputs, released in waiting:
            if released > self._forgotten:  # New memory at the same address has no writer yet.
                for storage in self._released[self._forgotten : released]:
                    writers.pop(storage, None)
                self._forgotten = released
            if (record := by_key.get(key := (row, phase, price.kind))) is None:
                record = by_key[key] = price.first_record.copy()
                record["module"], record["phase"], record["order"] = nodes[row].name, phase, len(entries)
                record["options"], record["sources"] = record["options"].copy(), [*map(writers.get, inputs, older)]
                entries.append((row, record, inputs, released))
            else:
                _add_call(record, price)
            for storage in outputs:
                writers[storage] = record["order"]
        return entries

    def records(self, weights: Iterable[int]) -> list[OperatorRecord]:
        """In the order of rows. `weights` holds the memory of the parameters and buffers."""
        marks = dict.fromkeys(weights, WEIGHT)
        # A buffer that the run made may lie where other memory did before.
        since = {storage: count for count, storage in enumerate(self._released, 1) if storage in marks}
        for _, record, storages, released in self.entries():
            if since:
                storages = [-1 if released < since.get(storage, 0) else storage for storage in storages]
            record["sources"] = tuple(map(marks.get, storages, record["sources"]))
        return [entry[1] for entry in sorted(self._entries, key=operator.itemgetter(0))]


def _add_call(record: Any, price: Price) -> None:
    record["calls"] += 1
    if price.cost is not None:
        record["macs"] += price.cost.macs
        record["flops"] += price.cost.flops
    record["read_bytes"] += price.read_bytes
    record["written_bytes"] += price.written_bytes
    record["communicated_bytes"] += price.communicated_bytes
