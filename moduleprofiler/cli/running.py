"""Profiles the models that sources name."""

import dataclasses
import functools

import torch

from ..profiler import ModuleProfiler
from ..report.report import Report
from ..sources.naming import Kind, Source
from ..sources.preparing import Prepared, prepare, subject_of
from ..sources.request import Request
from ..sources.training import optimizer_named, training_step
from .options import Options


def _profiler(options: Options) -> ModuleProfiler:
    measuring = options.measuring
    return ModuleProfiler(
        timing=not measuring.no_timing,
        iterations=measuring.iterations,
        warmup=measuring.warmup,
        dry_run=options.request.shapes_only,
        kernels=options.needs_kernels,
        strict=measuring.strict,
    )


def _profiled(profiler: ModuleProfiler, prepared: Prepared, request: Request) -> Report:
    model, args, kwargs = prepared.model, prepared.args, prepared.kwargs
    if request.train:
        return profiler.profile_training(model, training_step(prepared), optimizer_named(request.optimizer, model))
    if prepared.call is model:
        return profiler.profile(model, *args, **kwargs)
    return profiler.profile_call(model, functools.partial(prepared.call, *args, **kwargs))


def _labelled(report: Report, source: Source, prepared: Prepared) -> Report:
    name = report.name if source.kind is Kind.FACTORY else source.short_name
    return Report(dataclasses.replace(report.data, name=name, notes=[*prepared.notes, *report.data.notes]))


def profile_source(source: Source, options: Options) -> Report:
    if options.measuring.threads:
        torch.set_num_threads(options.measuring.threads)
    profiler, request = _profiler(options), options.request
    prepared = prepare(subject_of(source, request), request)
    return _labelled(_profiled(profiler, prepared, request), source, prepared)
