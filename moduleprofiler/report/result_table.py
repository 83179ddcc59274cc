"""The base of results that are one flat table: comparisons, diffs and sweeps."""

import abc
import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from ..document.charts import Chart
from ..document.document import Document
from ..document.table import Table
from ..records.columns import Column
from ..records.data import Record
from ..records.saving import plain_records
from ..views.fields import data_table
from ..views.frames import to_frame
from ..views.options import ViewOptions
from ..views.record_rows import pick_columns, sort_records
from .exportable import Exportable

if TYPE_CHECKING:
    import pandas as pd

Self = TypeVar("Self", bound="ResultTable")


class ResultTable(Exportable):
    title: str
    # How many leading columns name a row, and so are always shown.
    _key_columns = 1

    def __init__(self, records: list[Record], columns: Mapping[str, Column]) -> None:
        self._all_records, self._columns = records, columns
        self._options = ViewOptions()

    @abc.abstractmethod
    def _table(self) -> Table: ...

    @abc.abstractmethod
    def _caption(self) -> str: ...

    @abc.abstractmethod
    def _charts(self) -> list[Chart]: ...

    def _warnings(self) -> list[str]:
        return []

    def _facts(self) -> Record:
        """What `to_dict` holds beside the rows."""
        return {}

    def view(self: Self, **options: Any) -> Self:
        """Choose `columns`, `sort_by`, `ascending`, `top`, `labels`, `title`, `caption` or `label`."""
        chosen = copy.copy(self)
        chosen._options = self._options.updated(options)
        subject = f"a {type(self).__name__.lower()}"
        chosen._options.refuse(subject, "depth", "names", "types", "rows", "group_by", "fold", "table", "nest")
        pick_columns(self._columns, [*(chosen._options.columns or ()), *filter(None, [chosen._options.sort_by])])
        return chosen

    def _sorted_records(self) -> list[Record]:
        return sort_records(self._all_records, self._columns, self._options.sort_by, self._options.ascending)

    def _shown_columns(self, default: list[str]) -> list[Column]:
        return pick_columns(
            self._columns, [*list(self._columns)[: self._key_columns], *(self._options.columns or default)]
        )

    def _data(self) -> tuple[list[Column], list[Record]]:
        columns = self._shown_columns(list(self._columns))
        return columns, [{c.name: r[c.name] for c in columns} for r in self._sorted_records()[: self._options.top]]

    def to_dataframe(self) -> "pd.DataFrame":
        """The exact values."""
        columns, records = self._data()
        return to_frame(records, columns)

    def document(self, **options: Any) -> Document:
        view = self.view(**options)
        table, chosen = view._table(), view._options
        return Document(
            title=chosen.title or view.title,
            caption=view._caption() if chosen.caption is None else chosen.caption,
            label=chosen.label,
            table=table,
            data=lambda: data_table("Data", *view._data()),
            plain=lambda: {"rows": plain_records(view._data()[1]), **view._facts(), "notes": table.notes},
            warnings=view._warnings(),
            charts=view._charts,
        )

    def __repr__(self) -> str:
        return str(self)
