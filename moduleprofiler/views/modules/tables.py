"""The table of modules."""

from collections.abc import Iterator

from ...document.table import Role, Row, Table
from ...errors import unknown_choice
from ...records.data import ProfileData, Record
from ..context import notes_for
from ..fields import make_table
from ..operator_tables import listing
from ..options import ViewOptions
from ..record_rows import group_records, sort_records
from .block_values import own_name, shown_column
from .outline import Outline
from .rows import ModuleRows


def measured(data: ProfileData, *names: str) -> list[str]:
    return [name for name in names if data.root[f"total_{name}"] is not None]


def column_names(data: ProfileData, options: ViewOptions) -> list[str]:
    if options.columns is not None:
        names = list(options.columns)
    else:
        names = ["modules"] if options.group_by else ["type", "output_shapes"]
        names += ["params", "macs" if data.root["total_macs"] or not data.root["total_flops"] else "flops"]
        names += measured(data, "backward_macs", "time_ms", "backward_time_ms", "saved_bytes")
        names += [options.sort_by] if options.sort_by and own_name(options.sort_by) not in names else []
    first = "type" if options.group_by else "module"
    names = [first, *(name for name in names if name != "module")]
    return list(dict.fromkeys(shown_column(name).name for name in names))


def by_module(records: list[Record]) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record["module"], []).append(record)
    return groups


def _with_operators(data: ProfileData, builder: ModuleRows, rows: list[Row], nest: str) -> Iterator[Row]:
    """Each row as a heading for the operators that ran in it."""
    if nest not in ("operators", "kernels"):
        raise unknown_choice("value of nest", nest, ("operators", "kernels"))
    source = listing(data, nest)
    records_of = by_module([record for record in source.records if record.get("phase", "forward") == "forward"])
    for row in rows:
        yield row
        if row.role not in (Role.ITEM, Role.OWN):
            continue
        members = builder.outline.covered(builder.blocks[id(row)][1])
        records = [record for member in members for record in records_of.get(data.modules[member]["module"], ())]
        grouped, columns = group_records(records, source.columns, ["operator"])
        for record in sort_records(grouped, columns, source.main, None):
            values = record if nest == "operators" else {"calls": record["calls"], "time_ms": record[source.main]}
            label = f"{record['operator']} ×{record['calls']}" if record["calls"] > 1 else record["operator"]
            yield Row(values, Role.DETAIL, row.indent + 1, label)


def module_table(data: ProfileData, outline: Outline, options: ViewOptions) -> Table:
    names = column_names(data, options)
    if options.sort_by is not None:
        shown_column(options.sort_by)
    builder = ModuleRows(outline, options, names)
    rows = builder.rows()
    notes = notes_for(data, names)
    notes[2:2] = builder.notes(rows)
    if options.nest is not None:
        rows = list(_with_operators(data, builder, rows, options.nest))
        notes.append("Operators are part of the module above them.")
    return make_table(
        "Modules",
        map(shown_column, names),
        rows,
        builder.footer(),
        labels=options.labels,
        optional=() if options.columns or options.group_by else ("type", "output_shapes"),
        notes=notes,
    )
