"""The whole tree of modules, for a format that folds."""

from collections.abc import Iterator
from dataclasses import replace

from ...document.numbers import Quantity, format_amount
from ...document.page import Explorer
from ...document.table import Role, Row, Table
from ...records.data import ProfileData
from ...records.shapes import format_shapes
from ..context import notes_for
from ..fields import make_table
from ..modules.block_values import BlockValues, own_name, shown_column
from ..modules.outline import Block, Cover, Outline
from ..modules.rows import default_entry, footer_of
from ..modules.tables import by_module, column_names, measured
from ..operator_tables import chosen_listing, listing_table
from ..options import ViewOptions

_ICICLE_MEASURES = {"MACs": "macs", "Parameters": "params", "Time": "time_ms", "Memory": "allocated_bytes"}
_MOST_OPERATORS_PER_MODULE = 30


class _WholeTree:
    """Every module, with a row for each run of like blocks above its members."""

    def __init__(self, outline: Outline, options: ViewOptions, names: list[str]) -> None:
        self._outline, self._options = outline, options
        self._values = BlockValues(outline, ["module", "description", *names, *_ICICLE_MEASURES.values()])
        opened = default_entry(outline).walk()
        self._open = {e.block.members[0] for e in opened if e.parts is not None and len(e.block.members) == 1}

    def rows_of(self, block: Block, indent: int) -> Iterator[Row]:
        outline, first = self._outline, block.members[0]
        if block.is_run:
            stem = block.name.removesuffix(block.label)
            parts = [Block(stem + outline.keys[member], outline.keys[member], [member]) for member in block.members]
        else:
            parts = outline.parts(block, fold=self._options.fold is not False, hide_idle=False)
        values = self._values.of(block)
        if first:
            if not block.is_run and first not in self._open and (stage := outline.as_stage(block)) is not None:
                values["type"] = outline.type_text(stage)
                parts = outline.parts(block, fold=False, hide_idle=False)
            row = Row(
                values, Role.GROUP if parts else Role.ITEM, indent, self._options.labels.get(block.name, block.label)
            )
            row.is_open = first in self._open and not block.is_run
            if not parts and outline.modules[first]["total_params"] and values.get("params") == 0:
                row.texts = {"params": "tied"}
            yield row
        elif not parts:
            yield Row(values, label=outline.modules[0]["type"])
        for part in parts:
            yield from self.rows_of(part, indent + bool(first))
        if parts and not block.is_run:
            own = self._values.of(replace(block, cover=Cover.OWN))
            if self._values.has_cost(own):
                kept = {key: value for key, value in own.items() if own_name(key) or key == "module"}
                yield Row(kept, Role.OWN, indent + bool(first), "(own)")


def _operators_by_module(data: ProfileData) -> dict[str, list[list[str]]]:
    def amount(value: int | None) -> str:
        return "uncounted" if value is None else format_amount(Quantity.COUNT, value)

    return {
        module: [
            [
                record["operator"] + ("" if record["phase"] == "forward" else f" ({record['phase']})"),
                format_shapes(record["input_shapes"], most=4),
                f"{record['calls']:,}",
                amount(record["macs"]),
                amount(record["flops"]),
            ]
            for record in records[:_MOST_OPERATORS_PER_MODULE]
        ]
        + ([[f"and {more} more", *[""] * 4]] if (more := len(records) - _MOST_OPERATORS_PER_MODULE) > 0 else [])
        for module, records in by_module(data.operators).items()
    }


def explorer_of(data: ProfileData, outline: Outline, options: ViewOptions, table: Table) -> Explorer:
    """The whole tree, or `table` itself if the view chooses rows."""
    if options.table != "modules":
        chosen = chosen_listing(data, options)
        return Explorer(listing_table(data, chosen, replace(options, top=options.top or len(chosen.records) or 1)))
    if not options.selects_rows:
        measures = measured(data, "params", "macs", "flops", "backward_macs", "time_ms", "backward_time_ms")
        default = ["module", "type", "output_shapes", "calls", *measures, *measured(data, "saved_bytes")]
        names = column_names(data, options) if options.columns else [*default, "allocated_bytes", "peak_bytes"]
        rows = list(_WholeTree(outline, options, names).rows_of(outline.root, 0))
        footer = footer_of(outline, names)
        notes = notes_for(data, names)
        notes[2:2] = ["A group's row is the sum of the rows inside it. (own) is a module's part outside its children."]
        if any(row.texts for row in rows):
            notes.insert(3, "Tied parameters are counted once, where they first appear.")
        table = make_table("Modules", map(shown_column, names), rows, footer, labels=options.labels, notes=notes)
    sizes = {title: key for title, key in _ICICLE_MEASURES.items() if any(row.values.get(key) for row in table.rows)}
    return Explorer(table, sizes, _operators_by_module(data), ["Operator", "Inputs", "Calls", "MACs", "FLOPs"])
