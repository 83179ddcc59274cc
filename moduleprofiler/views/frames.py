"""Records as DataFrames, with counts kept exact."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from ..records.columns import Column, Kind
from ..records.data import Record

if TYPE_CHECKING:
    import pandas as pd


def _dtype(column: Column, values: list[Any]) -> Any:
    if column.kind is Kind.INTEGER:
        # An int64 column would wrap around silently when summed.
        if sum(map(abs, filter(None, values))) >= 2**63:
            return object
        return "Int64" if None in values else "int64"
    if column.kind is Kind.FLAG:
        return "boolean" if None in values else bool
    return "float64" if column.kind is Kind.REAL else object


def to_frame(records: Sequence[Record], columns: Iterable[Column]) -> "pd.DataFrame":
    import pandas as pd

    series = {}
    for column in columns:
        values = list(map(itemgetter(column.name), records))
        series[column.name] = pd.Series(values, dtype=_dtype(column, values))
    return pd.DataFrame(series)
