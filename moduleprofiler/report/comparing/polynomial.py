"""Finds MACs as an exact polynomial in the swept sizes, and confirms it at sizes that did not help to find it."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from ...errors import OptionError

Point = tuple[int, ...]
# The MACs at a point, or None where the model does not run.
Measure = Callable[[Point], int | None]

# Attention over an image is quartic in its side.
MOST_DEGREE = 4
_SUPERSCRIPTS = str.maketrans("234", "²³⁴")


@dataclass(frozen=True)
class Formula:
    """MACs as a polynomial. Call it with the sizes by name to get the MACs there."""

    symbols: Mapping[str, str]
    """The letter for each swept size."""
    terms: Mapping[Point, Fraction]
    """The coefficient for each tuple of powers."""
    confirmed_at: Mapping[str, int]
    checked_between: Mapping[str, tuple[int, int]]
    """The smallest and the largest swept size. Beyond them the formula is an extrapolation."""
    multiples_of: Mapping[str, int]
    """Sizes for which it was seen to hold only in steps."""

    def __call__(self, **sizes: int) -> int | Fraction:
        if sizes.keys() != self.symbols.keys():
            raise OptionError(f"This formula takes exactly the sizes that were varied: {', '.join(self.symbols)}.")
        value = _evaluate(self.terms, tuple(sizes[name] for name in self.symbols))
        return int(value) if value.denominator == 1 else value

    def _written(self, coefficient: Callable[[Fraction], str], power: Callable[[str, int], str], times: str) -> str:
        text = ""
        for powers, value in sorted(self.terms.items(), key=lambda term: (sum(term[0]), term[0])):
            factors = [s if p == 1 else power(s, p) for s, p in zip(self.symbols.values(), powers, strict=True) if p]
            number = [] if abs(value) == 1 and factors else [coefficient(abs(value))]
            text += (" - " if value < 0 else " + ") + times.join(number + factors)
        return ("-" * text.startswith(" - ") + text[3:]) or "0"

    @property
    def text(self) -> str:
        """Such as `84,934,656·T + 18,432·T²`."""
        return self._written(
            lambda c: f"{c.numerator:,}" if c.denominator == 1 else f"({c.numerator:,}/{c.denominator:,})",
            lambda symbol, power: symbol + str(power).translate(_SUPERSCRIPTS),
            "·",
        )

    @property
    def latex(self) -> str:
        """The same for LaTeX's math mode."""
        return self._written(
            lambda c: (
                f"{c.numerator:,}" if c.denominator == 1 else rf"\frac{{{c.numerator:,}}}{{{c.denominator:,}}}"
            ).replace(",", "{,}"),
            lambda symbol, power: f"{symbol}^{{{power}}}",
            r"\,",
        )

    def __str__(self) -> str:
        return self.text


def _evaluate(terms: Mapping[Point, Fraction], point: Point) -> Fraction:
    products = (c * math.prod(x**p for x, p in zip(point, powers, strict=True)) for powers, c in terms.items())
    return sum(products, Fraction(0))


def _lagrange_basis(node: int, nodes: Sequence[int]) -> list[Fraction]:
    coefficients = [Fraction(1)]
    for other in (other for other in nodes if other != node):
        pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [(raised - other * kept) / (node - other) for raised, kept in pairs]
    return coefficients


def _interpolate(grid: Sequence[Sequence[int]], measure: Measure) -> dict[Point, Fraction] | None:
    terms: dict[Point, Fraction] = {}
    for point in itertools.product(*grid):
        if (macs := measure(point)) is None:
            return None
        bases = [list(enumerate(_lagrange_basis(node, nodes))) for node, nodes in zip(point, grid, strict=True)]
        for choice in itertools.product(*bases):
            powers = tuple(power for power, _ in choice)
            terms[powers] = terms.get(powers, Fraction(0)) + macs * math.prod(c for _, c in choice)
    return {powers: coefficient for powers, coefficient in terms.items() if coefficient}


def _spare_sizes(sizes: Sequence[int]) -> Iterator[int]:
    """The smallest sizes that were not swept, in the same steps."""
    step = math.gcd(*sizes)
    others = (size for size in itertools.count(sizes[0] + step, step) if size not in sizes)
    yield from itertools.islice(others, 2 * MOST_DEGREE)


def _nodes_along(axis: int, sizes: Sequence[int], start: Point, measure: Measure) -> tuple[list[int], int] | None:
    """The fewest sizes that fix the polynomial along one axis, and one more that agrees with it."""

    def along(size: Point) -> int | None:
        return measure((*start[:axis], *size, *start[axis + 1 :]))

    usable = [size for size in sizes if along((size,)) is not None]
    spares = (size for size in _spare_sizes(sizes) if along((size,)) is not None)
    for count in range(1, MOST_DEGREE + 2):
        # Two equal counts could be one step of a staircase, so even a constant is checked twice.
        usable += itertools.islice(spares, max(max(count + 1, 3) - len(usable), 0))
        if len(usable) <= count:
            break
        terms = _interpolate([usable[:count]], along) or {}
        if all(_evaluate(terms, (later,)) == along((later,)) for later in usable[count:]):
            return usable[:count], usable[count]
    return None


def _symbols(names: Sequence[str]) -> dict[str, str]:
    symbols: dict[str, str] = {}
    for name in names:
        letters = (letter for letter in name.upper() + "XYZUVWABCDEFGH" if letter.isascii() and letter.isalpha())
        symbols[name] = next(letter for letter in letters if letter not in symbols.values())
    return symbols


def find_formula(axes: Mapping[str, Sequence[int]], measure: Measure) -> Formula | None:
    """`axes` holds at least two sizes for each name. `measure` may be asked about others."""
    sizes = [sorted(set(values)) for values in axes.values()]
    start = tuple(values[0] for values in sizes)
    found = [_nodes_along(axis, values, start, measure) for axis, values in enumerate(sizes)]
    fits = [fit for fit in found if fit is not None]
    if len(fits) < len(found) or (terms := _interpolate([nodes for nodes, _ in fits], measure)) is None:
        return None
    unused = tuple(spare for _, spare in fits)
    if measure(unused) is None or any(
        measure(point) not in (None, _evaluate(terms, point)) for point in (unused, *itertools.product(*sizes))
    ):
        return None
    # Strides and padding make many models exact only in steps, which sizes such as 128 and 256 would not reveal.
    steps = {}
    for axis, (name, values) in enumerate(zip(axes, sizes, strict=True)):
        between = (*start[:axis], start[axis] + 1, *start[axis + 1 :])
        if measure(between) != _evaluate(terms, between):
            steps[name] = math.gcd(*values)
    if 1 in steps.values():
        return None
    ranges = {name: (min(values), max(values)) for name, values in axes.items()}
    return Formula(_symbols(list(axes)), terms, dict(zip(axes, unused, strict=True)), ranges, steps)
