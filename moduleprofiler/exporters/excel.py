"""A workbook: a summary with a chart, then a sheet for each table, in real numbers."""

import functools
import io
import re
from typing import Any

from openpyxl import Workbook
from openpyxl.chart import BarChart as NativeBarChart
from openpyxl.chart import Reference
from openpyxl.formatting.rule import DataBarRule
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.properties import Outline, PageSetupProperties

from ..document.document import Document
from ..document.numbers import Quantity
from ..document.table import Field, Role, Table
from ..document.text import printable
from ..errors import ExportError
from .base import Exporter

_MOST_ROWS, _MOST_CHARACTERS, _MOST_LEVELS, _MOST_EXACT = 1_048_576, 32_767, 7, 10**15
# A font replaces the default one whole, so each must give the name and size again.
_font = functools.partial(Font, name="Calibri", size=11)
_NAVY, _BLUE = "1F3A5F", "0072B2"
_BOLD, _ITALIC, _GREY = _font(bold=True), _font(italic=True), _font(color="595959")
_HEADER_FONT, _HEADER_FILL = _font(bold=True, color="FFFFFF"), PatternFill("solid", fgColor=_NAVY)
_RAW_UNITS = {Quantity.BYTES: "bytes", Quantity.MILLISECONDS: "ms", Quantity.FLOP_RATE: "FLOP/s"}
_RAW_UNITS |= {Quantity.INTENSITY: "FLOP/B", Quantity.PERCENT: "%", Quantity.RATIO: "×"}
_WIDEST = 48


def _number_format(field: Field) -> str:
    assert field.format is not None
    quantity = field.format.quantity
    decimals = {Quantity.MILLISECONDS: 4, Quantity.FLOP_RATE: 0}.get(quantity, field.format.decimals)
    return "#,##0" if quantity.is_whole or not decimals else f"#,##0.{'0' * decimals}"


def _heading(field: Field) -> str:
    unit = field.format and _RAW_UNITS.get(field.format.quantity)
    return f"{field.title} ({unit})" if unit else field.title


class _Writer:
    """Fills one workbook, and remembers where Excel's limits were met."""

    def __init__(self) -> None:
        self.book = Workbook()
        self.limits: dict[str, None] = {}
        self.long_counts: list[tuple[str, str, str]] = []

    def put(self, sheet: Any, row: int, column: int, value: Any, **styles: Any) -> None:
        cell = sheet.cell(row, column)
        if isinstance(value, str):
            # Excel would decode _x0041_ as a letter.
            text = re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", printable(value))
            if len(text) > _MOST_CHARACTERS:
                text = text[: _MOST_CHARACTERS - 1] + "…"
                self.limits["Text past Excel's 32,767 characters a cell is cut. The JSON report has all of it."] = None
            cell.value, cell.data_type = text, "s"
            if text.startswith(("=", "+", "-", "@", "#")):
                cell.quotePrefix = True
        else:
            cell.value = value
            if type(value) is int and abs(value) >= _MOST_EXACT:
                self.long_counts.append((sheet.title, cell.coordinate, str(value)))
                self.limits["Excel rounds numbers to 15 digits. The sheet 'Exact counts' has longer ones in full."] = (
                    None
                )
        for name, style in styles.items():
            setattr(cell, name, style)

    def header(self, sheet: Any, row: int, titles: list[str], rights: list[bool]) -> None:
        for column, (title, right) in enumerate(zip(titles, rights, strict=True), 1):
            alignment = Alignment(
                horizontal="right" if right else "left", vertical="center", indent=int(right) * 2 * (row == 1)
            )
            self.put(sheet, row, column, title, font=_HEADER_FONT, fill=_HEADER_FILL, alignment=alignment)

    def table(self, sheet: Any, top: int, table: Table, titles: list[str], *, as_displayed: bool) -> int:
        """Write a table from this row down, and return its last row."""
        if top + len(table.all_rows) > _MOST_ROWS:
            raise ExportError(f"{table.title} has more rows than Excel's {_MOST_ROWS:,}. Use to_csv(), or a view.")
        self.header(sheet, top, titles, [field.format is not None for field in table.fields])
        indents = [Alignment(indent=level, horizontal="left") for level in range(16)]
        for column, (field, title) in enumerate(zip(table.fields, titles, strict=True), 1):
            styles: dict[str, Any] = {"number_format": _number_format(field)} if field.format else {}
            widest = len(title) + 3
            for line, row in enumerate(table.all_rows, top + 1):
                value = row.values.get(field.key)
                if field.format is None and not isinstance(value, bool):
                    value = table.text(row, field) if as_displayed or value is not None else None
                elif row.role in (Role.GROUP, Role.DETAIL):
                    value = None  # so that the column sums to the total
                if value is not None and value != "":
                    self.put(sheet, line, column, value, **styles)
                    length = (
                        len(value) if isinstance(value, str) else len(f"{value:,.0f}") + 5 * isinstance(value, float)
                    )
                    widest = max(widest, length + (row.indent if column == 1 else 0))
                if column == 1 and row.indent:
                    sheet.cell(line, 1).alignment = indents[min(row.indent, 15)]
                if row.role is Role.TOTAL or field.key in row.best:
                    sheet.cell(line, column).font = _BOLD
                if row.role is Role.TOTAL:
                    sheet.cell(line, column).border = Border(top=Side("thin"))
                elif row.role is Role.GROUP:
                    sheet.cell(line, column).font = _ITALIC
            letter = get_column_letter(column)
            sheet.column_dimensions[letter].width = max(min(widest, _WIDEST) + 3, sheet.column_dimensions[letter].width)
            if field.has_shares and table.rows:
                bars = DataBarRule(start_type="num", start_value=0, end_type="max", color="9CC7E6")  # type: ignore[no-untyped-call]
                sheet.conditional_formatting.add(f"{letter}{top + 1}:{letter}{top + len(table.rows)}", bars)
        return top + len(table.all_rows)

    def data_sheet(self, table: Table) -> None:
        sheet = self.book.create_sheet(table.title)
        measured = [
            f for f in table.fields if not table.rows or any(r.values.get(f.key) is not None for r in table.rows)
        ]
        last = self.table(
            sheet, 1, Table(table.title, measured, table.rows), [f.key for f in measured], as_displayed=False
        )
        sheet.freeze_panes, sheet.print_title_rows = "B2", "1:1"
        sheet.auto_filter.ref = f"A1:{get_column_letter(len(measured))}{last}"
        sheet.sheet_properties.outlinePr = Outline(summaryBelow=False)
        for line, row in enumerate(table.rows, 2):
            if row.indent:
                sheet.row_dimensions[line].outlineLevel = min(row.indent, _MOST_LEVELS)
            if row.indent > _MOST_LEVELS:
                self.limits["Excel has 7 outline levels, so deeper modules share the last. See the depth column."] = (
                    None
                )

    def list_sheet(self, title: str, headings: list[str], rows: list[Any]) -> None:
        sheet = self.book.create_sheet(title)
        self.header(sheet, 1, headings, [False] * len(headings))
        for line, row in enumerate(rows, 2):
            for column, text in enumerate(row, 1):
                self.put(sheet, line, column, text)
        for column, texts in enumerate(zip(headings, *rows, strict=True), 1):
            sheet.column_dimensions[get_column_letter(column)].width = min(max(map(len, texts)), 100) + 3
        sheet.freeze_panes = "A2"


def _chart(sheet: Any, table: Table, top: int) -> NativeBarChart | None:
    charted = [
        (n, f)
        for n, f in enumerate(table.fields, 1)
        if n > 1 and f.format and any(r.values.get(f.key) for r in table.rows)
    ]
    if not charted:
        return None
    column, field = next((item for item in charted if "macs" in item[1].key), charted[0])
    chart: Any = NativeBarChart(barDir="bar", gapWidth=45)
    chart.add_data(Reference(sheet, column, top, column, top + len(table.rows)), titles_from_data=True)
    chart.set_categories(Reference(sheet, 1, top + 1, 1, top + len(table.rows)))
    chart.title, chart.legend, chart.roundedCorners = printable(_heading(field)), None, False
    chart.title.overlay = False
    chart.series[0].graphicalProperties.solidFill, chart.series[0].invertIfNegative = _BLUE, False
    chart.x_axis.scaling.orientation, chart.x_axis.tickLblPos = "maxMin", "low"
    chart.x_axis.delete = chart.y_axis.delete = False
    chart.y_axis.crosses, chart.y_axis.majorGridlines = "max", None
    chart.y_axis.number_format = '[>=1000000000]#,##0.0,,," G";[>=1000000]#,##0.0,," M";General'
    chart.y_axis.numFmt.sourceLinked = False
    chart.width, chart.height = 16, min(max(3 + 0.55 * len(table.rows), 7), 28)
    return chart  # type: ignore[no-any-return]


def _summary(writer: _Writer, sheet: Any, document: Document) -> int:
    """Fill the first sheet down to its notes, and return the row for them."""
    table = document.table
    sheet.title, sheet.sheet_view.showGridLines = "Summary", False
    sheet.sheet_properties.pageSetUpPr = PageSetupProperties(fitToPage=True)
    sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
    sheet.column_dimensions["A"].width, sheet.column_dimensions["B"].width = 28, 24 if document.figures else 13
    writer.put(sheet, 1, 1, document.title, font=_font(bold=True, size=16, color=_NAVY))
    writer.put(sheet, 2, 1, document.caption, font=_GREY)
    for line, figure in enumerate(document.figures, 4):
        unit = _RAW_UNITS.get(figure.quantity)
        writer.put(sheet, line, 1, f"{figure.title} ({unit})" if unit else figure.title)
        writer.put(sheet, line, 2, figure.value, number_format="#,##0" if figure.quantity.is_whole else "#,##0.000")
        writer.put(sheet, line, 3, figure.text, font=_GREY, alignment=Alignment(horizontal="left", indent=1))
    top = 4 + len(document.figures) + bool(document.figures)
    last = writer.table(sheet, top, table, list(map(_heading, table.fields)), as_displayed=True)
    if chart := _chart(sheet, table, top):
        sheet.add_chart(chart, f"{get_column_letter(max(len(table.fields), 3) + 2)}4")
    return last + 2


class ExcelExporter(Exporter):
    name = "excel"

    def render(self, document: Document) -> bytes:
        writer = _Writer()
        summary: Any = writer.book.active
        notes_row = _summary(writer, summary, document)
        for table in (document.data(), *document.appendices()):
            writer.data_sheet(table)
        if document.environment:
            writer.list_sheet("Environment", ["Item", "Value"], document.environment)
        if writer.long_counts:
            writer.list_sheet("Exact counts", ["Sheet", "Cell", "Value"], writer.long_counts)
        span = max(len(document.table.fields), 3)
        characters = sum(summary.column_dimensions[get_column_letter(column + 1)].width for column in range(span))
        for line, note in enumerate([*document.table.notes, *writer.limits], notes_row):
            writer.put(summary, line, 1, note, font=_GREY, alignment=Alignment(wrap_text=True, vertical="top"))
            summary.merge_cells(start_row=line, end_row=line, start_column=1, end_column=span)
            summary.row_dimensions[line].height = min(15 * (1 + len(note) // int(characters)), 400)
        writer.book.properties.creator = "moduleprofiler"
        output = io.BytesIO()
        writer.book.save(output)
        return output.getvalue()
