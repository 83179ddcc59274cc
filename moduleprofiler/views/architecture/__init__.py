"""The table of stages and their layers that papers draw by hand, from structure, operators and shapes alone."""

from .table import architecture_document, architecture_records, architecture_table

__all__ = ["architecture_document", "architecture_records", "architecture_table"]
