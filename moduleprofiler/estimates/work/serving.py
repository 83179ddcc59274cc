"""What a serving engine leaves out of a decoding step: it copies neither the cache, nor keys for each query head."""

from collections.abc import Sequence

from .fusion import Sources
from .operation import Operation


def _grows_cache(operation: Operation) -> bool:
    """A large tensor from before the run, joined with a smaller one that was just made."""
    if operation.kind != "concatenate" or len(operation.inputs) != 2:
        return False
    old, new = operation.inputs
    return (
        old.is_cold and not new.is_cold and len(old.shape) >= 3 and old.layout != "broadcast" and old.size >= new.size
    )


def _repeats_heads(operation: Operation) -> bool:
    return operation.kind == "copy" and len(operation.inputs) == 1 and operation.inputs[0].layout == "broadcast"


def without_cache_copies(operations: Sequence[Operation], sources: Sources) -> list[Operation]:
    changed = list(operations)
    caches: set[int | None] = set()
    # For each copy that repeats heads: how many times, and the source of what it repeats.
    repeats: dict[int | None, tuple[int, int | None]] = {}
    for index, operation in enumerate(operations):
        if _grows_cache(operation):
            old, new = operation.inputs
            stored = new._replace(dtype=old.dtype)
            changed[index] = operation._replace(
                inputs=(old._replace(shape=(0,)), new),
                outputs=(stored,),
                read_bytes=new.bytes,
                written_bytes=stored.bytes,
            )
            caches.add(index)
        elif _repeats_heads(operation) and operation.read_bytes:
            repeats[index] = (round(operation.written_bytes / operation.read_bytes), sources[index][0])
        elif operation.kind == "attention" and len(operation.inputs) >= 3:
            inputs, read = list(operation.inputs), operation.read_bytes
            for position in (1, 2):
                tensor, source = inputs[position], sources[index][position]
                times, origin = repeats.get(source, (1, source))
                if source is not None and times > 1 and len(tensor.shape) == 4 and tensor.shape[1] % times == 0:
                    changed[source] = operations[source]._replace(inputs=(), outputs=(), read_bytes=0, written_bytes=0)
                    read -= tensor.bytes * (1 - 1 / times)
                    tensor = tensor._replace(shape=(tensor.shape[0], tensor.shape[1] // times, *tensor.shape[2:]))
                inputs[position] = tensor._replace(is_cold=tensor.is_cold or origin in caches)
            changed[index] = operation._replace(inputs=tuple(inputs), read_bytes=read)
    return changed
