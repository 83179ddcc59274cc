"""Units and rounding, for display only."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

NOT_MEASURED = "–"


class Quantity(enum.Enum):
    COUNT = enum.auto()
    TALLY = enum.auto()  # a small count, never scaled
    BYTES = enum.auto()
    MILLISECONDS = enum.auto()
    FLOP_RATE = enum.auto()
    INTENSITY = enum.auto()
    PERCENT = enum.auto()
    RATIO = enum.auto()
    PLAIN = enum.auto()  # the user's own numbers, with the digits that they gave

    @property
    def is_whole(self) -> bool:
        return self in (Quantity.COUNT, Quantity.TALLY, Quantity.BYTES)


_DECIMAL = [(1000**power, prefix) for power, prefix in enumerate(("", "K", "M", "G", "T", "P", "E"))]
_UNITS: dict[Quantity, list[tuple[float, str]]] = {
    Quantity.COUNT: [*_DECIMAL],
    Quantity.BYTES: [(1024**power, unit) for power, unit in enumerate(("B", "KiB", "MiB", "GiB", "TiB", "PiB"))],
    Quantity.MILLISECONDS: [(0.001, "µs"), (1, "ms"), (1000, "s")],
    Quantity.FLOP_RATE: [(size, f"{prefix}FLOP/s") for size, prefix in _DECIMAL],
    Quantity.INTENSITY: [(1, "FLOP/B")],
    Quantity.PERCENT: [(1, "%")],
    Quantity.RATIO: [(1, "×")],
}


@dataclass(frozen=True)
class NumberFormat:
    """One unit and one number of decimals for a whole column, so that its digits align."""

    quantity: Quantity
    divisor: float = 1
    unit: str = ""
    decimals: int = 0
    signed: bool = False

    def text(self, value: float | None) -> str:
        if value is None:
            return NOT_MEASURED
        if value == 0:
            return "0"
        sign = "-" if value < 0 else "+" * self.signed
        # Decimal, since a count may have more digits than a float.
        digits = f"{abs(Decimal(value) / Decimal(str(self.divisor))):,.{self.decimals}f}"
        if not digits.strip("0."):
            return f"{sign}<{10**-self.decimals:.{self.decimals}f}"
        return sign + digits


def _unit(quantity: Quantity, largest: float, limit: int) -> tuple[float, str]:
    units = _UNITS.get(quantity, [(1, "")])
    if quantity is Quantity.MILLISECONDS and (largest >= 1 or not largest):
        units = units[1:]
    return next((unit for unit in units if largest / unit[0] < limit), units[-1])


def column_format(
    quantity: Quantity, values: Iterable[float | None], *, signed: bool = False, resolve_smallest: bool = False
) -> NumberFormat:
    """The unit in which the largest value has at most four digits before the point.

    `resolve_smallest` is for rows that are not parts of a whole, where the smallest matters as much as the largest.
    """
    sizes = sorted(abs(value) for value in values if value)
    if quantity is Quantity.PLAIN:
        given = (-int(Decimal(f"{size:.6g}").normalize().as_tuple().exponent) for size in sizes)
        return NumberFormat(
            quantity, decimals=max(int(any(type(size) is float for size in sizes)), min(max(given, default=0), 8))
        )
    largest = sizes[-1] if sizes else 0
    divisor, unit = _unit(quantity, largest, 10_000)
    if divisor == 1 and quantity.is_whole:
        return NumberFormat(quantity, 1, unit, 0, signed)
    decimals = 1 if largest / divisor >= 100 or quantity is Quantity.PERCENT else 2
    if sizes and quantity is not Quantity.PERCENT and sizes[len(sizes) // 2] / divisor < 10 ** (1 - decimals):
        decimals += 1  # Otherwise half the column would have at most one digit.
    while resolve_smallest and sizes and sizes[0] / divisor < 10 ** (1 - decimals) and decimals < 5:
        decimals += 1
    return NumberFormat(quantity, divisor, unit, decimals, signed)


def format_amount(quantity: Quantity, value: float) -> str:
    """One value with its unit, such as `1.81 G`."""
    divisor, unit = _unit(quantity, abs(value), 1000)
    decimals = 0 if divisor == 1 and quantity.is_whole else 1 if abs(value) / divisor >= 100 else 2
    return f"{NumberFormat(quantity, divisor, unit, decimals).text(value)} {unit}".rstrip()
