"""A choice of rows and columns, with every exporter."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..document.document import Document, Explorer
from ..document.numbers import Quantity, format_amount
from ..document.table import Table
from ..records.columns import MODULE_COLUMNS, Column
from ..records.data import ProfileData, Record
from ..records.saving import plain_records, to_plain
from ..views import context, plots
from ..views.fields import chosen_records, data_table
from ..views.frames import to_frame
from ..views.modules.block_values import shown_column
from ..views.modules.outline import Outline
from ..views.modules.tables import column_names, module_table
from ..views.operator_tables import Listing, chosen_listing, listing, listing_table, shown_columns
from ..views.options import ViewOptions
from ..views.page.explorer import explorer_of
from .exportable import Exportable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class View(Exportable):
    """Made by `Report.view`."""

    def __init__(self, data: ProfileData, options: ViewOptions) -> None:
        self._data, self._options = data, options

    def view(self, **options: Any) -> "View":
        """Choose rows and columns. `ViewOptions` lists the options; they add to this view's own."""
        chosen = self._with(options)
        chosen._table  # noqa: B018  (a wrong option is reported here, and not at the first export)
        return chosen

    def _with(self, options: dict[str, Any]) -> "View":
        return View(self._data, self._options.updated(options)) if options else self

    @functools.cached_property
    def _outline(self) -> Outline:
        return Outline(self._data.modules)

    @functools.cached_property
    def _table(self) -> Table:
        if self._options.table == "modules":
            return module_table(self._data, self._outline, self._options)
        return listing_table(self._data, chosen_listing(self._data, self._options), self._options)

    def _records(self) -> tuple[list[Record], list[Column]]:
        data, options = self._data, self._options
        if options.table != "modules":
            chosen = chosen_listing(data, options)
            return chosen.records[: options.top], shown_columns(chosen, options, list(chosen.columns))
        names = column_names(data, options)
        if not options.selects_rows and (options.columns is None or set(names) <= set(MODULE_COLUMNS)):
            return data.modules, [MODULE_COLUMNS[name] for name in (names if options.columns else MODULE_COLUMNS)]
        records = [{name: record.get(name) for name in names} for record in chosen_records(self._table)]
        return records, list(map(shown_column, names))

    def to_dataframe(self) -> "pd.DataFrame":
        """One row for each module. If the view chooses rows, those rows with the totals that documents show."""
        return to_frame(*self._records())

    def plot(self, kind: str = "modules", by: str | None = None, **options: Any) -> "Figure":
        """A matplotlib figure.

        Args:
            kind: `"modules"`, `"types"`, `"operators"`, `"kernels"`, or `"memory"` for memory over the run.
            by: `"macs"`, `"params"`, `"time"`, `"memory"`, or any numeric column.
            **options: Those of `view`, such as `top` and `depth`.
        """
        from ..exporters.figures import draw

        chosen = self._options.updated(options)
        kind = chosen.table if kind == "modules" else kind
        chart = plots.chart_of(self._data, self._outline, chosen, kind, by)
        return draw(replace(chart, title=chosen.caption or f"{chosen.title or self._data.name}: {chart.title}"))

    def _plain(self) -> dict[str, Any]:
        if self._options == ViewOptions(title=self._options.title):
            return to_plain(replace(self._data, name=self._options.title or self._data.name))
        records, columns = self._records()
        rows = plain_records([{column.name: record[column.name] for column in columns} for record in records])
        table = {row[columns[0].name]: row for row in rows} if self._options.table == "modules" else rows
        return {"name": self._data.name, self._options.table: table, "notes": self._table.notes}

    def _data_table(self) -> Table:
        records, columns = self._records()
        return data_table(self._options.table.capitalize(), columns, records)

    def _explorer(self) -> Explorer | None:
        is_tree = self._options.table == "modules"
        return explorer_of(self._data, self._outline, self._options, self._table) if is_tree else None

    def _other_listings(self) -> dict[str, Listing]:
        names = ("operators", *(["kernels"] if self._data.kernels else []), "collectives")
        listings = {name: listing(self._data, name) for name in names if name != self._options.table}
        return {name: whole for name, whole in listings.items() if whole.records or name == "operators"}

    def _appendices(self) -> list[Table]:
        listings = self._other_listings().items()
        return [data_table(name.capitalize(), whole.columns.values(), whole.records) for name, whole in listings]

    def _summaries(self) -> list[Table]:
        options = (ViewOptions(table=name, group_by=("operator",), top=15) for name in self._other_listings())
        return [replace(View(self._data, chosen)._table, notes=[]) for chosen in options]

    def document(self, **options: Any) -> Document:
        view = self._with(options)
        data, chosen = view._data, view._options
        title = chosen.title or data.name
        params, macs = (format_amount(Quantity.COUNT, data.root[key]) for key in ("total_params", "total_macs"))
        subject = "module type" if chosen.group_by == ("type",) else chosen.table.removesuffix("s")
        bound = "at least " if data.uncounted else ""
        caption = f"Cost of {title} by {subject}: {params} parameters and {bound}{macs} MACs."
        return Document(
            title=title,
            caption=caption if chosen.caption is None else chosen.caption,
            label=chosen.label,
            table=view._table,
            data=view._data_table,
            plain=view._plain,
            figures=context.figures_of(data),
            environment=context.environment_of(data),
            warnings=list(filter(None, [context.uncounted_text(data)])),
            explorer=view._explorer,
            appendices=view._appendices,
            summaries=view._summaries,
            charts=lambda: (
                plots.overview_charts(data, view._outline, chosen)
                if chosen.table == "modules"
                else [
                    plots.chart_of(
                        data, view._outline, chosen, "kernels" if chosen.table == "kernels" else "operators", None
                    )
                ]
            ),
        )

    def __repr__(self) -> str:
        return str(self)
