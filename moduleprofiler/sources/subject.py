"""A model to profile, and how to make its input."""

import contextlib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import OptionError, unknown_choice
from .request import Request, TensorSpec

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_DTYPE_ALIASES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64", "int": "int64"}


@dataclass
class Subject:
    model: nn.Module
    # The input to use without --input, given the batch size.
    default_inputs: Callable[[int], Arguments] | None = None
    # Completes the inputs that --input gave.
    complete: Callable[[Arguments], Arguments] = lambda arguments: arguments
    # Adds what a training step needs, such as labels.
    for_training: Callable[[Arguments], Arguments] = lambda arguments: arguments
    takes_text: bool = False
    # Whether an --input of two axes and no dtype is token ids.
    takes_ids: bool = False


def require(library: str, install: str) -> Any:
    try:
        return importlib.import_module(library)
    except ImportError as error:
        if error.name != library:
            raise
        raise OptionError(f"This source needs {library}, which is not installed. Run: pip install {install}") from None


def dtype_named(name: str) -> torch.dtype:
    name = name.lower().removeprefix("torch.")
    dtype = getattr(torch, _DTYPE_ALIASES.get(name, name), None)
    if not isinstance(dtype, torch.dtype):
        raise unknown_choice("dtype", name, ("float32", "float16", "bfloat16", "float64", "int64", "int32", "bool"))
    return dtype


def building(request: Request) -> contextlib.AbstractContextManager[object]:
    """For a dry run, a library model is built on the meta device, and has no weights."""
    return torch.device("meta") if request.shapes_only else contextlib.nullcontext()


def build(make: Callable[[], nn.Module], request: Request) -> nn.Module:
    try:
        with building(request):
            return make()
    except (RuntimeError, NotImplementedError) as error:
        # Some constructors compute their widths with tensors. Such a model is built for real, and still not run.
        if "meta" not in str(error).lower():
            raise
    return make()


def random_tensor(spec: TensorSpec, default: torch.dtype) -> Tensor:
    """Integers are ones: a valid token, class or mask for nearly any model."""
    dtype = default if spec.dtype is None else dtype_named(spec.dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.rand(spec.shape).to(dtype)
    return torch.ones(spec.shape, dtype=dtype)


def images(*shapes: tuple[int, ...]) -> Callable[[int], Arguments]:
    return lambda batch: (tuple(torch.rand(batch, *shape) for shape in shapes), {})
