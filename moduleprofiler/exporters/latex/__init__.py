"""LaTeX, and the PDF made from it."""

from .exporter import LatexExporter, MacroExporter

__all__ = ["LatexExporter", "MacroExporter"]
