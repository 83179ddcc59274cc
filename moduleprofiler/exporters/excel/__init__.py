"""An Excel workbook."""

from .exporter import ExcelExporter

__all__ = ["ExcelExporter"]
