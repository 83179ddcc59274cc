"""Turns chosen blocks into the rows of a table that add up to its footer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...document.numbers import Quantity, format_amount
from ...document.table import Role, Row
from ...errors import OptionError, unknown_choice
from ..fields import sort_items
from ..options import ViewOptions
from .block_values import BlockValues, own_name, shown_column
from .outline import Block, Cover, Outline
from .selection import PAGE_ROWS, Entry, by_type, matching_rows, nest_rows, to_depth, to_fit

# A default table with more rows than this leaves out activations, dropout and the like.
_CROWDED = 20
# The share of the time that earns a module a row, even if it costs nothing else.
_BRIEF = 0.03
_PARAMETER_COLUMNS = ("params", "trainable_params", "param_bytes")
_OWN_FACTS = ("module", "calls", "time_iqr_ms", "total_time_iqr_ms", "flops_per_second", "arithmetic_intensity")


class ModuleRows:
    def __init__(self, outline: Outline, options: ViewOptions, columns: list[str]) -> None:
        self.outline, self._options = outline, options
        self._sort_by = options.sort_by
        if options.top is not None and options.sort_by is None and options.rows is None:
            self._sort_by = "macs" if outline.sums("macs")[0] else "params"
        self.values = BlockValues(outline, ["module", "type", *columns, *filter(None, [self._sort_by])])
        self._fold = options.top is None if options.fold is None else options.fold
        # The block behind each row, by the row's id.
        self.blocks: dict[int, tuple[Row, Block]] = {}
        self._wrapper = ""
        # In the default table, parents that only add time share one line. None when each has its own.
        self._minor: list[int] | None = None
        self._cut = self._hides_light_leaves = False

    def footer(self) -> Row:
        values = self.values.of(self.outline.root)
        totals = ("peak_bytes", "flops_per_second", "arithmetic_intensity", "time_iqr_ms", "total_time_iqr_ms")
        return Row({k: v for k, v in values.items() if own_name(k) or k in totals}, Role.TOTAL, label="Total")

    def default_entry(self) -> Entry:
        return to_fit(self.outline, self.values, lambda root: len(self._rows_under(root)), fold=self._fold)

    def rows(self) -> list[Row]:
        options, outline = self._options, self.outline
        outside: list[int] = []
        if options.fold and (options.filters or options.group_by):
            raise OptionError("fold=True does not apply to filtered or grouped rows. Use depth or top with it.")
        if options.group_by is not None:
            rows, outside = self._grouped()
        elif options.filters:
            tops, outside = nest_rows(outline, matching_rows(outline, options))
            rows = [row for entry in tops for row in self._entry_rows(entry, 0, "")]
        elif options.depth is not None or options.top is not None or options.fold is False:
            depth = math.inf if options.depth is None else options.depth
            rows = self._rows_under(to_depth(outline, depth, fold=self._fold))
        else:
            self._minor = []
            rows = self._rows_under(root := self.default_entry())
            if len(rows) > _CROWDED:
                self._hides_light_leaves = True
                rows = self._rows_under(root)
            outside = self._minor
        left_out: list[Row] = []
        if self._sort_by is not None or options.top is not None:
            rows = self._sorted(self._flattened(rows))
            rows, left_out = rows[: options.top], rows[options.top :] if options.top else []
        elif len(rows) > PAGE_ROWS and not options.selects_rows and options.fold is None:
            rows, left_out = self._largest(self._flattened(rows))
        self._cut = bool(left_out)
        return rows + self._other(left_out, outside)

    def _grouped(self) -> tuple[list[Row], list[int]]:
        options, outline = self._options, self.outline
        if options.group_by != ("type",):
            raise unknown_choice("grouping of modules", ", ".join(options.group_by or ()), ["type"])
        chosen = matching_rows(outline, options)
        entries = [entry for top in nest_rows(outline, chosen)[0] for entry in top.walk()]
        # A module that is not chosen counts under its nearest chosen ancestor's type.
        covered = {entry.block.members[0]: entry.own for entry in entries}
        rows = []
        for group in by_type(outline, chosen):
            block = replace(group, members=[index for member in group.members for index in covered[member]])
            row = self._row(block, Role.ITEM, 0, block.label)
            facts = {key: value for key, value in self.values.of(group).items() if key in ("modules", "calls")}
            row.values, row.qualifier = {**row.values, **facts, "type": group.name}, ""
            rows += [] if all(map(outline.is_idle, group.members)) else [row]
        self._sort_by = self._sort_by or next(
            (key for key in ("macs", "params") if rows and key in rows[0].values), None
        )
        inside = {index for members in covered.values() for index in members}
        return rows, [index for index in range(len(outline.modules)) if index not in inside]

    def _rows_under(self, root: Entry) -> list[Row]:
        self._minor = None if self._minor is None else []
        if root.parts is None:
            return [self._row(root.block, Role.ITEM, 0, self.outline.modules[0]["type"])]
        wrapper, own, _ = _look_through(root, only_single=True)
        self._wrapper = wrapper.block.name if wrapper is not root else ""
        rows = [row for part in wrapper.parts or () for row in self._entry_rows(part, 0, "")]
        return rows + self._own_row(wrapper.block, own, 0)

    def _entry_rows(self, entry: Entry, indent: int, parent_label: str) -> Iterator[Row]:
        label = entry.block.label
        if parent_label and label[:1].isdigit() and "–" not in parent_label and self._minor is None:
            label = f"{parent_label}.{label}"
        if entry.parts is None:
            row = self._row(entry.block, Role.ITEM, indent, label)
            if (
                self._minor is not None
                and self._hides_light_leaves
                and self._is_light(entry.block, row.values)
                and not row.texts
            ):
                self._minor += self.outline.descendants(entry.block.members)
            else:
                yield row
            return
        inner, own, labels = (entry, entry.own, []) if self._options.filters else _look_through(entry)
        label = ".".join([label, *labels])
        parts = inner.parts or []
        own_rows = self._own_row(inner.block, own, indent + 1)
        if len(parts) == 1 and not own_rows and not self._options.filters:
            yield self._row(parts[0].block, Role.ITEM, indent, f"{label}.{parts[0].block.label}")
            return
        heading = self._row(inner.block, Role.GROUP, indent, label)
        heading.values = {**heading.values, **{k: v for k, v in self.values.of(entry.block).items() if own_name(k)}}
        prefix = "" if self._options.filters else label.rpartition(".")[2]
        if inside := [*(row for part in parts for row in self._entry_rows(part, indent + 1, prefix)), *own_rows]:
            yield from (heading, *inside)

    def _row(self, block: Block, role: Role, indent: int, label: str) -> Row:
        values = self.values.of(block)
        is_closed = role is Role.ITEM and block.cover is Cover.SUBTREES
        stage = self.outline.as_stage(block) if is_closed and self._fold else None
        if stage is not None:
            values["type"] = self.outline.type_text(stage)
        needs_type = stage is not None or block.is_run or block.label[:1].isdigit()
        row = Row(
            values, role, indent, self._options.labels.get(block.name, label), values["type"] if needs_type else ""
        )
        if is_closed and self._shared(block) and not self.values.amount(block, "params"):
            row.texts = {key: "tied" for key in values if own_name(key) in _PARAMETER_COLUMNS and not values[key]}
        self.blocks[id(row)] = (row, block)
        return row

    def _is_never_called(self, row: Row) -> bool:
        """Such as a projection whose parent uses its weight directly. Its 0 MACs would pass for a free layer."""
        block = self.blocks[id(row)][1] if row.role is Role.ITEM and id(row) in self.blocks else None
        return (
            block is not None and bool(self.values.amount(block, "params")) and not self.values.amount(block, "calls")
        )

    def _is_light(self, block: Block, values: Mapping[str, Any]) -> bool:
        """It has no parameters or MACs, nothing else on display but time, and little of that."""
        if self.values.amount(block, "params") or self.values.amount(block, "macs"):
            return False
        for key, value in values.items():
            if value and (own := own_name(key)):
                is_brief = "time" in own and self.values.amount(block, own) < _BRIEF * self.outline.sums(own)[0]
                if not is_brief:
                    return False
        return True

    def _shared(self, block: Block) -> int:
        """Parameters that the block uses, and that an earlier row has counted."""
        counted = self.values.amount(block, "params")
        return int(max(self.outline.modules[member]["total_params"] - counted for member in block.members))

    def _own_row(self, of: Block, members: list[int], indent: int) -> list[Row]:
        word = "rest" if self._options.filters else "own"
        block = Block(f"{of.name} ({word})", f"({word})", members, cover=Cover.OWN)
        values = self.values.of(block)
        if not self.values.has_cost(values):
            return []
        if self._minor is not None and self._is_light(block, values):
            self._minor += members
            return []
        calls = self.values.of(of).get("calls")
        kept = {k: v for k, v in values.items() if own_name(k) or k in _OWN_FACTS} | ({"calls": calls} if calls else {})
        row = Row(kept, Role.OWN, indent, block.label)
        self.blocks[id(row)] = (row, block)
        return [row]

    def _flattened(self, rows: list[Row]) -> list[Row]:
        kept = [row for row in rows if row.role is not Role.GROUP]
        for row in kept:
            name = row.values["module"]
            if row.role is Role.OWN:
                row.values = {**row.values, "type": self.outline.modules[self.blocks[id(row)][1].members[-1]]["type"]}
            is_root = name.startswith(self.outline.root.name) and row.indent == 0
            row.indent, row.label = 0, row.label if is_root else self._options.labels.get(name, name)
        self._wrapper = ""
        return kept

    def _sorted(self, rows: list[Row]) -> list[Row]:
        name = self._sort_by
        if name is None:
            return rows
        return sort_items(rows, lambda row: row.values.get(name), shown_column(name), self._options.ascending)

    def _largest(self, rows: list[Row]) -> tuple[list[Row], list[Row]]:
        """A page of the rows with the largest share of anything, in their order."""
        totals = {key: value for key, value in self.footer().values.items() if own_name(key) and value}
        ranked = sorted(rows, key=lambda row: -sum((row.values.get(key) or 0) / total for key, total in totals.items()))
        kept = set(map(id, ranked[: PAGE_ROWS - 1]))
        return [row for row in rows if id(row) in kept], ranked[PAGE_ROWS - 1 :]

    def _other(self, left_out: list[Row], outside: list[int]) -> list[Row]:
        members = list(outside)
        for row in left_out:
            members += self.outline.covered(self.blocks[id(row)][1])
        values = self.values.of(Block("Other", "Other", members, cover=Cover.OWN))
        if not self.values.has_cost(values):
            return []
        return [Row({key: value for key, value in values.items() if own_name(key)}, Role.OTHER, label="Other")]

    def notes(self, rows: list[Row]) -> list[str]:
        """What the reader needs in order to read these rows."""
        notes = [f"Names are relative to {self._wrapper}."] if self._wrapper else []
        if any("×" in str(row.values.get("type")) for row in rows):
            notes.append("×n: summed over n like blocks.")
        if any(row.role is Role.OWN for row in rows):
            notes.append("(rest): outside the rows shown." if self._options.filters else "(own): outside the children.")
        has_other = any(row.role is Role.OTHER for row in rows)
        if self._minor and self._hides_light_leaves:
            notes.append("Light modules, such as activations, are " + ("in Other." if has_other else "left out."))
        elif self._minor and not self._cut:
            notes.append("Other: time in parent modules.")
        if unused := [row.label or "" for row in rows if self._is_never_called(row)]:
            listed = ", ".join(unused[:3]) + (" and others" if len(unused) > 3 else "")
            notes.append(f"Never called, so any work with their weights counts elsewhere: {listed}.")
        blocks = (self.blocks[id(row)] for row in rows if row.role is Role.ITEM and id(row) in self.blocks)
        shared = [
            f"{block.name} shares {format_amount(Quantity.COUNT, amount)}"
            for row, block in blocks
            if block.cover is Cover.SUBTREES and any(own_name(key) in _PARAMETER_COLUMNS for key in row.values)
            if (amount := self._shared(block)) > 0
        ]
        if shared:
            listed = ", ".join(shared[:3]) + (", and others" if len(shared) > 3 else "")
            notes.append(f"Tied parameters count once: {listed}.")
        return notes


def _look_through(entry: Entry, *, only_single: bool = False) -> tuple[Entry, list[int], list[str]]:
    """Pass through wrappers whose only child is open. Their own work joins the child's."""
    own, labels = list(entry.own), []
    while entry.parts and len(entry.parts) == 1 and entry.parts[0].parts is not None:
        if only_single and entry.parts[0].block.is_run:
            break
        entry = entry.parts[0]
        own += entry.own
        labels.append(entry.block.label)
    return entry, own, labels


def default_entry(outline: Outline) -> Entry:
    return ModuleRows(outline, ViewOptions(), ["params", "macs"]).default_entry()


def footer_of(outline: Outline, names: list[str]) -> Row:
    return ModuleRows(outline, ViewOptions(), names).footer()


def module_rows(outline: Outline, options: ViewOptions, names: list[str]) -> list[Row]:
    return ModuleRows(outline, options, names).rows()
