"""Fits a table to a column and a page without scaling it, from the widths of its characters."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...document.table import Field, Role, Row, Table
from .text import BOLD_WIDTH, width_of, wrapped

# In points, for \documentclass[twocolumn]{article} at \footnotesize.
COLUMN_WIDTH, FULL_WIDTH, PAGE_HEIGHT, LINE_HEIGHT, INDENT = 229.5, 469.0, 550.0, 9.5, 6.0
# The text width of a one-column article, where a table* has no more room than that.
ONE_COLUMN_WIDTH = 345.0
_SAFETY = 1.5
_TIGHTEST, _TIGHT, _LOOSEST = 2.0, 2.5, 6.0
_NARROWEST_TEXT = 45.0
_DEEPEST_INDENT = 5


@dataclass(frozen=True)
class Layout:
    table: Table
    # For each column, the lines of its heading, and its width.
    headings: list[list[str]]
    widths: list[float]
    limit: float

    def width_at(self, padding: float) -> float:
        return sum(self.widths) + 2 * padding * (len(self.widths) - 1)

    def fits(self, padding: float = _TIGHT) -> bool:
        return self.width_at(padding) <= self.limit - _SAFETY

    @property
    def padding(self) -> float:
        """\\tabcolsep: as much as there is room for."""
        room = (self.limit - _SAFETY - self.width_at(0)) / max(2 * (len(self.widths) - 1), 1)
        return max(min(math.floor(room * 10) / 10, _LOOSEST), 1.0)

    @property
    def width(self) -> float:
        return self.width_at(self.padding)

    def room_in(self, row: Row) -> list[float]:
        return [self.widths[0] - indent_of(row), *self.widths[1:]]

    def lines(self, row: Row) -> list[list[str]]:
        """The lines of each cell. A group's heading is one cell that spans the table."""
        if row.role is Role.GROUP:
            text = f"{row.label} ({row.qualifier})" if row.qualifier else str(row.label)
            # Italics are a little wider.
            return [wrapped(text, (self.width - indent_of(row)) / 1.1)]
        cells = zip(self.table.fields, self.table.flat_texts(row), self.room_in(row), strict=True)
        return [[text] if field.format else wrapped(text, most + 0.01) for field, text, most in cells]

    def height_of(self, row: Row) -> float:
        lines = max(map(len, self.lines(row)))
        return LINE_HEIGHT * lines + (1 if row.role is not Role.TOTAL and lines > 1 else 0)


def indent_of(row: Row) -> float:
    return INDENT * min(row.indent, _DEEPEST_INDENT)


def _heading_lines(field: Field, most_lines: int) -> list[str]:
    if most_lines == 1:
        return [field.heading]
    unit = [field.unit] if field.unit else []
    if most_lines == 2 and (unit or " " not in field.title):
        return [field.title, *unit]
    words = field.title.split(" ")
    splits = ([" ".join(words[:cut]), " ".join(words[cut:])] for cut in range(1, len(words)))
    lines = min(splits, key=lambda pair: max(map(width_of, pair)), default=[field.title])
    if most_lines > 3:
        lines = [line for part in lines for line in wrapped(part, _NARROWEST_TEXT)]
    elif field.arrow and len(lines) > 1 and field.unit == field.arrow:
        return [lines[0], f"{lines[1]} {field.arrow}"]
    return [*lines, *unit]


def _cell_widths(table: Table) -> list[float]:
    widths = [0.0] * len(table.fields)
    for row in (row for row in table.all_rows if row.role is not Role.GROUP):
        for position, (field, text) in enumerate(zip(table.fields, table.flat_texts(row), strict=True)):
            if field.format is not None:
                text = (
                    f"0.{'0' * field.format.decimals}"
                    if text == "0" and field.format.decimals
                    else text.replace("-", "+")
                )
            width = width_of(text) * (BOLD_WIDTH if field.key in row.best else 1) + (0 if position else indent_of(row))
            widths[position] = max(widths[position], width)
    return widths


def _layouts(table: Table, limit: float, heights: tuple[int, ...] = (1, 2, 3)) -> Iterator[Layout]:
    cells = _cell_widths(table)
    for most_lines in heights:
        headings = [_heading_lines(field, most_lines) for field in table.fields]
        widths = [max(cell, *map(width_of, lines)) for cell, lines in zip(cells, headings, strict=True)]
        yield Layout(table, headings, widths, limit)


def _with_wrapped_text(layout: Layout, least_share: float) -> Layout | None:
    """Narrow the widest text columns, if each keeps this share of its width."""
    widths = list(layout.widths)
    floors = {
        position: max(_NARROWEST_TEXT, least_share * widths[position], *map(width_of, layout.headings[position]))
        for position, field in enumerate(layout.table.fields)
        if field.format is None
    }
    while not (narrowed := replace(layout, widths=widths)).fits(_TIGHTEST):
        wide = [position for position, floor in floors.items() if widths[position] - 1 >= floor]
        if not wide:
            return None
        widths[max(wide, key=widths.__getitem__)] -= 1
    return narrowed


def _fit(table: Table, limit: float, least_share: float) -> Layout | None:
    for narrower in table.narrowings():
        for layout in _layouts(narrower, limit):
            # Headings stay on one line only where the columns have room to breathe.
            if layout.fits(_TIGHTEST if any(len(lines) > 1 for lines in layout.headings) else 2 * _TIGHT):
                return layout
    return _with_wrapped_text(next(_layouts(narrower, limit, (3 if least_share else 4,))), least_share)


def _in_parts(table: Table, limit: float) -> list[Layout]:
    """Too many columns for any page: several tables, each with the first column."""
    table = replace(table, fields=[replace(field, optional=False) for field in table.fields])
    first, *rest = table.fields
    parts: list[Layout] = []
    while rest:
        fits = (_fit(replace(table, fields=[first, *rest[:count]]), limit, 0.5) for count in range(1, len(rest) + 1))
        alone = replace(table, fields=[first, rest[0]])
        part = _fit(alone, limit, 0) or next(_layouts(alone, limit))
        for layout in fits:
            if layout is None:
                break
            part = layout
        parts.append(part)
        rest = rest[len(part.table.fields) - 1 :]
    return parts or [next(_layouts(table, limit))]


def lay_out(table: Table, column_width: float, wide: bool | None) -> list[Layout]:
    """One layout, or several if the columns must be divided between tables."""
    # The default table stays in its column however long its names are, unless it has a training step's many numbers.
    is_default, numbers = any(f.optional for f in table.fields), sum(f.format is not None for f in table.fields)
    least_share = 0 if wide is False or (is_default and numbers <= 3) else 0.9 if is_default else 0.6
    if not wide and (layout := _fit(table, column_width, least_share)):
        return [layout]
    if wide is False:
        return _in_parts(table, column_width)
    modest = next((layout for layout in _layouts(table, ONE_COLUMN_WIDTH) if layout.fits()), None)
    layout = modest or _fit(table, max(FULL_WIDTH, column_width), 0)
    return [layout] if layout else _in_parts(table, FULL_WIDTH)


def paginate(layout: Layout, caption: str, notes: str, notes_width: float) -> list[list[Row]]:
    """The rows of each float. LaTeX would let one that is too tall run off the page."""
    # The caption is set at 10 pt, a quarter wider.
    caption_height = 12 * len(wrapped(f"Table 10: {caption}", layout.limit / 1.25)) + 14
    frame = caption_height + LINE_HEIGHT * (max(map(len, layout.headings)) + len(wrapped(notes, notes_width)) + 1) + 26
    pages: list[list[Row]] = [[]]
    room = PAGE_HEIGHT - frame
    for row in layout.table.rows:
        if (room := room - layout.height_of(row)) < 0 and pages[-1]:
            pages.append([])
            room = PAGE_HEIGHT - frame - layout.height_of(row)
        pages[-1].append(row)
    return pages
