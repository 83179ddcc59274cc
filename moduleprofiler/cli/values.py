"""Reads the values of arguments, as people type them."""

import re
from argparse import ArgumentTypeError
from collections.abc import Mapping
from decimal import Decimal

from ..sources.request import TensorSpec

_MISSING = ("", "-", "--", "–", "—", "?", "n/a", "na", "nan", "none", "null")


def tensor_spec(text: str) -> TensorSpec:
    sizes = r"\d+(?:\s*[xX×*,\s]\s*\d+)*"
    found = re.fullmatch(
        rf"\s*(?:(\w+)\s*=)?\s*[(\[]?\s*({sizes})\s*,?\s*[)\]]?\s*(?::\s*([\w.]+))?\s*", text, re.ASCII
    )
    if found is None or 0 in (shape := tuple(map(int, re.findall(r"\d+", found[2])))):
        raise ArgumentTypeError(f"{text!r} is not a shape. Write positive sizes, as in 1x3x224x224 or 1x128:int64")
    return TensorSpec(found[1], shape, found[3])


def whole(text: str, least: int = 0) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def positive(text: str) -> int:
    return whole(text, 1)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals or not name:
        raise ArgumentTypeError(f"{text!r} has no NAME= before its value")
    return name, value


def lower_names(text: str) -> list[str]:
    return names(text.lower())


def column_of_cells(text: str) -> tuple[str, tuple[str, ...]]:
    heading, cells = assignment(text)
    return heading, tuple(cell.strip() for cell in cells.split(","))


def cell(text: str) -> float | str | None:
    if text.lower() in _MISSING:
        return None
    try:
        return int(text) if text.isdecimal() else float(text.removesuffix("%"))
    except ValueError:
        return text


def _amount(text: str, units: Mapping[str, int | Decimal], example: str) -> Decimal:
    # A comma is taken only between groups of three digits: 1,5G would otherwise pass for 15G.
    found = re.fullmatch(
        r"\s*((?:\d{1,3}(?:,\d{3})+(?=\s*$)|[\d_]*\d)?(?:\.\d+)?(?:e[+-]?\d{1,2})?)\s*(\S*)\s*", text.lower()
    )
    if found is None or not re.match(r"[\d_.]", found[1]) or found[2] not in units:
        raise ArgumentTypeError(f"{text!r} is not an amount such as {example}")
    return Decimal(found[1].replace(",", "").replace("_", "")) * units[found[2]]


def count(text: str) -> int:
    units = {prefix: 1000**power for power, prefix in enumerate(("", "k", "m", "g", "t", "p"))} | {"b": 10**9}
    return int(_amount(re.sub(r"(?i)macs?\s*$", "", text), units, "4G, 25.6M or 1e9"))


def size(text: str) -> int:
    units = {"": 1, "b": 1}
    for power, prefix in enumerate("kmgt", 1):
        units |= {prefix: 1000**power, f"{prefix}b": 1000**power, f"{prefix}i": 1024**power, f"{prefix}ib": 1024**power}
    return int(_amount(text, units, "500MB or 2GiB"))


def milliseconds(text: str) -> float:
    units = dict.fromkeys(("us", "µs", "μs"), Decimal("0.001")) | {"": Decimal(1), "ms": Decimal(1), "s": Decimal(1000)}
    return float(_amount(text, units, "20ms or 1.5s"))
