"""Exporters by name and by file extension."""

import importlib
import os
from pathlib import Path
from typing import TypeVar

from ..errors import OptionError, unknown_choice
from .base import Exporter

E = TypeVar("E", bound=type[Exporter])

# name: (module, class, extensions). Each is imported on first use, with the library that it needs.
_BUILT_IN = {
    "text": ("text", "TextExporter", (".txt",)),
    "markdown": ("markdown", "MarkdownExporter", (".md", ".markdown")),
    "latex": ("latex", "LatexExporter", (".tex",)),
    "latex-macros": ("latex", "MacroExporter", ()),
    "pdf": ("pdf", "PdfExporter", (".pdf",)),
    "typst": ("typst", "TypstExporter", (".typ",)),
    "docx": ("word", "WordExporter", (".docx",)),
    "html": ("html", "HtmlExporter", (".html", ".htm")),
    "excel": ("excel", "ExcelExporter", (".xlsx",)),
    "csv": ("data", "CsvExporter", (".csv",)),
    "json": ("data", "JsonExporter", (".json",)),
    "png": ("figures", "PngExporter", (".png",)),
    "svg": ("figures", "SvgExporter", (".svg",)),
}
_ALIASES = {"md": "markdown", "tex": "latex", "xlsx": "excel", "txt": "text", "typ": "typst", "word": "docx"}
_registered: dict[str, type[Exporter]] = {}


def register_exporter(exporter: E) -> E:
    """Add a format, or replace a built-in one. It can decorate the class."""
    if not (
        isinstance(exporter, type)
        and issubclass(exporter, Exporter)
        and isinstance(getattr(exporter, "name", None), str)
    ):
        raise OptionError("register_exporter takes a subclass of Exporter that has a `name`.")
    if isinstance(exporter.extensions, str):
        raise OptionError(f"extensions must be a tuple: write ({exporter.extensions!r},).")
    _registered[exporter.name] = exporter
    return exporter


def format_names() -> list[str]:
    return list({**_BUILT_IN, **_registered})


def exporter_named(name: str) -> type[Exporter]:
    given, spellings = name, {known.lower(): known for known in _registered}
    if name not in _registered:
        name = str(name).lower()
        name = spellings.get(name) or _ALIASES.get(name, name)
    if name in _registered:
        return _registered[name]
    if name not in _BUILT_IN:
        raise unknown_choice("format", given, format_names())
    module, class_name, _ = _BUILT_IN[name]
    exporter: type[Exporter] = getattr(importlib.import_module(f".{module}", __package__), class_name)
    return exporter


def exporter_for(path: str | os.PathLike[str]) -> type[Exporter]:
    names = {extension: name for name, (_, _, extensions) in _BUILT_IN.items() for extension in extensions}
    names |= {f".{ending.lower().lstrip('.')}": name for name, e in _registered.items() for ending in e.extensions}
    extension = Path(path).suffix.lower()
    if extension not in names:
        problem = f"Unknown extension {extension!r} in" if extension else "There is no extension in"
        raise OptionError(f"{problem} {os.fspath(path)!r}. Use one of: {', '.join(names)}.")
    return exporter_named(names[extension])
