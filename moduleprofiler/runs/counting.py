"""The counting pass: one run under the dispatch mode, with every analyzer but the timers listening."""

import contextlib
import re
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..analyzers.backward import FORWARD, BackwardTrace
from ..analyzers.caveats import MemoryCaveats
from ..analyzers.memory import MemoryAnalyzer
from ..analyzers.operations import OperationAnalyzer
from ..analyzers.rules import Rules
from ..analyzers.saved import SavedTensorAnalyzer
from ..analyzers.shapes import ShapeAnalyzer
from ..capture.dry_run import meta_device, shape_only
from ..capture.restoring.guard import Guard
from ..capture.restoring.switches import unfused_transformers
from ..capture.tensors import distinct_bytes, tensors_in
from ..capture.tree import ModuleTree, Node
from ..capture.watching.failures import add_note, failing_module
from ..capture.watching.tracker import ModuleTracker
from ..capture.watching.watcher import OperatorWatcher, run_for_real
from ..capture.workload import Phase, Workload
from ..errors import MissingValueError

# How torch words it when code reads a meta tensor's values without an operator.
_NO_VALUE = re.compile(r"\bmeta\b|unallocated storage|Cannot access data pointer", re.IGNORECASE)


class CountingPass:
    def __init__(
        self,
        tree: ModuleTree,
        rules: Rules,
        *,
        follow_backward: bool = False,
        watcher: type[OperatorWatcher] = OperatorWatcher,
        tracker: type[ModuleTracker] = ModuleTracker,
    ) -> None:
        self.tree = tree
        self.watcher = watcher(kept_whole=rules.for_operators)
        self.tracker = tracker(tree, self.watcher.aside)
        self.backward = BackwardTrace(tree, self.tracker.stack, phase=None) if follow_backward else None
        # If set, work outside these rows is ignored.
        self.chosen: set[int] | None = None
        self.shapes = ShapeAnalyzer(tree)
        self.operations = OperationAnalyzer(tree, self.locate, rules)
        self.memory = MemoryAnalyzer(tree, self.locate)
        self.saved: SavedTensorAnalyzer | None = None
        self.caveats: MemoryCaveats | None = None
        self.tracker.listeners += [
            self.shapes,
            self.memory,
            *[self.operations] * bool(rules.for_modules),
            *filter(None, [self.backward]),
        ]
        self.watcher.listeners += [self.operations.operator_ran, self.memory.operator_ran]
        self.peak = self.retained = 0
        # Of a training step: gradients, optimizer state, and the peak while the optimizer runs, without its state.
        self.gradient_bytes = self.optimizer_bytes = self.optimizer_peak = 0

    def locate(self) -> tuple[str, int] | None:
        place = (FORWARD, self.tracker.stack.rows[-1]) if self.backward is None else self.backward.locate()
        return place if self.chosen is None or place[1] in self.chosen else None

    @contextlib.contextmanager
    def watching(self, nodes: Sequence[Node]) -> Iterator[None]:
        """Observe whatever runs inside. Compiled and scripted code runs unfused, so that its operators show."""
        try:
            with (
                torch.compiler.set_stance("force_eager"),
                torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
                self.tracker.watching(nodes),
                self.watcher,
            ):
                yield
            if self.saved is None:
                self.peak, self.retained = self.memory.take_peak(), self.memory.held
            for row, calls in self.tracker.calls_on_other_threads.items():
                self.operations.add_unseen(row, "a call on another thread", calls)
        except Exception as error:
            if not isinstance(error, MissingValueError) and (where := failing_module(error, self.tracker)):
                add_note(error, f"Raised in {where}.")
            raise
        finally:
            self.memory.stop()

    def run(self, workload: Workload, guard: Guard, *, shapes_only: bool, keep_literals: bool = False) -> None:
        self.watcher.before_write = lambda tensor: self.memory.made(tensor) or guard.before_write(tensor)
        if workload.possible_inputs:
            self.tracker.listeners.insert(0, guard)
        if shapes_only or workload.backward:
            self.caveats = MemoryCaveats(shapes_only=shapes_only, training=workload.backward)
            self.tracker.listeners.append(self.caveats)
        self.tracker.after_materialising.append(guard.snapshot.accept)
        try:
            with contextlib.ExitStack() as context:
                context.enter_context(unfused_transformers())
                if shapes_only:
                    context.enter_context(self._on_shapes_alone(workload))
                if keep_literals:
                    context.enter_context(meta_device.LiteralsKeepTheirValues())
                if workload.backward:
                    context.enter_context(torch.autograd.set_multithreading_enabled(False))
                with self.watching(self.tree.nodes):
                    # Held, so that it counts among what outlives the call.
                    _result = self._train(workload) if workload.backward else workload.run()
        except Exception as error:
            where = failing_module(error, self.tracker) or "the profiled function"
            if isinstance(error, MissingValueError) or (shapes_only and _NO_VALUE.search(str(error))):
                cause = str(error).partition("\n")[0]
                message = f"Shapes alone are not enough for {where}: {cause} {shape_only.WAY_OUT}"
                raise MissingValueError(message) from error
            if workload.hint:
                add_note(error, workload.hint)
            raise
        finally:
            # This object is in cycles, and must not keep the guard's copies and the stand-ins alive with it.
            self.tracker.failure = self.tracker.prepare_outermost = self.watcher.before_write = None
            self.tracker.listeners, self.tracker.after_materialising, self.watcher.execute = [], [], run_for_real

    @contextlib.contextmanager
    def _on_shapes_alone(self, workload: Workload) -> Iterator[None]:
        executor = shape_only.ShapeOnlyExecutor()
        self.watcher.execute, self.watcher.decompositions = executor, meta_device.DECOMPOSITIONS
        self.tracker.prepare_outermost = executor.prepare_inputs
        self.tracker.after_materialising.append(executor.replace_weights)
        for module in self.tree.modules:
            executor.replace_weights(module)
        if workload.optimizer is not None:
            executor.replace_optimized(workload.optimizer)
        with meta_device.attention_as_on_a_real_device(), meta_device.keeping_classes_real(self.tree.classes):
            yield

    def _train(self, workload: Workload) -> object:
        assert self.backward is not None
        backward, saved = self.backward, SavedTensorAnalyzer(self.tree, self.tracker.stack, self.watcher.aside)
        self.saved, backward.phase = saved, Phase.FORWARD
        with contextlib.ExitStack() as forward:
            forward.enter_context(saved.hooks())

            def on_phase(phase: Phase, loss: Tensor) -> None:
                backward.phase = phase
                if phase is Phase.BACKWARD:
                    forward.close()
                    saved.settle()
                else:
                    self.peak = self.memory.take_peak()

            loss = workload.run(on_phase)
        with self.watcher.aside:
            gradients = [p.grad for p in workload.model.parameters() if not torch.nn.parameter.is_lazy(p)]
            state = tensors_in(workload.optimizer and workload.optimizer.state)
            self.gradient_bytes, self.optimizer_bytes = distinct_bytes(tensors_in(gradients)), distinct_bytes(state)
            self.optimizer_peak = self.memory.take_peak() - self.memory.held_by(state)
            self.retained = self.memory.held - self.memory.held_by(state + tensors_in(gradients))
        return loss
