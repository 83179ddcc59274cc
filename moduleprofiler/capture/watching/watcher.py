"""The dispatch mode: runs each operator, and tells the listeners what it did."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...costs.call import Call
from .. import torch_private
from ..execution import Execution
from ..restoring import interrupts
from ..tensors import operands_in, storages_of
from .control_flow import eager_code
from .listener import Handlers, Listener, handlers
from .operators import Operator, describe
from .scripts import MARKER


def written_by(operator: Operator, call: Call) -> list[Tensor]:
    if "batch_norm" in operator.name and not call.get("training", default=True):
        return []
    return operands_in([call.get(name) for name in operator.written])


class Aside:
    """While entered, operators are the profiler's own, and run unobserved."""

    def __init__(self) -> None:
        self.level = 0

    def __enter__(self) -> None:
        self.level += 1

    def __exit__(self, *exception: object) -> None:
        self.level -= 1


class OperatorWatcher(torch_private.DispatchMode):
    """Reduces every call to operators that have a formula, where they have parts at all."""

    def __init__(
        self,
        listeners: Sequence[Listener],
        execution: Execution | None = None,
        *,
        aside: Aside | None = None,
        kept_whole: Collection[str] = (),
        is_new: Callable[[Tensor], bool] = lambda tensor: False,
    ) -> None:
        """`is_new` says whether a tensor's memory was made during the run."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._execution = execution or Execution()
        self._aside, self._kept_whole, self._is_new = aside or Aside(), kept_whole, is_new
        self._listeners, self._before_write = tuple(listeners), handlers(listeners, "before_write")
        self._operator_ran: dict[Operator, Handlers] = {}
        # By the id of the overload, which `describe` keeps alive. An overload's own hash runs in Python.
        self._operators: dict[int, Operator] = {}
        self._pauses = self._execution.pauses
        self._saw_wrapper = False
        self._fake_mode = torch_private.active_fake_mode()
        self.view_calls = 0
        self.accept_higher_order_operators()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Compiled and scripted code runs unfused inside, so that its operators show."""
        with eager_code, torch.jit.optimized_execution(False), self:  # type: ignore[attr-defined]
            yield

    def handle(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # DTensor works out its shardings by running operators on fake tensors.
        if self._aside.level or (self._saw_wrapper and torch_private.active_fake_mode() is not self._fake_mode):
            return func(*args, **kwargs)
        if interrupts.waiting:
            interrupts.deliver()
        for kind in types:
            if hasattr(kind, "__tensor_flatten__"):
                self._saw_wrapper = True
                return NotImplemented  # The wrapper turns this into operators on its parts, which come back here.
        operator = self._operators.get(id(func)) or self._operators.setdefault(id(func), describe(func))
        if self._pauses is None:
            # Views cost nothing and are a third of all operators, so they just run.
            if operator.is_silent_view and operator.name not in self._kept_whole:
                self.view_calls += 1
                return operator.run(*args, **kwargs)
            return self._observe(func, operator, args, kwargs)
        self._pauses.pause()
        try:
            self.view_calls += operator.is_silent_view
            return self._observe(func, operator, args, kwargs)
        finally:
            self._pauses.resume(by_operator=True)

    def _observe(self, func: Any, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.name not in self._kept_whole:
            if operator.is_control_flow:
                return func(*(self._watched(arg) if callable(arg) else arg for arg in args), **kwargs)
            if operator.name == MARKER:
                return func(*args, **kwargs)
            if operator.is_composite and not self._has_own_kernel(operator, args):
                with self:
                    return torch_private.decompose(func, args, kwargs)
        inputs = operands_in(args)
        if kwargs:
            inputs += operands_in(value for name, value in kwargs.items() if name not in operator.written)
        call = Call(operator.name, operator.positions, args, kwargs, inputs, [], None, storages_of(inputs))
        if operator.written and self._before_write:
            for tensor in written_by(operator, call):
                if not self._is_new(tensor):
                    for handler, _ in self._before_write:
                        handler(tensor)
        result = self._execution.run(operator, call)
        call.outputs = [result] if type(result) is Tensor else operands_in((result,))
        call.result, call.output_storages = result, storages_of(call.outputs)
        if (listening := self._operator_ran.get(operator)) is None:
            is_heard = not operator.is_silent_view or operator.name in self._kept_whole
            listening = self._operator_ran[operator] = handlers(self._listeners * is_heard, "operator_ran", operator)
        for handler, gate in listening:
            if gate:
                handler(operator, call)
        return result

    def _has_own_kernel(self, operator: Operator, args: tuple[Any, ...]) -> bool:
        if not args or not isinstance(first := args[0], Tensor):
            return False
        if first.is_nested:  # They run `linear` and `matmul` whole: the decompositions need regular shapes.
            return True
        if not operator.own_kernels or operator.formula is None:
            return False
        return (self._execution.imitated_device if first.is_meta else first.device.type) in operator.own_kernels

    def _watched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return watched
