"""The dispatch mode: runs each operator, and tells the analyzers what it did."""

from collections.abc import Callable, Collection
from typing import Any

from torch import Tensor

from ...costs.call import Call
from .. import torch_private
from ..tensors import operands_in
from .operators import Operator, describe
from .scripts import MARKER

OperatorListener = Callable[[Operator, Call], None]
Executor = Callable[[Operator, Call], Any]


def run_for_real(operator: Operator, call: Call) -> Any:
    return operator.run(*call.args, **call.kwargs)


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

    # Views cost nothing and are a third of all operators, so by default they just run.
    reports_views = False

    def __init__(self, kept_whole: Collection[str] = ()) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.listeners: list[OperatorListener] = []
        self.execute: Executor = run_for_real
        self.before_write: Callable[[Tensor], object] | None = None
        self.aside = Aside()
        # Composite operators to take apart in another way than torch would.
        self.decompositions: dict[str, Callable[..., Any]] = {}
        self._kept_whole = kept_whole
        self._saw_wrapper = False
        self._fake_mode = torch_private.active_fake_mode()
        self.accept_higher_order_operators()

    def handle(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # DTensor works out its shardings by running operators on fake tensors.
        if self.aside.level or (self._saw_wrapper and torch_private.active_fake_mode() is not self._fake_mode):
            return func(*args, **kwargs)
        for kind in types:
            if hasattr(kind, "__tensor_flatten__"):
                self._saw_wrapper = True
                return NotImplemented  # The wrapper turns this into operators on its parts, which come back here.
        operator = describe(func)
        if operator.name not in self._kept_whole:
            if operator.is_view and not operator.is_composite and not self.reports_views:
                return operator.run(*args, **kwargs)
            if operator.is_control_flow:
                return func(*(self._watched(arg) if callable(arg) else arg for arg in args), **kwargs)
            if operator.name == MARKER:
                return func(*args, **kwargs)
            if operator.is_composite and not _has_own_kernel(args):
                with self:
                    if operator.name in self.decompositions:
                        return self.decompositions[operator.name](*args, **kwargs)
                    return torch_private.decompose(func, args, kwargs)
        inputs = operands_in(args)
        if kwargs:
            inputs += operands_in(value for name, value in kwargs.items() if name not in operator.written)
        call = Call(operator.name, operator.positions, args, kwargs, inputs, [])
        if operator.written and self.before_write is not None:
            for tensor in written_by(operator, call):
                self.before_write(tensor)
        result = self.execute(operator, call)
        call.outputs = [result] if type(result) is Tensor else operands_in((result,))
        call.result = result
        for listener in self.listeners:
            listener(operator, call)
        return result

    def _watched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return watched


def _has_own_kernel(args: tuple[Any, ...]) -> bool:
    """Nested tensors run `linear` and `matmul` whole: the decompositions need regular shapes."""
    return bool(args) and isinstance(args[0], Tensor) and args[0].is_nested
