"""One run on shapes alone."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ...costs.call import Call
from ...errors import MissingValueError
from ...records.notes import Note
from ..execution import Arguments, Execution
from ..tree import ModuleTree, Node
from ..watching.operators import Operator
from ..workload import Workload
from . import meta_device, shape_only

# How torch words it when code reads a meta tensor's values without an operator.
_NO_VALUE = re.compile(r"\bmeta\b|unallocated storage|Cannot access data pointer", re.IGNORECASE)


@dataclass(frozen=True)
class DryOptions:
    """The settings that say what a dry run imitates."""

    target: str | None = None
    autocast: torch.dtype | None = None
    weights: str | None = None
    cache: str | None = None
    may_assume: bool = True


class DryRun(Execution):
    decompositions = meta_device.DECOMPOSITIONS

    def __init__(self, tree: ModuleTree, workload: Workload, options: DryOptions, *, keep_literals: bool) -> None:
        self._tree, self._workload, self._keep_literals = tree, workload, keep_literals
        self._executor = shape_only.ShapeOnlyExecutor()
        self._saw_autocast = False
        self.imitated_device = options.target

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        for module in self._tree.modules:
            self._executor.replace_weights(module)
        if self._workload.optimizer is not None:
            self._executor.replace_optimized(self._workload.optimizer)
        with (
            meta_device.attention_as_on_a_real_device(),
            meta_device.keeping_classes_real(self._tree.classes),
            meta_device.LiteralsKeepTheirValues() if self._keep_literals else contextlib.nullcontext(),
        ):
            yield

    def prepare_inputs(self, arguments: Arguments) -> Arguments:
        return self._executor.prepare_inputs(arguments)

    def run(self, operator: Operator, call: Call) -> Any:
        return self._executor(operator, call)

    def module_materialised(self, module: nn.Module) -> None:
        self._executor.replace_weights(module)

    def outsider_called(self, module: nn.Module) -> None:
        for part in module.modules():
            self._executor.replace_weights(part)

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._saw_autocast = self._saw_autocast or torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")

    def explained(self, error: Exception, where: str) -> Exception | None:
        if not isinstance(error, MissingValueError) and not _NO_VALUE.search(str(error)):
            return None
        cause = str(error).partition("\n")[0]
        return MissingValueError(f"Shapes alone are not enough for {where}: {cause} {shape_only.WAY_OUT}")

    def notes(self) -> list[Note]:
        text = "Autocast has no effect without real tensors, so sizes are those of the weights' dtype."
        return [Note("autocast-ignored", "warning", "memory", text)] * self._saw_autocast
