"""The inputs that a request describes."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..capture.execution import Arguments
from ..errors import OptionError
from ..records.notes import Note
from .request import Request, TensorFile, TensorSpec
from .subject import Subject, dtype_named, warning


def _label(spec: TensorSpec) -> str:
    return spec.name or "x".join(map(str, spec.shape)) or "()"


def _filled(spec: TensorSpec, values: tuple[float, ...] | range, dtype: torch.dtype) -> Tensor:
    ends = (values[0], values[-1]) if isinstance(values, range) else values
    if not (dtype.is_floating_point or dtype.is_complex):
        least, most = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        for value in ends:
            if not least <= value <= most or value != int(value):
                raise OptionError(f"The input {_label(spec)} is {dtype}, which cannot hold {value}.")
    if isinstance(values, range):
        if dtype.is_floating_point:
            return torch.empty(spec.shape).uniform_(*ends).to(dtype)
        return torch.randint(values.start, values.stop, spec.shape).to(dtype)
    size = math.prod(spec.shape)
    if len(values) not in (1, size, *spec.shape[-1:]):
        counts = " or ".join(map(str, sorted({1, size, *spec.shape[-1:]})))
        raise OptionError(f"The input {_label(spec)} takes {counts} values, not {len(values)}.")
    return torch.tensor(values, dtype=dtype).repeat(size // len(values)).reshape(spec.shape).clone()


def _made(spec: TensorSpec, default: torch.dtype) -> Tensor:
    dtype = default if spec.dtype is None else dtype_named(spec.dtype)
    if spec.values is not None:
        return _filled(spec, spec.values, dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.rand(spec.shape).to(dtype)
    # A valid token, class or mask for nearly any model.
    return torch.ones(spec.shape, dtype=dtype)


def _read(spec: TensorFile, floating: torch.dtype) -> Tensor:
    try:
        tensor = torch.from_numpy(np.load(Path(spec.path).expanduser(), allow_pickle=False))
    except (ValueError, TypeError, EOFError):
        raise OptionError(f"{spec.path} is not an array of numbers, as numpy.save writes.") from None
    return tensor.to(floating) if tensor.is_floating_point() else tensor


def given_inputs(subject: Subject, request: Request, floating: torch.dtype) -> Arguments:
    args: list[Tensor] = []
    kwargs: dict[str, Tensor] = {}
    for spec in request.inputs:
        if isinstance(spec, TensorFile):
            tensor = _read(spec, floating)
        else:
            tensor = _made(spec, torch.long if subject.takes_ids and len(spec.shape) == 2 else floating)
        if spec.name is None:
            args.append(tensor)
        elif kwargs.setdefault(spec.name, tensor) is not tensor:
            raise OptionError(f"--input gives {spec.name} twice.")
    return tuple(args), kwargs


def guessed_values(request: Request) -> Iterator[Note]:
    """One integer for each item of a batch is often a length, and then its value decides the cost."""
    for spec in request.inputs:
        if not isinstance(spec, TensorSpec) or spec.values is not None or spec.dtype is None:
            continue
        dtype = dtype_named(spec.dtype)
        is_whole = not (dtype.is_floating_point or dtype.is_complex or dtype is torch.bool)
        if is_whole and math.prod(spec.shape[1:]) == 1:
            written = f"{f'{spec.name}=' if spec.name else ''}{'x'.join(map(str, spec.shape)) or '()'}:{spec.dtype}"
            yield warning(
                "input-of-ones",
                f"The input {_label(spec)} was filled with ones. If it is a length or a count, the costs are those "
                f"of 1: give its value, as in --input {written}=300.",
            )
