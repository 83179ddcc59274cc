"""The order of passes: count once, time repeatedly, then capture kernels."""

import contextlib
from collections.abc import Iterator

import torch

from ..analyzers import distributed
from ..analyzers.memory import AllocatorPeak
from ..analyzers.rules import Rules
from ..analyzers.timing.clocks import clock_for
from ..analyzers.timing.kernels import KernelEvents, capturing_kernels, require_idle_profiler
from ..analyzers.timing.module_timer import hookable_nodes
from ..analyzers.timing.repeats import TimingPass, Timings
from ..capture import torch_private
from ..capture.restoring.guard import Guard, guarded
from ..capture.restoring.switches import rare_collections
from ..capture.tensors import tensors_in
from ..capture.tree import ModuleTree
from ..capture.workload import Workload
from ..errors import MissingValueError, OptionError
from ..records.data import ProfileData
from .assembly import assemble, check_counted
from .counting import CountingPass
from .environment import devices_of
from .progress import progress
from .settings import Settings


@contextlib.contextmanager
def timing_pass(workload: Workload, guard: Guard, counting: CountingPass, settings: Settings) -> Iterator[TimingPass]:
    """The timing passes, after a counting pass has shown the guard what a run overwrites."""
    tree = counting.tree
    guard.reset()
    clock = settings.clock or clock_for(devices_of(guard.snapshot.tensors))
    agree = distributed.agreement(tree, counting.operations.communicates)
    with progress(f"Timing {tree.nodes[0].type}", settings.progress) as show:
        yield TimingPass(workload, guard, clock, settings.schedule, agree, show)


def is_on_meta(workload: Workload, guard: Guard) -> bool:
    """A stray meta tensor in an attribute does not make it so."""
    if not any(tensor.is_meta for tensor in guard.snapshot.tensors):
        return False
    model = workload.model
    return any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers(), *tensors_in(workload.inputs)))


def count(workload: Workload, tree: ModuleTree, guard: Guard, rules: Rules, *, shapes_only: bool) -> CountingPass:
    counting = CountingPass(tree, rules, follow_backward=workload.backward)
    try:
        counting.run(workload, guard, shapes_only=shapes_only)
    except MissingValueError:
        guard.reset()
    else:
        return counting
    # The value may be a literal. Following those slows every torch function, so it waits until a model needs it.
    counting = CountingPass(tree, rules, follow_backward=workload.backward)
    counting.run(workload, guard, shapes_only=shapes_only, keep_literals=True)
    return counting


def _kernel_pass(
    workload: Workload, guard: Guard, counting: CountingPass, timings: Timings | None, devices: list[torch.device]
) -> KernelEvents:
    guard.reset()
    if timings is not None:
        nodes = timings.timed
    else:
        workload.run()  # Compiling and first-call costs stay out of the capture.
        guard.reset()
        nodes = hookable_nodes(counting.tree, counting.shapes.calls, workload)
        guard.reset()
    with capturing_kernels(nodes, devices) as kernels:
        workload.run()
    return kernels


@rare_collections()
def run_passes(workload: Workload, settings: Settings, *, stacklevel: int = 4) -> ProfileData:
    if settings.kernels:
        require_idle_profiler()
    tree = ModuleTree(workload.model)
    timings = kernels = None
    with guarded(workload, tree) as guard:
        on_meta = is_on_meta(workload, guard)
        devices = [torch.device("meta")] if on_meta else devices_of(guard.snapshot.tensors)
        shapes_only = settings.dry_run or on_meta
        is_real = not shapes_only and not any(map(torch_private.is_fake, guard.snapshot.tensors[:1]))
        if not is_real and settings.kernels:
            raise OptionError("kernels=True measures real kernels, and none run on the meta device. Use real weights.")
        if is_real and (settings.timing or settings.kernels):
            guard.expect_unseen_writes()
        allocator = AllocatorPeak(devices) if is_real else None
        counting = count(workload, tree, guard, settings.rules, shapes_only=shapes_only)
        check_counted(counting.operations.uncounted(), strict=settings.strict, stacklevel=stacklevel)
        if settings.timing and is_real:
            with timing_pass(workload, guard, counting, settings) as timing:
                timings = timing.run(tree, counting.shapes.calls)
        if settings.kernels:
            kernels = _kernel_pass(workload, guard, counting, timings, devices)
    del guard  # It may hold copies of weights.
    return assemble(
        counting,
        mode="train" if workload.train_mode else "eval",
        devices=devices,
        dry_run=settings.dry_run,
        timings=timings,
        kernels=kernels,
        allocator=allocator,
    )
