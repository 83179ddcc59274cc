"""Names and amounts as findings write them."""

import re
from collections.abc import Sequence

from ..document.numbers import Quantity, format_amount
from ..document.text import listed
from ..records.columns import ROOT


def size(amount: float) -> str:
    return format_amount(Quantity.BYTES, amount)


def _pattern(names: list[str]) -> str:
    columns = zip(*(re.split(r"(\d+)", name) for name in names), strict=False)
    return "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in columns)


def where(modules: Sequence[str]) -> str:
    """Such as `layers.*.attention (12 modules)`: names that differ only in their numbers are written once."""
    groups: dict[str, list[str]] = {}
    for module in modules:
        groups.setdefault(re.sub(r"\d+", "0", module), []).append(module)
    names = [
        name if name != ROOT else "the model's own code"
        for members in groups.values()
        for name in ([_pattern(members)] if len(members) > 3 else members)
    ]
    if len(names) == len(modules):
        return " and ".join(names) if len(names) == 2 else listed(names, 2 + (len(names) == 3))
    return f"{', '.join(names[:2])}{' and others' * (len(names) > 2)} ({len(modules):,} modules)"
