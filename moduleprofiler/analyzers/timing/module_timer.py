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
from ...capture.tree import ModuleTree, Node
from ...capture.watching.hooks import Hook, hooked, places_by_module
from ...capture.watching.stack import CallStack
from ...capture.workload import Phase, Workload
from ..backward import NodeOwners
from .clocks import Clock, Floats

# An event is the places of a module that starts, None for one that ends, a Phase that starts, or, in the backward
# pass, the row whose autograd node starts. After _PAUSE the time is the timer's own.
_PAUSE = "pause"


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

        def hook(*args: Any, **kwargs: Any) -> Any:
            seen[id(module)] += torch_private.current_autograd_node() is None
            if torch_private.inside_compiled_code():
                compiled.add(id(module))
            return call(*args, **kwargs)

        return hook

    places = places_by_module((node for node in tree.nodes if node not in replicated), outer=True)
    with torch.compiler.set_stance("eager_on_recompile"), hooked([(module, probe(module)) for module, _ in places]):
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
        self._rows, self._clock = rows, clock
        self._events: list[Any] = []
        self._marks: list[Any] = []
        self._numbers: list[int] = []
        self._node_hooks: list[Any] = []
        self._known: tuple[list[Any], Any] = ([], None)
        make_hook = self._numbering_hook if backward else self._hook
        self._hooks = [(m, make_hook(torch_private.plain_call(m), at)) for m, at in places_by_module(nodes, outer=True)]

    def _hook(self, call: Callable[..., Any], places: list[Node]) -> Hook:
        event, keep, mark = self._events.append, self._marks.append, self._clock.mark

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
            self._numbers.append(torch_private.next_sequence_number())
            try:
                return timed(*args, **kwargs)
            finally:
                self._numbers.append(torch_private.next_sequence_number())

        return hook

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with hooked(self._hooks):
            yield

    def _note(self, event: object, *_: object) -> None:
        self._events.append(event)
        self._marks.append(self._clock.mark())

    def _on_phase(self, phase: Phase, loss: Tensor) -> None:
        self._note(_PAUSE)
        if phase is Phase.BACKWARD:
            self._hook_graph(loss)
        else:
            self._unhook_graph()
        self._note(phase)

    def _hook_graph(self, loss: Tensor) -> None:
        owners = NodeOwners()
        for number, row in zip(self._numbers, self._owners()[1:-1], strict=True):
            owners.from_number(number, row)
        assert loss.grad_fn is not None
        # Waiting for other ranks, which comes last, is the whole model's time and not the first layer's.
        at_end = functools.partial(torch_private.at_end_of_backward, functools.partial(self._note, 0))
        self._node_hooks.append(loss.grad_fn.register_prehook(lambda _: at_end()))
        pending: list[Any] = [loss.grad_fn]
        reached = set(pending)
        while pending:
            node = pending.pop()
            self._node_hooks.append(node.register_prehook(functools.partial(self._note, owners.row_of(node))))
            for earlier, _ in node.next_functions:
                if earlier is not None and earlier not in reached and not hasattr(earlier, "variable"):
                    reached.add(earlier)
                    pending.append(earlier)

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
            elif isinstance(event, Phase):
                stack.rows[0] = 0
                offset = {Phase.FORWARD: 0, Phase.BACKWARD: self._rows, Phase.OPTIMIZER: 2 * self._rows}[event]
            owners.append(2 * self._rows + 1 if event is _PAUSE else offset + stack.rows[-1])
        return owners

    def run(self, workload: Workload, mark_cost_ms: float) -> Floats:
        """Time one run, with the hooks installed."""
        for log in (self._events, self._marks, self._numbers):
            log.clear()
        self._clock.start()
        self._note(Phase.FORWARD)
        try:
            _result = workload.run(self._on_phase)  # Freeing it is not part of the run.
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
