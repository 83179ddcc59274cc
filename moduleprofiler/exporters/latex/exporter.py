"""A booktabs table for a paper, and macros for its totals."""

import re
from collections.abc import Iterator

import pylatex
from pylatex.utils import NoEscape

from ...document.document import Document
from ...document.table import Field, Role, Row
from ...errors import OptionError
from ..base import Exporter
from .layout import COLUMN_WIDTH, FULL_WIDTH, ONE_COLUMN_WIDTH, Layout, indent_of, lay_out, paginate
from .text import escape, escape_paragraph

_NARROWEST_NOTES = 200.0
_FLOATS_IN_A_ROW = 10


class LatexExporter(Exporter):
    """A table that needs only `\\usepackage{booktabs}`, and fits a column of a two-column paper.

    Args:
        longtable: Break across pages. It needs that package, and one column.
        siunitx: Set numbers in `S` columns. It needs that package.
        tabular_only: The bare `tabular`, for a float of your own.
        standalone: A whole document.
        raw_caption: The caption is LaTeX, and is not escaped.
        wide: True forces `table*`, and False forbids it.
        width: The width of your column in points (`\\the\\columnwidth`).
    """

    name = "latex"

    def __init__(
        self,
        longtable: bool = False,
        siunitx: bool = False,
        tabular_only: bool = False,
        standalone: bool = False,
        raw_caption: bool = False,
        wide: bool | None = None,
        width: float | None = None,
    ) -> None:
        if longtable and tabular_only:
            raise OptionError("longtable and tabular_only exclude each other. Choose one.")
        if width is not None and not (isinstance(width, int | float) and width >= 100):
            raise OptionError(f"width is the column's width in points, at least 100, not {width!r}.")
        self._longtable, self._siunitx, self._tabular_only = longtable, siunitx, tabular_only
        self._standalone, self._raw_caption, self._wide = standalone, raw_caption, wide
        self._width = width or (FULL_WIDTH if standalone else ONE_COLUMN_WIDTH if longtable else COLUMN_WIDTH)

    def render(self, document: Document) -> str:
        if document.label is not None and not re.fullmatch(r"[A-Za-z0-9:._/+ -]+", document.label):
            raise OptionError(f"A LaTeX label may hold only letters, digits and :._/+-, not {document.label!r}.")
        layouts = lay_out(document.table, self._width, False if self._longtable else self._wide)
        notes = " ".join(document.table.notes)
        if self._tabular_only:
            parts = [
                r"\noindent" + self._sized(layout, self._tabular(layout, layout.table.all_rows, notes))
                for layout in layouts
            ]
        elif self._longtable:
            parts = [self._long(document, layout, notes, first=layout is layouts[0]) for layout in layouts]
        else:
            parts = list(self._floats(document, layouts, notes))
        packages = ["booktabs", *["longtable"] * self._longtable, *["siunitx"] * self._siunitx]
        body = "\n\n".join(parts)
        return (
            _whole_document(body, packages)
            if self._standalone
            else f"% Needs \\usepackage{{{','.join(packages)}}}\n{body}\n"
        )

    def _caption(self, document: Document) -> str:
        text = document.caption if self._raw_caption else escape_paragraph(document.caption)
        return f"\\caption{{{text}}}" + (f"\\label{{{document.label}}}" if document.label else "")

    def _floats(self, document: Document, layouts: list[Layout], notes: str) -> Iterator[str]:
        pages = []
        for layout in layouts:
            notes_width = min(max(layout.width, _NARROWEST_NOTES), layout.limit - 1.5)
            *earlier, last = paginate(layout, document.caption, notes, notes_width)
            pages += [(layout, rows, 0.0) for rows in earlier]
            pages.append((layout, last + layout.table.all_rows[len(layout.table.rows) :], notes_width))
        for number, (layout, rows, notes_width) in enumerate(pages):
            is_wide = bool(self._wide) or layout.limit > self._width
            environment = pylatex.Table(position="tp" if is_wide else "htbp")
            environment.latex_name, environment.content_separator = "table*" if is_wide else "table", "\n"
            continued = r"\addtocounter{table}{-1}\caption[]{Continued.}"
            lines = [r"\centering", continued if number else self._caption(document), r"\smallskip\footnotesize"]
            lines += [_padding(layout), self._tabular(layout, rows, "")]
            if notes and notes_width:
                lines += [
                    r"\par\smallskip",
                    rf"\parbox{{{notes_width:.0f}pt}}{{\raggedright {escape_paragraph(notes)}}}",
                ]
            environment.extend(map(NoEscape, lines))
            # LaTeX can hold back only so many floats.
            yield environment.dumps() + ("\n\\clearpage" if number % _FLOATS_IN_A_ROW == _FLOATS_IN_A_ROW - 1 else "")

    def _sized(self, layout: Layout, body: str) -> str:
        return f"{{\\footnotesize{_padding(layout)}%\n{body}}}"

    def _tabular(self, layout: Layout, rows: list[Row], notes: str) -> str:
        lines = [*self._head(layout), *self._body(layout, rows), r"\bottomrule", *_notes_row(layout, notes)]
        return self._environment(pylatex.Tabular, layout, lines)

    def _long(self, document: Document, layout: Layout, notes: str, *, first: bool) -> str:
        head = self._head(layout)
        lines = [rf"{self._caption(document)}\\"] if first else []
        lines += [*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot", r"\bottomrule"]
        lines += [*_notes_row(layout, notes, overlap=True), r"\endlastfoot", *self._body(layout, layout.table.all_rows)]
        caption_width = "\\setlength{\\LTcapwidth}{\\linewidth}%\n"
        return self._sized(layout, caption_width + self._environment(pylatex.LongTable, layout, lines))

    def _environment(self, kind: type, layout: Layout, lines: list[str]) -> str:
        columns = "".join(self._column(layout, field) for field in layout.table.fields)
        environment = kind(NoEscape(f"@{{}}{columns}@{{}}"), width=len(layout.widths))
        environment.content_separator = "\n"
        environment.extend(map(NoEscape, lines))
        return str(environment.dumps())

    def _column(self, layout: Layout, field: Field) -> str:
        if field.format is None or not self._siunitx:
            return "l" if field.format is None else "r"
        numbers = [layout.table.text(row, field) for row in layout.table.all_rows if row.role is not Role.GROUP]
        digits = max((len(re.sub(r"\D", "", text.partition(".")[0])) for text in numbers), default=1)
        sign = "-" if any(text[:1] in ("+", "-") for text in numbers) else ""
        options = "group-separator={,},group-minimum-digits=4,group-digits=integer,table-number-alignment=right"
        return f"S[table-format={sign}{max(digits, 1)}.{field.format.decimals},{options}]"

    def _unparsed(self, layout: Layout, field: Field, cell: str) -> str:
        """A cell of a number column that siunitx must not read as a number."""
        if not (self._siunitx and field.format and cell):
            return cell
        edges = "@{}" * (field is layout.table.fields[0]), "@{}" * (field is layout.table.fields[-1])
        return rf"\multicolumn{{1}}{{{edges[0]}r{edges[1]}}}{{{cell}}}"

    def _head(self, layout: Layout) -> list[str]:
        height = max(map(len, layout.headings))
        columns = [[*map(escape, lines), *[""] * (height - len(lines))] for lines in layout.headings]
        rows = (
            [self._unparsed(layout, field, cell) for field, cell in zip(layout.table.fields, cells, strict=True)]
            for cells in zip(*columns, strict=True)
        )
        return [r"\toprule", *(" & ".join(cells) + r" \\" for cells in rows), r"\midrule"]

    def _body(self, layout: Layout, rows: list[Row]) -> Iterator[str]:
        for row in rows:
            if row.role is Role.TOTAL:
                yield r"\midrule"
            indent = rf"\hspace{{{indent_of(row):g}pt}}" if row.indent else ""
            if row.role is Role.GROUP:
                heading = _text_cell(layout.lines(row)[0], layout.width - indent_of(row) - 1)
                yield _spanning(layout, rf"{indent}\textit{{{heading}}}", overlap=self._longtable)
                continue
            cells = [
                self._number(layout, field, lines[0], field.key in row.best)
                if field.format
                else _text_cell(lines, most)
                for field, lines, most in zip(layout.table.fields, layout.lines(row), layout.room_in(row), strict=True)
            ]
            yield indent + " & ".join(cells) + r" \\"

    def _number(self, layout: Layout, field: Field, text: str, is_best: bool) -> str:
        if self._siunitx and not is_best and re.fullmatch(r"-?[\d,.]+", text):
            return text.replace(",", "")
        cell = escape(re.sub("^-", "−", text))
        cell = rf"\textbf{{{cell}}}" if is_best else cell
        if text == "0" and field.format and field.format.decimals:
            cell += rf"\phantom{{.{'0' * field.format.decimals}}}"
        return self._unparsed(layout, field, cell)


def _padding(layout: Layout) -> str:
    return rf"\setlength{{\tabcolsep}}{{{layout.padding:g}pt}}"


def _text_cell(lines: list[str], width: float) -> str:
    if len(lines) == 1:
        return escape(lines[0])
    text = r"\newline ".join(map(escape, lines))
    return rf"\parbox[t]{{{width:.1f}pt}}{{\raggedright {text}\strut}}"


def _notes_row(layout: Layout, notes: str, *, overlap: bool = False) -> list[str]:
    """With `overlap`, the row takes no width, since longtable would widen a column for it."""
    width = layout.width - 2 if overlap else max(layout.width - 2, min(_NARROWEST_NOTES, layout.limit - 2))
    box = rf"\parbox[t]{{{width:.0f}pt}}{{\raggedright {escape_paragraph(notes)}\strut}}"
    return [_spanning(layout, box, overlap=overlap)] if notes else []


def _spanning(layout: Layout, content: str, *, overlap: bool) -> str:
    content = rf"\makebox[0pt][l]{{{content}}}" if overlap else content
    return rf"\multicolumn{{{len(layout.widths)}}}{{@{{}}l@{{}}}}{{{content}}} \\"


def _whole_document(body: str, packages: list[str]) -> str:
    page = pylatex.Document(fontenc=None, inputenc=None, lmodern=False, textcomp=False, page_numbers=False)
    page.packages |= [pylatex.Package(name) for name in packages]
    margins = r"\setlength{\oddsidemargin}{0pt}\setlength{\topmargin}{0pt}"
    page.preamble.append(NoEscape(rf"\setlength{{\textwidth}}{{{FULL_WIDTH:g}pt}}{margins}"))
    page.append(NoEscape(body))
    return f"{page.dumps()}\n"


class MacroExporter(Exporter):
    """`\\modelParams` prints `11.69\\,M`, and `\\modelParamsExact` every digit."""

    name = "latex-macros"

    def __init__(self, prefix: str = "model") -> None:
        if not (isinstance(prefix, str) and prefix.isascii() and prefix.isalpha()):
            raise OptionError(f"A LaTeX command's name may hold only letters, so the prefix cannot be {prefix!r}.")
        self._prefix = prefix

    def render(self, document: Document) -> str:
        if not document.figures:
            raise OptionError("Macros are made from one report's totals. Call to_latex_macros() on each report.")
        lines = [f"% {escape(note)}" for note in document.table.notes]
        for figure in document.figures:
            texts = {"": escape(figure.text).replace(" ", r"\,")}
            if isinstance(figure.value, int):
                texts["Exact"] = f"{figure.value:,}".replace(",", "{,}")
            lines += [
                rf"\newcommand{{\{self._prefix}{figure.key}{ending}}}{{{text}}}" for ending, text in texts.items()
            ]
        return "\n".join(lines) + "\n"
