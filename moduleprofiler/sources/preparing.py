"""Builds the model that a source names, with its inputs, on the device and in the dtype that were asked for."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..capture import torch_private
from ..errors import OptionError
from .factories import from_factory
from .hugging_face import from_hugging_face
from .naming import Kind, Source
from .request import Request
from .subject import Arguments, Subject, dtype_named, random_tensor
from .vision import from_timm, from_torchvision

_BUILDERS = {
    Kind.TORCHVISION: from_torchvision,
    Kind.TIMM: from_timm,
    Kind.HUB: from_hugging_face,
    Kind.FACTORY: from_factory,
}


@dataclass(frozen=True)
class Prepared:
    """Ready for `model(*args, **kwargs)`."""

    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def _device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0][:150]
        raise OptionError(f"The device {name!r} is not available: {reason}") from None
    return device


def _inputs(source: Source, subject: Subject, request: Request) -> Arguments:
    if (request.tokens or request.prompt is not None) and not subject.takes_text:
        raise OptionError(
            f"--tokens and --prompt are for Hugging Face text models, and {source} is not one. Use --input."
        )
    if not request.inputs:
        if subject.default_inputs is None:
            raise OptionError(f"{source} has no default input. Give one, such as --input 1x3x224x224.")
        return subject.default_inputs(request.batch or 1)
    weights = next((p.dtype for p in subject.model.parameters() if p.is_floating_point()), torch.float32)
    made = [
        (spec.name, random_tensor(spec, torch.long if subject.takes_ids and len(spec.shape) == 2 else weights))
        for spec in request.inputs
    ]
    return subject.complete((tuple(t for name, t in made if name is None), {name: t for name, t in made if name}))


def prepare(source: Source, request: Request) -> Prepared:
    device = _device(request.device) if request.device else None
    dtype = dtype_named(request.dtype) if request.dtype else None
    if dtype and not dtype.is_floating_point:
        raise OptionError(f"--dtype is for weights, and must be a floating-point type, not {request.dtype}.")
    torch.manual_seed(0)
    subject = _BUILDERS[source.kind](source.name, request)
    model = subject.model.to(dtype) if dtype else subject.model
    arguments = _inputs(source, subject, request)
    arguments = subject.for_training(arguments) if request.train else arguments
    device = None if request.shapes_only else device
    model = model.to(device) if device else model
    dtype = None if request.inputs else dtype or getattr(model, "dtype", None)

    def place(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        value = value.to(dtype) if isinstance(dtype, torch.dtype) and value.is_floating_point() else value
        return value.to(device) if device else value

    return Prepared(model, *torch_private.tree_map(place, arguments))
