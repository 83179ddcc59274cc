"""What the page's script needs beyond the table's own rows, in JSON types."""

from collections.abc import Sequence
from typing import Any

from ...document.charts import Axis
from ...document.numbers import Quantity, format_amount, units_of
from ...document.page import Explorer, ModuleDetail
from ...document.table import Field, Table
from ...document.text import printable


def _column(table: Table, field: Field) -> dict[str, Any]:
    number = field.format
    has_total = table.footer is not None and table.footer.values.get(field.key) is not None
    return {
        "key": printable(field.key),
        "title": printable(field.title),
        "format": number
        and {
            "quantity": number.quantity.name,
            "divisor": number.divisor,
            "decimals": number.decimals,
            "signed": number.signed,
        },
        "sums": bool(number and has_total and (field.has_shares or number.signed)),
        # A digit in a search is meant for a name, and would be found in nearly every shape.
        "isSearched": number is None and not field.key.endswith("_shapes"),
        "isOptional": field.optional,
    }


def _axes(axes: Sequence[Axis]) -> list[dict[str, str]]:
    return [{"key": axis.key, "title": axis.title, "quantity": axis.quantity.name} for axis in axes]


def _detail(detail: ModuleDetail) -> dict[str, Any]:
    return {
        "type": printable(detail.type),
        "description": printable(detail.description),
        "facts": detail.facts,
        "work": detail.work,
    }


def unit_names() -> dict[str, list[tuple[float, str]]]:
    """By quantity: the sizes and names of the units that `format_amount` uses, without other spellings."""
    return {
        quantity.name: [
            (size, name)
            for name, size in units_of(quantity).items()
            if format_amount(quantity, size).partition(" ")[2] == name
        ]
        for quantity in Quantity
    }


def script_data(explorer: Explorer, most_rows: int) -> dict[str, Any]:
    # The layers of a deep model are mostly alike, so each distinct detail is written once.
    numbers: dict[ModuleDetail, int] = {}
    detail_of = [numbers.setdefault(module.detail, len(numbers)) for module in explorer.modules]
    return {
        "mostRows": most_rows,
        "columns": [_column(explorer.table, field) for field in explorer.table.fields],
        "measures": _axes(explorer.sizes),
        "work": [{"title": work.title, "amounts": _axes(work.amounts), "main": work.main} for work in explorer.work],
        "modules": {
            "names": [printable(module.name) for module in explorer.modules],
            "sizes": [module.size for module in explorer.modules],
            "detailOf": detail_of,
            "details": list(map(_detail, numbers)),
        },
    }
