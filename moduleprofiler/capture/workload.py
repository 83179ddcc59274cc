"""The code to profile, and the objects that it works on."""

import contextlib
import enum
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from .tensors import tensors_in


class Phase(enum.Enum):
    FORWARD = enum.auto()
    BACKWARD = enum.auto()
    OPTIMIZER = enum.auto()


# Told of each phase after the first, with the loss.
PhaseListener = Callable[[Phase, Tensor], None]


@dataclass
class Workload:
    """`function` runs the model. If `backward`, it returns a loss, and a run is a whole training step."""

    model: nn.Module
    function: Callable[[], Any]
    # What must be as before after each run, beside the model.
    inputs: list[object]
    # Containers that may be inputs, or may be where the user collects results. Passing one to the model decides.
    possible_inputs: list[object] = field(default_factory=list)
    # None leaves each module in the mode that it has.
    train_mode: bool | None = False
    backward: bool = False
    optimizer: torch.optim.Optimizer | None = None
    # Advice to add if the model raises.
    hint: str | None = None
    # Each gives a variable that the function may reassign its first value back.
    bindings: list[Callable[[], object]] = field(default_factory=list)

    def rebind(self) -> None:
        for binding in self.bindings:
            binding()

    def run(self, on_phase: PhaseListener | None = None) -> object:
        result = self.function()
        if not self.backward:
            return result
        loss = _checked_loss(result)
        if on_phase is not None:
            on_phase(Phase.BACKWARD, loss)
        loss.backward()
        if on_phase is not None:
            on_phase(Phase.OPTIMIZER, loss)
        if self.optimizer is not None:
            self.optimizer.step()
        return loss


def _checked_loss(loss: object) -> Tensor:
    if not isinstance(loss, Tensor):
        raise InputError(f"step() must return the loss as a tensor, not {type(loss).__name__}. Leave backward() to us.")
    if loss.numel() != 1:
        raise InputError(f"step() must return one number, not a tensor of shape {tuple(loss.shape)}. Add .mean().")
    if not loss.requires_grad:
        raise InputError("The loss needs no gradient: every parameter is frozen, or step() detached it.")
    return loss


def call_workload(model: nn.Module, function: Callable[[], Any], **options: Any) -> Workload:
    """The inputs of arbitrary code are the variables that it refers to."""
    workload = Workload(model, function, [], **options)
    for value in _referred_to(function, set(), workload.bindings):
        is_bare = type(value) in (list, dict, set) and not tensors_in(value)
        (workload.possible_inputs if is_bare else workload.inputs).append(value)
    return workload


def _names_in(code: types.CodeType) -> list[str]:
    inner = (
        name for constant in code.co_consts if isinstance(constant, types.CodeType) for name in _names_in(constant)
    )
    return [*code.co_names, *inner]


def _referred_to(
    value: object, seen: set[int], bindings: list[Callable[[], object]], scope: Any = None
) -> list[object]:
    if id(value) in seen:
        return []
    seen.add(id(value))
    inner: list[object]
    if isinstance(value, functools.partial):
        inner = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, types.MethodType):
        inner = [value.__self__]
    elif not isinstance(value, types.FunctionType):
        return [value]
    elif scope is not None and value.__globals__ is not scope:
        return []  # A library's function, not a helper beside the user's code.
    else:
        scope = value.__globals__
        variables = [
            (scope[name], functools.partial(scope.__setitem__, name))
            for name in _names_in(value.__code__)
            if name in scope
        ]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                variables.append((cell.cell_contents, functools.partial(setattr, cell, "cell_contents")))
        # Others, such as a counter or a place for the result, are the user's to keep.
        bindings += [functools.partial(assign, content) for content, assign in variables if tensors_in(content)]
        inner = [
            *(content for content, _ in variables),
            *(value.__defaults__ or ()),
            *(value.__kwdefaults__ or {}).values(),
        ]
    return [found for item in inner for found in _referred_to(item, seen, bindings, scope)]
