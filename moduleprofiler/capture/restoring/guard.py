"""Keeps the promise that the model is left as it was."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from .. import torch_private
from ..processes import is_running
from ..tensors import bytes_of, tensors_in
from ..tree import ModuleTree, Node
from ..watching.tracker import ModuleListener
from ..watching.watcher import OperatorWatcher
from ..workload import Workload
from .snapshot import Snapshot
from .switches import GlobalState

_SMALL_BYTES = 1 << 18


class Guard(ModuleListener):
    """The state that every run starts from."""

    def __init__(self, workload: Workload, tree: ModuleTree) -> None:
        self._workload = workload
        self._sharded: list[Any] = list(filter(torch_private.is_fully_sharded, tree.modules)) if is_running() else []
        self._reshard()
        self._possible_inputs = {id(value) for value in workload.possible_inputs}
        self._globals = GlobalState()
        optimizer = workload.optimizer
        self.snapshot = Snapshot(
            [workload.model, *workload.inputs, optimizer and optimizer.param_groups], skipping=optimizer
        )
        # Apart, so that repeats keep the state that the first step made, and time a step like any later one.
        self._optimizer_state = Snapshot([optimizer and optimizer.__dict__])
        self._clear_gradients()

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.snapshot.add(value for value in (*args, *kwargs.values()) if id(value) in self._possible_inputs)

    def before_write(self, tensor: torch.Tensor) -> bool:
        return any(snapshot.tensor_states.before_write(tensor) for snapshot in (self.snapshot, self._optimizer_state))

    def expect_unseen_writes(self) -> None:
        """Timed runs are not watched, and with other data they may write where the counting pass did not."""
        small = (t for t in self.snapshot.tensors if not isinstance(t, nn.Parameter) and bytes_of(t) <= _SMALL_BYTES)
        optimizer = self._workload.optimizer
        trained = tensors_in([optimizer.param_groups, optimizer.state]) if optimizer is not None else []
        for tensor in (*small, *trained):
            self.before_write(tensor)

    def reset(self) -> None:
        """Return to the starting state, checking everything."""
        self._restore_model()
        self._clear_gradients()

    def rewind(self) -> None:
        """Return to the starting state, given that `reset` has seen what such a run changes."""
        self._reshard()
        self._workload.rebind()
        self.snapshot.rewind()
        self._globals.rewind()
        self._clear_gradients()

    def release(self) -> None:
        self._optimizer_state.restore()
        self._restore_model()

    def _restore_model(self) -> None:
        self._reshard()
        self._workload.rebind()
        self.snapshot.restore()
        self._globals.restore()

    def _reshard(self) -> None:
        # FSDP swaps parameters as it runs, and must be the one to swap them back.
        for module in self._sharded:
            module.reshard()

    def _clear_gradients(self) -> None:
        if self._workload.backward:
            for tensor in self.snapshot.tensors:
                if tensor.is_leaf and tensor.requires_grad:
                    tensor.grad = None


@contextlib.contextmanager
def _in_mode(model: nn.Module, tree: ModuleTree, training: bool | None) -> Iterator[None]:
    flags = [(module, module.training) for module in tree.modules if hasattr(module, "training")]
    if training is None or all(flag == training for _, flag in flags):
        yield
        return
    with contextlib.ExitStack() as undo:
        undo.callback(_set_flags, flags)
        if any(type(module).train is not nn.Module.train for module in tree.modules):
            # An override may do anything, such as merge an adapter into the weights.
            before = Snapshot([model])
            undo.callback(before.restore)
            for module in filter(torch_private.is_lazy, tree.modules):
                undo.callback(before.accept, module)
            watcher = OperatorWatcher()
            watcher.before_write = before.tensor_states.before_write
            with contextlib.suppress(NotImplementedError), torch.compiler.set_stance("force_eager"), watcher:
                model.train(training)
        else:
            _set_flags([(module, training) for module, _ in flags])
        yield


def _set_flags(flags: list[tuple[nn.Module, bool]]) -> None:
    for module, flag in flags:
        if "training" in module.__dict__:
            module.__dict__["training"] = flag
        else:
            module.training = flag


@contextlib.contextmanager
def guarded(workload: Workload, tree: ModuleTree) -> Iterator[Guard]:
    """Set the mode for a workload, and undo all that happens inside, however it ends."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(_in_mode(workload.model, tree, workload.train_mode))
        if workload.backward:
            undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.set_grad_enabled(workload.backward))
        guard = Guard(workload, tree)
        undo.callback(guard.release)
        yield guard
