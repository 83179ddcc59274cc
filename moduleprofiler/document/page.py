"""What the web page shows beyond the table."""

from collections.abc import Mapping
from dataclasses import dataclass

from .table import Table


@dataclass(frozen=True)
class Explorer:
    """The whole tree, for a format in which the reader opens and closes rows."""

    table: Table
    # By title: the key, in each row's values, of a measure that can size the icicle chart.
    measures: Mapping[str, str]
    # By module name: its operators, as rows of text under `operator_headings`.
    operators: Mapping[str, list[list[str]]]
    operator_headings: list[str]
