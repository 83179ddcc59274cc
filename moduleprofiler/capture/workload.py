"""The code to profile, and the objects that it works on."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..records.phases import BACKWARD, OPTIMIZER, Phase
from . import torch_private
from .autograd import nodes_behind
from .objects import holds_state, tensors_in
from .restoring import interrupts
from .steps import announcing_phases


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

    # Such as autocast, which does not belong around the backward pass.
    around_forward: Callable[[], contextlib.AbstractContextManager[object]] | None = None
    # What a training step leaves to us, once the first run has shown it.
    _leaves: "_Left | None" = None

    def rebind(self) -> None:
        for binding in self.bindings:
            binding()

    @functools.cached_property
    def uses_closure(self) -> bool:
        """Whether the optimizer runs the model itself, as L-BFGS does."""
        closure = None if self.optimizer is None else inspect.signature(self.optimizer.step).parameters.get("closure")
        return closure is not None and closure.default is inspect.Parameter.empty

    @property
    def takes_iterator(self) -> bool:
        """Whether the model's own arguments are used up by a run."""
        call = self.function
        arguments = (*call.args, *call.keywords.values()) if isinstance(call, functools.partial) else ()
        return any(issubclass(type(value), Iterator) for value in arguments)

    @interrupts.calls_the_model
    def run(self) -> object:
        interrupts.deliver()
        if not self.backward:
            result = self.function() if self.around_forward is None else self._forward()
            if isinstance(result, types.GeneratorType | types.CoroutineType | types.AsyncGeneratorType):
                raise _not_started(result)
            return result
        if self.optimizer is not None and self.uses_closure:
            return self.optimizer.step(self._closure)
        loss, leaves = self._gradients()
        if self.optimizer is not None and leaves.step:
            self.optimizer.step()
        return loss

    @interrupts.calls_the_model
    def _forward(self) -> Any:
        with (self.around_forward or contextlib.nullcontext)():
            return self.function()

    def _closure(self) -> Any:
        assert self.optimizer is not None
        self.optimizer.zero_grad()
        with torch.enable_grad():
            return self._gradients()[0]

    @interrupts.calls_the_model
    def _gradients(self) -> "tuple[Any, _Left]":
        if self._leaves is None:
            done = _DoneByTheStep()
            with announcing_phases(done.phase_started):
                loss = self._forward()
            self._leaves = _Left(not done.covers(loss), self.optimizer not in done.optimizers)
        else:
            loss = self._forward()
        if self._leaves.backward:
            _checked_loss(loss).backward()
        return loss, self._leaves


class _Left(NamedTuple):
    backward: bool
    step: bool


class _DoneByTheStep:
    """The backward passes and optimizer steps that the user's function runs itself."""

    def __init__(self) -> None:
        self.optimizers: list[torch.optim.Optimizer | None] = []
        self._nodes: set[int] = set()
        self._ran_backward = False

    def phase_started(self, phase: Phase, roots: list[Tensor], optimizer: torch.optim.Optimizer | None) -> None:
        if phase == BACKWARD:
            self._nodes |= _numbers_behind(roots)
            self._ran_backward = True
        elif phase == OPTIMIZER:
            self.optimizers.append(optimizer)

    def covers(self, loss: object) -> bool:
        """Whether what the function returned has had its backward pass, or needs none."""
        if not self._ran_backward:
            return False
        return not (isinstance(loss, Tensor) and loss.requires_grad and self._nodes.isdisjoint(_numbers_behind([loss])))


def _numbers_behind(roots: list[Tensor]) -> set[int]:
    # Autocast shares the cast of a weight between calls, so a shared cast says nothing.
    inner = (node for node in nodes_behind(roots) if not hasattr(node, "variable") and "ToCopy" not in node.name())
    return set(map(torch_private.sequence_number_of, inner))


def _not_started(result: Any) -> InputError:
    if isinstance(result, types.CoroutineType):
        result.close()
    cure = "list(model(x))" if isinstance(result, types.GeneratorType) else "asyncio.run(...)"
    return InputError(
        f"The call returned a {type(result).__name__}, whose work has not run. "
        f"Have it run inside the call: profile_call(model, lambda: {cure})."
    )


def _checked_loss(loss: object) -> Tensor:
    if not isinstance(loss, Tensor):
        raise InputError(f"step() must return the loss as a tensor, not {type(loss).__name__}.")
    if loss.numel() != 1:
        raise InputError(f"step() must return one number, not a tensor of shape {tuple(loss.shape)}. Add .mean().")
    if not loss.requires_grad:
        raise InputError("The loss needs no gradient: every parameter is frozen, or step() detached it.")
    return loss


def call_workload(model: nn.Module, function: Callable[[], Any], **options: Any) -> Workload:
    """The inputs of arbitrary code are the variables that it refers to."""
    workload = Workload(model, function, [], **options)
    for value in _referred_to(function, set(), workload.bindings):
        is_bare = type(value) in (list, dict, set) and not holds_state(value)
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
        inner = [value.__self__, *([] if isinstance(value.__self__, nn.Module) else [value.__func__])]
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
