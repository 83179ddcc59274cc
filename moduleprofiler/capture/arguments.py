"""Checks a model and its arguments, so that a slip gets a message that names the cure."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..errors import InputError
from . import torch_private
from .workload import Workload


def check_model(model: object) -> None:
    if isinstance(model, nn.Module):
        return
    if isinstance(model, type) and issubclass(model, nn.Module):
        cure = f"Pass an instance: {model.__name__}(...)."
    elif isinstance(model, torch.export.ExportedProgram):
        cure = "Pass program.module()."
    elif isinstance(model, Mapping):
        cure = "If this is a state dict, build the model and pass that."
    elif callable(model):
        cure = "To profile code that uses a model, call profile_call(model, function)."
    else:
        cure = "Pass the model first, then its inputs."
    given = "a class" if isinstance(model, type) else type(model).__name__
    raise InputError(f"The model must be a torch.nn.Module, not {given}. {cure}")


def check_function(function: object, example: str) -> None:
    if not callable(function) or not _accepts(_signature(function), (), {}):
        raise InputError(f"Expected a function without arguments, such as `{example}`, not {type(function).__name__}.")


def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def forward_signature(module: nn.Module) -> inspect.Signature | None:
    return _signature(getattr(torch_private.uncompiled(module), "forward", None))


def _accepts(signature: inspect.Signature | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    try:
        return signature is None or signature.bind(*args, **kwargs) is not None
    except TypeError:
        return False


def _is_model_keyword(model: nn.Module, name: str) -> bool:
    """Whether some `forward` names this keyword. `**kwargs` alone would swallow a misplaced setting."""
    for module in model.modules():
        code = getattr(inspect.unwrap(getattr(module, "forward", print)), "__code__", None)
        if code is not None and name in (
            *code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
            *code.co_consts,
        ):
            return True
    return False


def as_arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple is arguments, a dict is keywords, and anything else is one argument."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return inputs if type(inputs) is tuple else (inputs,), {}


def forward_workload(
    model: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    may_be_setting: Callable[[str, Any], bool] = lambda name, value: False,
) -> Workload:
    """The workload `model(*args, **kwargs)`."""
    check_model(model)
    is_packed = len(args) == 1 and isinstance(args[0], tuple | list | Mapping)
    signature = forward_signature(model) if kwargs or is_packed else None
    for name, value in kwargs.items():
        if may_be_setting(name, value) and not (_accepts(signature, args, kwargs) and _is_model_keyword(model, name)):
            if signature is not None and name in signature.parameters:
                continue
            raise InputError(
                f"{name!r} is a setting of the profiler, and profile() hands its arguments to the model. "
                f"Write ModuleProfiler({name}=...).profile(model, ...)."
            )
    hint = None
    if is_packed:
        (packed,) = args
        stars = "**" if isinstance(packed, Mapping) else "*"
        hint = (
            f"The model got one {type(packed).__name__} as its argument. "
            f"To pass the items as separate arguments, write profile(model, {stars}inputs)."
        )
        if isinstance(packed, Mapping):
            fits = all(isinstance(key, str) for key in packed) and _accepts(signature, (), {**packed, **kwargs})
        else:
            fits = _accepts(signature, tuple(packed), kwargs)
        if fits and not _accepts(signature, args, kwargs):
            raise InputError(hint)
        if stars == "*" and packed and all(type(size) is int for size in packed):
            hint = f"profile() takes tensors, not a shape: write profile(model, torch.randn{tuple(packed)})."
    return Workload(model, functools.partial(model, *args, **kwargs), [args, kwargs], hint=hint)
