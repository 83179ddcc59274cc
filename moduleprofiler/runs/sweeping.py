"""Profiles a model at each combination of sizes."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..capture.arguments import as_arguments, check_model, forward_workload
from ..capture.restoring.global_state import GlobalState
from ..errors import InputError, MissingValueError, OptionError, UncountedWarning
from ..report.comparing.polynomial import Formula, Point, find_formula
from ..report.comparing.sweep import RESULT_COLUMNS, Sweep, can_have_formula
from ..report.report import Report
from .passes import run_passes
from .progress import progress
from .settings import NAMES, Settings

_Profile = Callable[[Mapping[str, Any], Settings], Report]


def _is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator and MPS raise a plain RuntimeError.
    wording = ("can't allocate memory", "not enough memory", "out of memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(words in str(error) for words in wording)


def _checked_axes(sizes: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    if not sizes:
        raise OptionError("Name at least one size to sweep, such as sweep(model, make_inputs, tokens=[128, 256]).")
    axes = {}
    for name, values in sizes.items():
        if name in RESULT_COLUMNS:
            raise OptionError(f"{name!r} is a column of the result. Give the size another name.")
        if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
            where = f" It is a setting: write ModuleProfiler({name}=...)." if name in NAMES else ""
            raise OptionError(f"{name} must be a list of at least one size, not {values!r}.{where}")
        axes[name] = list(dict.fromkeys(value.item() if hasattr(value, "item") else value for value in listed))
    return axes


def _formula(
    axes: Mapping[str, Sequence[Any]], reports: Mapping[Point, Report | None], profile: _Profile, settings: Settings
) -> Formula | None:
    varied = {name: values for name, values in axes.items() if len(values) > 1}
    if not can_have_formula(axes):
        return None
    if any(report.uncounted for report in reports.values() if report is not None):
        return None
    known = {point: report.data.root["total_macs"] if report else None for point, report in reports.items()}

    def count(sizes: Mapping[str, Any], dry_run: bool) -> int | None:
        try:
            report = profile(sizes, dataclasses.replace(settings, timing=False, kernels=False, dry_run=dry_run))
        except MissingValueError:
            return count(sizes, False) if dry_run and not settings.dry_run else None
        except Exception:  # A size of our choosing may be one that the model does not accept.
            return None
        return None if report.uncounted else int(report.data.root["total_macs"])

    def measure(point: Point) -> int | None:
        sizes = {name: values[0] for name, values in axes.items()} | dict(zip(varied, point, strict=True))
        if (key := tuple(sizes.values())) not in known:
            known[key] = count(sizes, True)
        return known[key]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UncountedWarning)
        return find_formula(varied, measure)


def sweep(
    model: nn.Module, make_inputs: Callable[..., Any], sizes: Mapping[str, Iterable[Any]], settings: Settings
) -> Sweep:
    check_model(model)
    if not callable(make_inputs):
        raise InputError("make_inputs must be a function of the sizes, such as `lambda tokens: torch.ones(1, tokens)`.")
    axes = _checked_axes(sizes)
    before = GlobalState()

    def profile(point: Mapping[str, Any], chosen: Settings) -> Report:
        try:
            args, kwargs = as_arguments(make_inputs(**point))
            return Report(run_passes(forward_workload(model, args, kwargs, ()), chosen, stacklevel=6))
        finally:
            before.rewind()

    points = list(itertools.product(*axes.values()))
    reports: dict[Point, Report | None] = {}
    with progress("Sweeping", settings.progress) as show:
        for point in points:
            try:
                reports[point] = profile(
                    dict(zip(axes, point, strict=True)), dataclasses.replace(settings, progress=False)
                )
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                reports[point] = None
            show(len(reports) / len(points))
    name = next((report.name for report in reports.values() if report is not None), type(model).__name__)
    return Sweep(name, axes, reports, _formula(axes, reports, profile, settings))
