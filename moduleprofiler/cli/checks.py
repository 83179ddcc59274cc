"""Finds what slips it can before the slow work. An option that cannot apply is an error, and never ignored."""

import sys
from collections.abc import Iterator
from pathlib import Path

from ..errors import OptionError
from ..exporters.registry import exporter_for, exporter_named
from ..sources.naming import Kind
from ..views.modules.block_values import shown_column
from .options import Options, Output

# Options that only some kinds of source can use, and what to say if there is no such source.
_NEEDS = {
    "pretrained": ({Kind.TORCHVISION, Kind.TIMM, Kind.HUB}, "library models. Load the weights inside your factory"),
    "trust_remote_code": ({Kind.HUB}, "Hugging Face models"),
}


def _check_output(output: Output) -> None:
    for path in [*output.files, *filter(None, [output.trace])]:
        if not Path(path).expanduser().parent.is_dir():
            raise OptionError(f"The folder of {path!r} does not exist.")
    for path in output.files:
        exporter_for(path)
    if output.format and exporter_named(output.format).name in ("excel", "pdf", "png") and sys.stdout.isatty():
        raise OptionError(f"{output.format} is not text. Write it to a file with -o.")


def _source_slips(options: Options) -> Iterator[str]:
    kinds = {source.kind for source in options.sources}
    if kinds == {Kind.SAVED}:
        for flag in options.flags_in(options.request, options.measuring):
            yield f"A saved report is not run again, so {flag} does not apply."
    for name, (able, use) in _NEEDS.items():
        if name in options.flags and kinds.isdisjoint(able):
            yield f"{options.flags[name]} is for {use}."


def _run_slips(options: Options) -> Iterator[str]:
    request, flags = options.request, options.flags
    if request.tokens and request.prompt is not None:
        yield "Give only one of --tokens and --prompt."
    if request.inputs and request.batch:
        yield "--input has a batch size of its own, so --batch does not apply."
    if request.optimizer and not request.train:
        yield "--optimizer needs --train."
    for name in ("max_latency", "iterations", "warmup"):
        if name in flags and not options.is_timed:
            yield f"{flags[name]} needs a timed run."
    if request.shapes_only and options.needs_kernels:
        yield "A dry run runs no kernel, so it has no kernels to show and no trace."
    if request.dry_run and request.device not in (None, "cpu", "meta"):
        yield f"A dry run uses no device, so --device {request.device} does not apply."


def _comparing_slips(options: Options) -> Iterator[str]:
    comparing, count = options.comparing, len(options.sources)
    if comparing.diff and count != 2:
        yield "--diff needs exactly two sources."
    if (comparing.baseline or comparing.extra) and (count == 1 or comparing.diff):
        yield "--baseline and --extra are for a comparison of several sources."
    if count > 1 and (options.output.kernels or options.output.trace):
        yield "--kernels and --trace are for one source."
    for heading, values in comparing.extra:
        if len(values) != count:
            yield f"--extra {heading!r} needs {count} values, one for each source. Write n/a for a missing one."


def check(options: Options) -> None:
    _check_output(options.output)
    for slips in (_source_slips, _run_slips, _comparing_slips):
        if (slip := next(slips(options), None)) is not None:
            raise OptionError(slip)
    view, (first, *others) = options.view, options.sources
    # Only here are the columns known before there is a result.
    if not others and first.kind is not Kind.SAVED and not options.output.kernels and view.table in (None, "modules"):
        for name in filter(None, [*(view.columns or ()), view.sort_by]):
            shown_column(name.lower())
