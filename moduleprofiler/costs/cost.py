"""The result of a formula."""

from typing import NamedTuple


class Cost(NamedTuple):
    """Multiply-accumulates, and all floating-point operations (two for each MAC included)."""

    macs: int
    flops: int


FREE = Cost(0, 0)


def contraction(macs: int, other_flops: int = 0) -> Cost:
    return Cost(macs, 2 * macs + other_flops)


def arithmetic(flops: int) -> Cost:
    return Cost(0, flops)
