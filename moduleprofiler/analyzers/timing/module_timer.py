"""Times modules with hooks that only append a mark. Whose time it is gets worked out after the run."""

import contextlib
import functools
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...capture import torch_private
from ...capture.autograd import nodes_behind
from ...capture.restoring.interrupts import calls_the_model
from ...capture.restoring.switches import shared
from ...capture.steps import announcing_phases
from ...capture.tree import ModuleTree, Node
from ...capture.watching.escapes import unobserved
from ...capture.watching.hooks import Hook, hooked, places_by_module
from ...capture.watching.position import NodeOwners
from ...capture.watching.stack import CallStack
from ...capture.workload import Workload
from ...records.phases import BACKWARD, FORWARD, OPTIMIZER, Phase
from .clocks import Clock, Floats

# An event is the places of a module that starts, None for one that ends, a Phase that starts, or, in the backward
# pass, the row whose autograd node starts. After _PAUSE the time is the timer's own.
_PAUSE = "pause"


@shared
def _without_compiling() -> Iterator[None]:
    with torch.compiler.set_stance("eager_on_recompile"):
        yield


def hookable_nodes(tree: ModuleTree, calls: Sequence[int], workload: Workload) -> list[Node]:
    """The modules that an undisturbed run calls as often as the counting pass did. It runs the workload once.

    The others are inside a fused layer, a graph, compiled code or a replica, where a hook is bypassed or in the way.
    """
    replicated: set[Node] = set()
    for node in tree.nodes[1:]:
        parent = node.parent and node.parent.module
        if node.parent in replicated or (isinstance(parent, nn.DataParallel) and len(parent.device_ids) > 1):
            replicated.add(node)
    seen: Counter[int] = Counter()
    compiled: set[int] = set()

    def probe(module: nn.Module) -> Hook:
        call = torch_private.plain_call(module)

        @calls_the_model
        def hook(*args: Any, **kwargs: Any) -> Any:
            seen[id(module)] += torch_private.current_autograd_node() is None
            if torch_private.inside_compiled_code():
                compiled.add(id(module))
            return call(*args, **kwargs)

        return hook

    places = places_by_module((node for node in tree.nodes if node not in replicated), outer=True)
    with _without_compiling, hooked([(module, probe(module)) for module, _ in places]):
        workload.run()
    return [
        node
        for module, nodes in places
        if id(module) not in compiled and 0 < seen[id(module)] == sum(calls[node.index] for node in nodes)
        for node in nodes
    ]


class ModuleTimer:
    """Each run gives a vector: every row's forward time, every row's backward time, then the optimizer's time."""

    def __init__(self, rows: int, nodes: Sequence[Node], clock: Clock, *, backward: bool = False) -> None:
        self._rows, self._clock, self._backward = rows, clock, backward
        self._events: list[Any] = []
        self._marks: list[Any] = []
        # For events of the forward pass: the event's position, and autograd's next node number then.
        self._numbers: list[tuple[int, int]] = []
        self._node_hooks: list[Any] = []
        self._known: tuple[list[Any], Any] = ([], None)
        make_hook = self._numbering_hook if backward else self._hook
        self._hooks = [(m, make_hook(torch_private.plain_call(m), at)) for m, at in places_by_module(nodes, outer=True)]

    def _hook(self, call: Callable[..., Any], places: list[Node]) -> Hook:
        event, keep, mark = self._events.append, self._marks.append, self._clock.mark

        @calls_the_model
        def hook(*args: Any, **kwargs: Any) -> Any:
            event(places)
            keep(mark())
            try:
                return call(*args, **kwargs)
            finally:
                keep(mark())
                event(None)

        return hook

    def _numbering_hook(self, call: Callable[..., Any], places: list[Node]) -> Hook:
        timed = self._hook(call, places)

        def hook(*args: Any, **kwargs: Any) -> Any:
            self._numbers.append((len(self._events), torch_private.next_sequence_number()))
            try:
                return timed(*args, **kwargs)
            finally:
                self._numbers.append((len(self._events) - 1, torch_private.next_sequence_number()))

        return hook

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as context:
            if self._backward:
                # Autograd's threads, one for each GPU, would race to append their marks.
                context.enter_context(torch.autograd.set_multithreading_enabled(False))
                context.enter_context(announcing_phases(self._on_phase))
            with hooked(self._hooks):
                yield

    def _note(self, event: object, *_: object) -> None:
        self._events.append(event)
        self._marks.append(self._clock.mark())

    def _on_phase(self, phase: Phase, roots: list[Tensor], optimizer: object) -> None:
        self._note(_PAUSE)
        self._unhook_graph()
        if phase == BACKWARD:
            self._hook_graph(roots)
        self._numbers.append((len(self._events), torch_private.next_sequence_number()))
        self._note(phase)

    def _hook_graph(self, roots: list[Tensor]) -> None:
        owners, places = NodeOwners(), self._owners()
        for event, number in self._numbers:
            owners.from_number(number, places[event] % self._rows)
        # Waiting for other ranks, which comes last, is the whole model's time and not the first layer's.
        at_end = functools.partial(torch_private.at_end_of_backward, functools.partial(self._note, 0))
        self._node_hooks += [root.grad_fn.register_prehook(lambda _: at_end()) for root in roots[:1] if root.grad_fn]
        for node in nodes_behind(roots):
            if not hasattr(node, "variable"):
                self._node_hooks.append(node.register_prehook(functools.partial(self._note, owners.row_of(node))))

    def _unhook_graph(self) -> None:
        while self._node_hooks:
            self._node_hooks.pop().remove()

    def _owners(self) -> list[int]:
        """For each event, the position in the result of the stretch that it starts."""
        stack, offset, owners = CallStack(), 0, []
        for event in self._events:
            if event is None:
                stack.rows.pop()
            elif isinstance(event, list):
                stack.rows.append(stack.resolve(event))
            elif isinstance(event, int):
                stack.rows[0] = event
            elif event is not _PAUSE:
                stack.rows[0] = 0
                offset = {FORWARD: 0, BACKWARD: self._rows, OPTIMIZER: 2 * self._rows}[event]
            owners.append(2 * self._rows + 1 if event is _PAUSE else offset + stack.rows[-1])
        return owners

    def run(self, workload: Workload, mark_cost_ms: float) -> Floats:
        """Time one run, with the hooks installed."""
        for log in (self._events, self._marks, self._numbers):
            log.clear()
        self._clock.start()
        self._note(FORWARD)
        try:
            _result = workload.run()  # Freeing it is not part of the run.
            self._clock.wait()
            self._marks.append(self._clock.mark())
        finally:
            self._unhook_graph()
        if self._events != self._known[0]:
            self._known = (list(self._events), np.array(self._owners()))
        intervals = self._clock.read(self._marks)
        # A bare run has one stretch between its two marks as well, so the first is not the hooks' doing.
        intervals.exposed[0] = False
        times = intervals.ms - mark_cost_ms * intervals.exposed
        return np.bincount(self._known[1], weights=times, minlength=2 * self._rows + 2)[:-1].astype(np.float64)


def time_bare(workload: Workload, clock: Clock) -> float:
    clock.start()
    start = clock.mark()
    _result = workload.run()
    clock.wait()
    return float(clock.read([start, clock.mark()]).ms[0])


class _SmallLayer(nn.Module):
    """About as little as a real layer does: it reads a weight and runs one operator."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(8, 8, dtype=torch.float32, device="cpu"), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight)


def calibration_chain(modules: int, link: Callable[[], nn.Module] = _SmallLayer) -> tuple[ModuleTree, Workload]:
    """About as long as the model, since hooks cost more once they outgrow the processor's cache."""
    chain = nn.Sequential(*(link() for _ in range(min(max(modules, 30), 400))))
    source = torch.zeros(1, 8, dtype=torch.float32, device="cpu")
    return ModuleTree(chain), Workload(chain, functools.partial(chain, source), [])


@unobserved()
def measure_mark_cost(clock: Clock, hooks: int) -> float:
    """What a hook adds to each of the two stretches that it starts."""
    tree, workload = calibration_chain(hooks)
    timer = ModuleTimer(len(tree), tree.nodes, clock)
    extra = []
    for _ in range(9):
        bare = min(time_bare(workload, clock) for _ in range(2))
        with timer.installed():
            extra.append(min(float(timer.run(workload, 0.0).sum()) for _ in range(2)) - bare)
    return max(statistics.median(extra), 0.0) / (2 * len(tree))
