"""Charts, drawn without pyplot, so that the user's backend and rcParams stay as they are."""

import io
import itertools
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..document.charts import Axis, BarChart, Chart, PointChart
from ..document.document import Document
from ..document.numbers import NumberFormat, column_format
from ..document.text import printable, shortened
from ..errors import ExportError
from .base import Exporter

# Okabe and Ito's colours, which stay apart in all common kinds of colour blindness. Markers do so in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX*"
_FONT_SIZE = 8
_WIDTH_INCHES = 5.0


class PrintableFigure(Figure):
    """Saves with embedded TrueType fonts, as publishers ask, and shows in a notebook without pyplot."""

    def savefig(self, fname: Any, **options: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42, "svg.hashsalt": "moduleprofiler"}):
            super().savefig(fname, **{"dpi": 200, **options})

    def _repr_png_(self) -> bytes:
        return image_of(self, "png", dpi=120)


def image_of(figure: Figure, kind: str, **options: Any) -> bytes:
    output = io.BytesIO()
    figure.savefig(output, format=kind, metadata={"Date": None} if kind == "svg" else None, **options)
    return output.getvalue()


def _literal(text: str, most: int = 70) -> str:
    # Between dollar signs, matplotlib would read a name as a formula.
    return shortened(printable(text), most).replace("$", r"\$")


def _scale(axis: Axis, values: list[float]) -> tuple[NumberFormat, str]:
    number_format = column_format(axis.quantity, values)
    return number_format, _literal(f"{axis.title} ({number_format.unit})" if number_format.unit else axis.title)


def _draw_bars(axes: Axes, chart: BarChart) -> None:
    values = [value for _, value in chart.bars]
    number_format, label = _scale(chart.axis, values)
    bars = axes.barh(range(len(values)), [value / number_format.divisor for value in values], 0.72, color=_COLOURS[0])
    shares = (f"  ({value / chart.total:.1%})".replace("(0.0%", "(<0.1%") if chart.total else "" for value in values)
    texts = [number_format.text(value) + share for value, share in zip(values, shares, strict=True)]
    axes.bar_label(bars, texts, padding=3, fontsize=_FONT_SIZE - 1)
    axes.set_yticks(range(len(values)), [_literal(name, 48) for name, _ in chart.bars])
    axes.set_ylim(max(len(values), 1) - 0.4, -0.6)
    axes.margins(x=0.38 if chart.total else 0.2)
    axes.set_xlabel(label, fontsize=_FONT_SIZE)
    axes.tick_params(axis="y", length=0)


def _draw_points(axes: Axes, chart: PointChart) -> None:
    points = [point for series in chart.series.values() for point in series]
    (across, x_label), (up, y_label) = _scale(chart.x, [x for x, _ in points]), _scale(chart.y, [y for _, y in points])
    lines = []
    styles = zip(chart.series.values(), itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    for series, colour, marker in styles:
        xs, ys = [x / across.divisor for x, _ in series], [y / up.divisor for _, y in series]
        if chart.style == "steps":
            axes.fill_between(xs, ys, step="post", color=colour, alpha=0.2, linewidth=0)
            lines += axes.step(xs, ys, where="post", color=colour, linewidth=1)
        else:
            lines += axes.plot(
                xs, ys, marker=marker, color=colour, markersize=5, linewidth=1.2 * (chart.style == "lines")
            )
    middle = (min(x for x, _ in points) + max(x for x, _ in points)) / 2 if points else 0
    for x, y, text in chart.callouts:
        side = 1 if x <= middle else -1
        placement: dict[str, Any] = {"textcoords": "offset points", "ha": "left" if side > 0 else "right"}
        axes.annotate(
            _literal(text, 50),
            (x / across.divisor, y / up.divisor),
            (4 * side, 3),
            fontsize=_FONT_SIZE - 1,
            **placement,
        )
    if any(chart.series):
        names = [_literal(name, 28) for name in chart.series]
        axes.legend(lines, names, fontsize=_FONT_SIZE - 1, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.margins(0.02 if chart.style == "steps" else 0.08, 0.12)
    if chart.style != "scatter":
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(
            MaxNLocator(7, integer=all(isinstance(x, int) for x, _ in points), steps=[1, 2, 5, 10])
        )
    axes.set_xlabel(x_label, fontsize=_FONT_SIZE)
    axes.set_ylabel(y_label, fontsize=_FONT_SIZE)
    axes.grid(color="#e3e3e3", linewidth=0.6)


def draw(chart: Chart) -> Figure:
    height = 0.85 + 0.21 * max(len(chart.bars), 2) if isinstance(chart, BarChart) else 2.9
    figure = PrintableFigure(figsize=(_WIDTH_INCHES, height), layout="constrained")
    axes = figure.add_subplot(axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=_FONT_SIZE)
    figure.suptitle(_literal(chart.title), fontsize=_FONT_SIZE + 1, x=0.015, ha="left")
    if isinstance(chart, BarChart):
        _draw_bars(axes, chart)
    else:
        _draw_points(axes, chart)
    return figure


class PngExporter(Exporter):
    """The document's first chart."""

    name = "png"

    def render(self, document: Document) -> bytes:
        charts = document.charts()
        if not charts:
            raise ExportError("There is nothing to chart: every value is zero or unchanged.")
        return image_of(draw(charts[0]), self.name)


class SvgExporter(PngExporter):
    name = "svg"
