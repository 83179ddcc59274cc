"""Builds the model that a source names, and profiles it."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..capture import torch_private
from ..capture.tensors import tensors_in
from ..capture.watching.tracker import Arguments
from ..errors import OptionError
from ..profiler import ModuleProfiler
from ..report.report import Report
from ..sources.factories import from_factory
from ..sources.hugging_face import from_hugging_face
from ..sources.subject import Subject, dtype_named, random_tensor
from ..sources.vision import from_timm, from_torchvision

_LIBRARIES = {"torchvision": from_torchvision, "timm": from_timm, "hf": from_hugging_face}
_PICKLES = (".pt", ".pth", ".pkl", ".bin", ".ckpt")


def _subject(source: str, options: Namespace) -> Subject:
    library, colon, name = source.partition(":")
    path = Path(source).expanduser()
    if colon and library in _LIBRARIES:
        return _LIBRARIES[library](name, options)
    if path.is_dir() and (not source.isidentifier() or (path / "config.json").exists()):
        return from_hugging_face(str(path), options)
    if path.suffix in _PICKLES:
        raise OptionError(
            f"{source} is a pickle, which this command never opens. Load it in a factory: file.py:factory."
        )
    if path.suffix == ".py":
        raise OptionError(f"Name the function or class that makes the model, as in {source}:build.")
    if colon:
        if options.pretrained:
            raise OptionError(f"--pretrained is for library models. Load the weights inside {source}.")
        return from_factory(source)
    if not source.replace("-", "_").isidentifier():
        raise OptionError(
            f"There is no source {source!r}. For a hub model write hf:{source}, and for timm timm:{source}."
        )
    return from_torchvision(source, options)


def _device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0][:150]
        raise OptionError(f"The device {name!r} is not available: {reason}") from None
    return device


def _inputs(source: str, subject: Subject, options: Namespace) -> Arguments:
    if (options.tokens or options.prompt is not None) and not subject.takes_text:
        raise OptionError(
            f"--tokens and --prompt are for Hugging Face text models, and {source} is not one. Use --input."
        )
    if not options.input:
        if subject.default_inputs is None:
            raise OptionError(f"{source} has no default input. Give one, such as --input 1x3x224x224.")
        return subject.default_inputs(options.batch or 1)
    weights = next((p.dtype for p in subject.model.parameters() if p.is_floating_point()), torch.float32)
    made = [
        (spec.name, random_tensor(spec, torch.long if subject.takes_ids and len(spec.shape) == 2 else weights))
        for spec in options.input
    ]
    return subject.complete((tuple(t for name, t in made if name is None), {name: t for name, t in made if name}))


def _step(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Tensor]:
    def step() -> Tensor:
        """The model's own loss, or else the sum of its outputs."""
        output = model(*args, **kwargs)
        losses = [
            tensor.sum()
            for tensor in tensors_in(getattr(output, "loss", None)) or tensors_in(output)
            if tensor.requires_grad
        ]
        if not losses:
            raise OptionError("No output of the model needs a gradient, so there is nothing to train.")
        return sum(losses[1:], losses[0])

    return step


def _optimizer(name: str | None, model: nn.Module) -> torch.optim.Optimizer | None:
    kinds = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer: torch.optim.Optimizer | None = (
        kinds[name or "adamw"](trainable) if trainable and name != "none" else None
    )
    return optimizer


def profile_source(source: str, options: Namespace) -> Report:
    device, dtype = _device(options.device), options.dtype and dtype_named(options.dtype)
    if dtype and not dtype.is_floating_point:
        raise OptionError(f"--dtype is for weights, and must be a floating-point type, not {options.dtype}.")
    if options.threads:
        torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    subject = _subject(source, options)
    model = subject.model.to(dtype) if dtype else subject.model
    arguments = _inputs(source, subject, options)
    arguments = subject.for_training(arguments) if options.train else arguments
    is_dry = options.dry_run or device.type == "meta"
    # A factory's own choice of device stands unless another is asked for.
    moves = not is_dry and options.device != "cpu"
    model = model.to(device) if moves else model
    dtype = None if options.input else dtype or getattr(model, "dtype", None)

    def place(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        value = value.to(dtype) if isinstance(dtype, torch.dtype) and value.is_floating_point() else value
        return value.to(device) if moves else value

    args, kwargs = torch_private.tree_map(place, arguments)
    profiler = ModuleProfiler(
        timing=not options.no_timing,
        iterations=options.iterations,
        warmup=options.warmup,
        dry_run=is_dry,
        kernels=options.kernels or bool(options.trace) or "kernels" in (options.table, options.nest),
        strict=options.strict,
    )
    if options.train:
        return profiler.profile_training(model, _step(model, args, kwargs), _optimizer(options.optimizer, model))
    return profiler.profile(model, *args, **kwargs)
