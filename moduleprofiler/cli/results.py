"""Turns the sources into the one result that the command shows."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import OptionError
from ..report.comparing.comparison import Comparison, compare
from ..report.comparing.difference import diff
from ..report.exportable import Exportable
from ..report.loading import load
from ..report.report import Report
from ..sources.naming import Kind, Source
from . import values
from .options import Options


@dataclass(frozen=True)
class Outcome:
    # What JSON keeps, whatever the view.
    whole: Exportable
    # The reports that budgets apply to.
    reports: dict[str, Report]


def _row_names(sources: Sequence[Source]) -> list[str]:
    short = [source.short_name for source in sources]
    names: list[str] = []
    for source, name in zip(sources, short, strict=True):
        name = name if short.count(name) == 1 else source.text
        names.append(name if name not in names else f"{name} ({len(names) + 1})")
    return names


def _result_of(source: Source, options: Options) -> Exportable:
    if source.kind is Kind.SAVED:
        saved: Exportable = load(source.name)
        return saved
    from .running import profile_source

    # What a model or a library prints is not data.
    with contextlib.redirect_stdout(sys.stderr):
        return profile_source(source, options)


def _combined(reports: dict[str, Report], options: Options) -> Exportable:
    comparing = options.comparing
    if comparing.diff:
        return diff(*reports.values())
    extra = {heading: dict(zip(reports, map(values.cell, cells), strict=True)) for heading, cells in comparing.extra}
    names = {source.text: name for source, name in zip(options.sources, reports, strict=True)}
    return compare(
        reports, extra=extra, baseline=comparing.baseline and names.get(comparing.baseline, comparing.baseline)
    )


def outcome_of(options: Options) -> Outcome:
    names = _row_names(options.sources)
    if len(names) == 1:
        result = _result_of(options.sources[0], options)
        if isinstance(result, Report):
            titled = Report(dataclasses.replace(result.data, name=options.view.title or result.name))
            return Outcome(titled, {names[0]: titled})
        return Outcome(result, dict(result.reports) if isinstance(result, Comparison) else {})
    reports = {}
    for name, source in zip(names, options.sources, strict=True):
        result = _result_of(source, options)
        if not isinstance(result, Report):
            raise OptionError(f"{source} holds a {type(result).__name__}, and only reports can be compared.")
        reports[name] = result
    return Outcome(_combined(reports, options), reports)


def _spelled(name: str, own: Iterable[str]) -> str:
    """The library's columns are in lower case. Those that a user named keep their capitals."""
    alike = [column for column in own if column.lower() == name.lower()]
    return name if name in alike else alike[0] if alike else name.lower()


def view_keywords(whole: Exportable, options: Options) -> dict[str, Any]:
    view, chosen = options.view, options.view.keywords()
    if view.columns or view.sort_by:
        own = [] if isinstance(whole, Report) else [field.key for field in whole.document().data().fields]
        chosen |= {"columns": [_spelled(name, own) for name in view.columns]} if view.columns else {}
        chosen |= {"sort_by": _spelled(view.sort_by, own)} if view.sort_by else {}
    if options.output.kernels and not any(name in chosen for name in ("table", "nest", "depth", "fold")):
        chosen = {"table": "kernels", "group_by": ("operator", "input_shapes"), **chosen}
    return chosen
