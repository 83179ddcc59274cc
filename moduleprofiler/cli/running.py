"""Profiles the models that sources name."""

import dataclasses

import torch

from ..profiler import ModuleProfiler
from ..report.report import Report
from ..sources.naming import Kind, Source
from ..sources.preparing import prepare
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


def profile_source(source: Source, options: Options) -> Report:
    if options.measuring.threads:
        torch.set_num_threads(options.measuring.threads)
    profiler, request = _profiler(options), options.request
    prepared = prepare(source, request)
    if request.train:
        optimizer = optimizer_named(request.optimizer, prepared.model)
        report = profiler.profile_training(prepared.model, training_step(prepared), optimizer)
    else:
        report = profiler.profile(prepared.model, *prepared.args, **prepared.kwargs)
    return report if source.kind is Kind.FACTORY else Report(dataclasses.replace(report.data, name=source.short_name))
