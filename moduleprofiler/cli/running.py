"""Profiles the models that sources name."""

import dataclasses
import functools

import torch

from ..profiler import ModuleProfiler
from ..report.report import Report
from ..sources.naming import Kind, Source
from ..sources.preparing import Prepared, prepare, subject_of
from ..sources.request import Request
from ..sources.subject import Subject
from ..sources.training import optimizer_named, training_step
from .options import Options


def _profiler(subject: Subject, options: Options) -> ModuleProfiler:
    measuring, request = options.measuring, options.request
    imitates_cuda = request.shapes_only and (request.device or "").startswith("cuda")
    return ModuleProfiler(
        timing=not measuring.no_timing,
        iterations=measuring.iterations,
        warmup=measuring.warmup,
        dry_run=request.shapes_only,
        kernels=options.needs_kernels,
        strict=measuring.strict,
        autocast=measuring.autocast,
        target=request.target or ("cuda" if imitates_cuda else None),
        weights=None if request.weights == "none" else request.weights or subject.weights,
        cache=request.cache,
    )


def _profiled(profiler: ModuleProfiler, prepared: Prepared, request: Request) -> Report:
    model, args, kwargs = prepared.model, prepared.args, prepared.kwargs
    if request.train:
        step = training_step(prepared, request.accumulate)
        return profiler.profile_training(model, step, optimizer_named(request.optimizer, model))
    if prepared.call is model:
        return profiler.profile(model, *args, **kwargs)
    return profiler.profile_call(model, functools.partial(prepared.call, *args, **kwargs))


def _labelled(report: Report, source: Source, prepared: Prepared) -> Report:
    name = report.name if source.kind is Kind.FACTORY else source.short_name
    return Report(dataclasses.replace(report.data, name=name, notes=[*prepared.notes, *report.data.notes]))


def profile_source(source: Source, options: Options) -> Report:
    if options.measuring.threads:
        torch.set_num_threads(options.measuring.threads)
    subject = subject_of(source, options.request)
    prepared = prepare(subject, options.request)
    return _labelled(_profiled(_profiler(subject, options), prepared, options.request), source, prepared)
