"""Where operators' results go: to other operators, to the caller, or into tensors from before the run."""

import math
from collections import Counter
from collections.abc import Sequence

from ...records.data import ProfileData
from .operation import Operation

# For each operator, which operators made its inputs, and which read its results.
Sources = Sequence[Sequence[int | None]]
Readers = dict[int, list[int]]


def readers_of(sources: Sources) -> Readers:
    readers: Readers = {}
    for index, inputs in enumerate(sources):
        for source in inputs:
            if source is not None:
                readers.setdefault(source, []).append(index)
    return readers


def _overwrites(later: Operation, earlier: Operation) -> bool:
    """A write to one slice does not replace that to another."""
    return later.outputs == earlier.outputs and all(tensor.layout != "strided" for tensor in later.outputs)


def _written_in_place(operations: Sequence[Operation], sources: Sources) -> set[int]:
    """The last write to each input, weight or buffer."""
    last: set[int] = set()
    for index, operation in enumerate(operations):
        if operation.name.endswith("_") and sources[index]:
            earlier = sources[index][0]
            if earlier is None or earlier in last:
                last.add(index)
            if earlier in last and _overwrites(operation, operations[earlier]):
                last.remove(earlier)
    return last


def _returned(data: ProfileData, operations: Sequence[Operation], readers: Readers, calls: Sequence[int]) -> set[int]:
    """A report has only the outputs' shapes, so each is matched with a result of its size.

    The likeliest is one that nothing reads, then one that is not just a step to another of its size, then the latest.
    """
    shapes = (data.root["output_shapes"] or [()])[0]
    wanted = Counter(math.prod(size or 1 for size in shape) for shape in shapes)
    sizes = [operation.outputs[0].size if operation.outputs else None for operation in operations]

    def unlikeliness(index: int) -> tuple[bool, bool, int]:
        return index in readers, any(sizes[reader] == sizes[index] for reader in readers.get(index, ())), -index

    found = set()
    for index in sorted((index for index, size in enumerate(sizes) if size in wanted), key=unlikeliness):
        if wanted[size := sizes[index] or 0] > 0:
            found.add(index)
            wanted[size] -= calls[index]
    return found


def kept_results(
    data: ProfileData, operations: Sequence[Operation], sources: Sources, readers: Readers, calls: Sequence[int]
) -> set[int]:
    """The operators whose results outlive the run, and so are stored whatever else reads them."""
    returned = set() if data.is_training_step else _returned(data, operations, readers, calls)
    return returned | _written_in_place(operations, sources)
