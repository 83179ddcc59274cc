"""The command: sources in, documents out. Data goes to standard output, and all else to standard error."""

import contextlib
import dataclasses
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import OptionError, ProfilerError
from .parser import build_parser

if TYPE_CHECKING:
    from ..report.exportable import Exportable
    from ..report.report import Report

OVER_BUDGET, WRONG_CALL, INTERRUPTED = 1, 2, 130
_VIEW_OPTIONS = (
    "depth",
    "columns",
    "names",
    "types",
    "sort_by",
    "ascending",
    "top",
    "group_by",
    "fold",
    "table",
    "nest",
)
_RUN_OPTIONS = ("input", "tokens", "prompt", "batch", "dtype", "pretrained", "train", "threads", "iterations", "strict")


def _is_saved(source: str) -> bool:
    return source.lower().endswith(".json")


def _check(options: Namespace) -> None:
    """Find what slips we can before the slow work."""
    from ..exporters.registry import exporter_for, exporter_named
    from ..views.modules.block_values import shown_column

    for path in [*options.output, *filter(None, [options.trace])]:
        if not Path(path).expanduser().parent.is_dir():
            raise OptionError(f"The folder of {path!r} does not exist.")
    for path in options.output:
        exporter_for(path)
    if options.format and exporter_named(options.format).name in ("excel", "pdf", "png") and sys.stdout.isatty():
        raise OptionError(f"{options.format} is not text. Write it to a file with -o.")
    several = len(options.sources) > 1
    if not several and not options.kernels and options.table in (None, "modules"):
        for name in filter(None, [*(options.columns or ()), options.sort_by]):
            shown_column(name)
    ignored = next((name for name in _RUN_OPTIONS if getattr(options, name)), options.device != "cpu" and "device")
    conflicts = {
        "--diff needs exactly two sources.": options.diff and len(options.sources) != 2,
        "--baseline and --extra are for a comparison of several sources.": (options.baseline or options.extra)
        and (not several or options.diff),
        "--kernels and --trace are for one source.": several and (options.kernels or options.trace),
        "Give only one of --tokens and --prompt.": options.tokens and options.prompt is not None,
        "--input has a batch size of its own, so --batch does not apply.": options.input and options.batch,
        "--optimizer needs --train.": options.optimizer and not options.train,
        "--max-latency needs a timed run.": options.max_latency is not None and (options.dry_run or options.no_timing),
        f"A saved report is not run again, so --{ignored} does not apply.": ignored
        and all(map(_is_saved, options.sources)),
    }
    for message, applies in conflicts.items():
        if applies:
            raise OptionError(message)
    for heading, values in options.extra:
        if len(values.split(",")) != len(options.sources):
            raise OptionError(f"--extra {heading!r} needs {len(options.sources)} values, one for each source.")


def _short_name(source: str) -> str:
    return (
        Path(source).stem if _is_saved(source) else re.split(r"[:/\\]", source.rstrip("/\\"))[-1].strip(".") or source
    )


def _reports(options: Namespace) -> "dict[str, Report]":
    from ..report.report import Report, load

    short = [_short_name(source) for source in options.sources]
    reports: dict[str, Report] = {}
    for source, name in zip(options.sources, short, strict=True):
        if _is_saved(source):
            report = load(source)
        else:
            from .running import profile_source

            # What a model or a library prints is not data.
            with contextlib.redirect_stdout(sys.stderr):
                report = profile_source(source, options)
            is_factory = ":" in source and source.partition(":")[0] not in ("torchvision", "timm", "hf")
            report = report if is_factory else Report(dataclasses.replace(report.data, name=name))
        name = name if short.count(name) == 1 else source
        reports[name if name not in reports else f"{name} ({len(reports) + 1})"] = report
    return reports


def _extra_value(text: str) -> float | str | None:
    try:
        return int(text) if text.strip().isdecimal() else float(text.strip().removesuffix("%"))
    except ValueError:
        return text.strip() or None


def _result(reports: "dict[str, Report]", options: Namespace) -> "Exportable":
    from ..report.comparing.comparison import compare
    from ..report.comparing.difference import diff

    chosen = {name: getattr(options, name) for name in (*_VIEW_OPTIONS, "title", "caption", "label")}
    chosen = {name: value for name, value in chosen.items() if value is not None} | {
        "labels": dict(options.rename or ())
    }
    if options.diff:
        return diff(*reports.values()).view(**chosen)
    if len(reports) > 1:
        extra = {
            title: dict(zip(reports, map(_extra_value, text.split(",")), strict=True)) for title, text in options.extra
        }
        baseline = dict(zip(options.sources, reports, strict=True)).get(options.baseline, options.baseline)
        return compare(reports, extra=extra, baseline=baseline).view(**chosen)
    if options.kernels and not any(name in chosen for name in ("table", "nest", "depth", "fold")):
        chosen = {"table": "kernels", "group_by": ("operator", "input_shapes"), **chosen}
    return next(iter(reports.values())).view(**chosen)


def _print(content: str | bytes) -> None:
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(content.encode("utf-8") if isinstance(content, str) else content)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _write(reports: "dict[str, Report]", options: Namespace) -> None:
    from ..exporters.registry import exporter_for, exporter_named
    from ..exporters.text import console_options
    from ..report.report import Report

    result = _result(reports, options)
    first = next(iter(reports.values()))
    # JSON is the saved report, which keeps everything whatever the view.
    whole = Report(dataclasses.replace(first.data, name=options.title or first.name)) if len(reports) == 1 else result
    for path in options.output:
        (whole if exporter_for(path).name == "json" else result).save(path)
    if options.trace:
        first.to_chrome_trace(options.trace)
    if options.format or not options.output:
        name = exporter_named(options.format or "text").name
        if name == "text":
            console = console_options()
            _print(result.to_text(**console).encode(console["encoding"], "replace"))
        else:
            _print((whole if name == "json" else result).export(name))


def _say(kind: str, message: object) -> None:
    print(f"moduleprofiler: {kind}{' '.join(str(message).split())}", file=sys.stderr)


def _describe(error: BaseException) -> str:
    if isinstance(error, ProfilerError):
        return str(error).replace("dry_run=True", "--dry-run")
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}"
    notes = [note for note in getattr(error, "__notes__", ()) if note.startswith("Raised in")]
    message = str(error).strip().partition("\n")[0].rstrip(".")
    return " ".join([f"{type(error).__name__}: {message}.", *notes])


def _run(options: Namespace) -> int:
    from .budgets import overruns

    _check(options)
    with warnings.catch_warnings(record=True) as caught:
        reports = _reports(options)
        _write(reports, options)
    for warning in caught:
        if options.debug or warning.category.__module__ == ProfilerError.__module__:
            _say("warning: ", warning.message)
    exceeded = [line for name, report in reports.items() for line in overruns(name, report, options)]
    for line in exceeded:
        _say("", line)
    return OVER_BUDGET if exceeded else 0


def main(arguments: Sequence[str] | None = None) -> int:
    options: Any = None
    # torch.profiler's C++ side logs every start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    try:
        options = build_parser().parse_intermixed_args(arguments)
        return _run(options)
    except KeyboardInterrupt:
        return INTERRUPTED
    except (Exception, SystemExit) as error:
        # Before the options are read, an exit is that of --help. After, it is a factory's, and not a verdict.
        if options.debug if options is not None else isinstance(error, SystemExit):
            raise
        _say("error: ", _describe(error))
        return WRONG_CALL
