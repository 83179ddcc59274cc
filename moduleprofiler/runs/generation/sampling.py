"""Chooses the decode steps to profile. A step's work grows linearly with the cache, until a sliding window is full."""

import math
from collections.abc import Callable
from fractions import Fraction

# The counts of one step. Asking again for a step costs nothing.
Counts = Callable[[int], tuple[int, ...]]
# Enough for a few sizes of window.
_MOST_BENDS = 4


def _bend(counts: Counts, first: int, last: int) -> Fraction | None:
    """Where the line through the first two steps meets that through the last two."""
    for start, second, before_last, end in zip(*map(counts, (first, first + 1, last - 1, last)), strict=True):
        if (early := second - start) != (late := end - before_last):
            return Fraction(end - start + early * first - late * last, early - late)
    return None


def is_linear_between_samples(counts: Counts, first: int, last: int, bends: int = _MOST_BENDS) -> bool:
    """Ask for steps until the counts between them are known. Growth only ever slows, so three on a line suffice."""
    if last - first < 2:
        return bool(counts(first) and counts(last))
    triples = zip(counts(first), counts(last - 1), counts(last), strict=True)
    if all(end - start == (end - before_last) * (last - first) for start, before_last, end in triples):
        return True
    bend = _bend(counts, first, last) if bends else None
    if bend is None or not first < bend < last:
        return last - first <= 3 and all(map(counts, range(first, last + 1)))
    sides = ((first, math.floor(bend)), (math.ceil(bend), last))
    return all(is_linear_between_samples(counts, *side, bends - 1) for side in sides)
