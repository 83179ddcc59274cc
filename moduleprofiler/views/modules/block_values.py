"""The values that a document shows for a block of modules."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ...document.numbers import Quantity
from ...records.columns import MODULE_COLUMNS, OWN, Column, Kind, tally
from ...records.data import Record
from ...records.totals import flop_rate, intensity, sum_known
from ..options import choice_among
from .estimated import BOUND, ESTIMATED, bound_of
from .outline import Block, Cover, Outline

SUMMED = OWN | ESTIMATED
_SHARES = {f"{name.removesuffix('_ms')}_percent": name for name in SUMMED}
_RATES = {
    "flops_per_second": (flop_rate, ("flops", "time_ms")),
    "arithmetic_intensity": (intensity, ("flops", "read_bytes", "written_bytes")),
}

SHOWN_COLUMNS: dict[str, Column] = {
    **MODULE_COLUMNS,
    **ESTIMATED,
    BOUND.name: BOUND,
    # A document shows each row's total under either name.
    **{f"total_{name}": replace(column, name=f"total_{name}") for name, column in SUMMED.items()},
    **{
        name: replace(SUMMED[own], name=name, kind=Kind.REAL, quantity=Quantity.PERCENT)
        for name, own in _SHARES.items()
    },
    "modules": tally("modules", "Modules"),
}


def shown_column(name: str) -> Column:
    return SHOWN_COLUMNS[choice_among(SHOWN_COLUMNS, name, "column")]


@functools.cache
def own_name(name: str) -> str | None:
    """The summable column behind a shown one."""
    name = _SHARES.get(name, name.removeprefix("total_"))
    return name if name in SUMMED else None


class BlockValues:
    def __init__(self, outline: Outline, names: Iterable[str]) -> None:
        self.outline, self._modules = outline, outline.modules
        self.names = list(dict.fromkeys(names))

    def of(self, block: Block) -> Record:
        return {name: self._value(block, name) for name in self.names}

    def total(self, name: str) -> Any:
        return self.outline.sums(name)[0]

    def has_cost(self, values: Record) -> bool:
        return any(value for name, value in values.items() if own_name(name))

    def amount(self, block: Block, name: str) -> Any:
        if len(block.members) == 1:  # most rows of a large table
            (member,) = block.members
            return self._modules[member].get(name) if block.cover is Cover.OWN else self.outline.sums(name)[member]
        if block.cover is Cover.OWN:
            return sum_known(self._modules[member].get(name) for member in block.members)
        sums = self.outline.sums(name)
        return sum_known(sums[member] for member in block.members)

    def _value(self, block: Block, name: str) -> Any:
        if (own := own_name(name)) is not None:
            amount, total = self.amount(block, own), self.outline.sums(own)[0]
            return amount if name not in _SHARES or amount is None else 100 * amount / total if total else 0.0
        if name == BOUND.name:
            return bound_of(lambda column: self.amount(block, column))
        if name in _RATES:
            rate, sources = _RATES[name]
            return rate(*(self.amount(block, source) for source in sources))  # type: ignore[operator]
        return self._fact(block, name, [self._modules[member] for member in block.members])

    def _fact(self, block: Block, name: str, rows: Sequence[Record]) -> Any:
        """A value that is not a sum over descendants."""
        if name in ("module", "modules"):
            return block.name if name == "module" else len(rows)
        if not rows:
            return None
        if name in ("calls", "output_bytes"):
            return sum_known(row[name] for row in rows)
        if name == "peak_bytes":
            return max((row[name] for row in rows if row[name] is not None), default=None)
        if name.endswith("_iqr_ms"):
            spread = "time_iqr_ms" if block.cover is Cover.OWN else "total_time_iqr_ms"
            return rows[0][spread] if len(rows) == 1 else None
        if name.endswith("_shapes"):
            return self._shapes(block.members[0 if name == "input_shapes" else -1], name)
        if name == "type":
            return self.outline.type_text(block)
        return rows[0][name] if block.period == 1 or name != "description" else ""

    def _shapes(self, index: int, name: str) -> Any:
        """A list that is never called takes in what its first module does, and gives out what its last one does."""
        while not self._modules[index]["calls"]:
            inner = [child for child in self.outline.children[index] if not self.outline.is_idle(child)]
            if not inner or not self.outline.keys[inner[0]].isdigit():
                break
            index = inner[0 if name == "input_shapes" else -1]
        return self._modules[index][name]
