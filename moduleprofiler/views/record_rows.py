"""Tables of flat records, such as operators: grouping, sorting and the top N."""

from collections.abc import Iterable, Mapping, Sequence

from ..document.table import Role, Row, Table
from ..errors import unknown_choice
from ..records.columns import Column
from ..records.data import Record
from ..records.totals import sum_known
from .fields import make_table, sort_items
from .options import ViewOptions, choice_among


def pick_columns(columns: Mapping[str, Column], names: Iterable[str]) -> list[Column]:
    return [columns[name] for name in dict.fromkeys(choice_among(columns, name, "column") for name in names)]


def group_records(
    records: list[Record], columns: Mapping[str, Column], keys: Sequence[str] | None
) -> tuple[list[Record], Mapping[str, Column]]:
    """Sum the numbers of records that agree in these keys. Also returns the columns that remain."""
    if keys is None:
        return records, columns
    numeric = {name: column for name, column in columns.items() if column.quantity is not None}
    for key in keys:
        if key not in columns or key in numeric:
            raise unknown_choice("grouping", key, (name for name in columns if name not in numeric))
    groups: dict[tuple[object, ...], list[Record]] = {}
    for record in records:
        groups.setdefault(tuple(record[key] for key in keys), []).append(record)
    grouped = [
        dict(zip(keys, values, strict=True)) | {name: sum_known(member[name] for member in members) for name in numeric}
        for values, members in groups.items()
    ]
    return grouped, {key: columns[key] for key in keys} | numeric


def sort_records(
    records: list[Record], columns: Mapping[str, Column], sort_by: str | None, ascending: bool | None
) -> list[Record]:
    if sort_by is None:
        return records
    (column,) = pick_columns(columns, [sort_by])
    return sort_items(records, lambda record: record[column.name], column, ascending)


def unhidden(records: list[Record], options: ViewOptions, *keys: str) -> list[Record]:
    """Those that `hide` does not match in any of these columns."""
    if not options.hide:
        return records
    return [record for record in records if not options.hides(*(str(record[key]) for key in keys if key in record))]


def _sum_row(records: list[Record], columns: list[Column], role: Role, label: str) -> Row:
    return Row(
        {c.name: sum_known(record[c.name] for record in records) for c in columns if c.additive}, role, label=label
    )


def records_table(
    title: str,
    records: list[Record],
    columns: list[Column],
    options: ViewOptions,
    *,
    top: int | None,
    notes: Sequence[str] = (),
    brief_notes: Sequence[str] | None = None,
    optional: Sequence[str] = (),
) -> Table:
    """The first `top` records. If any column can be summed, a line holds the rest, and a footer the total."""
    first = columns[0].name
    shown = unhidden(records, options, first, "operator")[:top]
    rows = [Row(record, label=options.labels.get(record[first])) for record in shown]
    footer = None
    if any(column.additive for column in columns) and columns[0].quantity is None:
        kept = set(map(id, shown))
        if rest := [record for record in records if id(record) not in kept]:
            rows.append(_sum_row(rest, columns, Role.OTHER, f"Other ({len(rest):,})"))
        footer = _sum_row(records, columns, Role.TOTAL, "Total")
    return make_table(
        title, columns, rows, footer, labels=options.labels, notes=notes, brief_notes=brief_notes, optional=optional
    )
