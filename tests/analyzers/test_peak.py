"""The peak, and the parts that it is made of."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from moduleprofiler import ModuleProfiler

from ..support.models import Net, count, dense, dry, random_tree, total

counting = ModuleProfiler(timing=False, strict=True)
MATRIX = 64 * 64 * 4


@pytest.mark.parametrize("profile", [count, dry])
def test_a_cache_that_is_replaced_is_held_once(profile):
    def grow(_, cache):
        for layer in range(len(cache)):
            cache[layer] = torch.cat([cache[layer], cache[layer][:1]])

    memory = profile(Net(grow), [torch.ones(100) for _ in range(8)]).memory
    assert memory.peak_bytes == 4 * (8 * 101 + 100)
    kept = profile(Net(lambda _, cache: [torch.cat([t, t[:1]]) for t in cache]), [torch.ones(100) for _ in range(8)])
    assert kept.memory.peak_bytes == 4 * 8 * (101 + 100)


def test_an_input_made_in_the_call_counts_once():
    model = nn.ReLU()
    assert counting.profile_call(model, lambda: model(torch.ones(100))).memory.peak_bytes == 800


@pytest.mark.parametrize("seed", range(6))
def test_the_parts_add_up(seed):
    model, x = nn.Sequential(dense(4, 4), random_tree(random.Random(seed))), torch.randn(300 * (seed % 2) + 2, 4)
    report = counting.profile_training(model, lambda: model(x).sum(), torch.optim.Adam(model.parameters()))
    memory, peak = report.memory, report.memory.at_peak
    assert sum(peak.parts.values()) == memory.peak_bytes
    assert min(peak.parts.values()) >= 0
    assert (peak.weight_bytes, peak.optimizer_bytes) == (
        memory.weight_bytes + memory.buffer_bytes,
        memory.optimizer_bytes,
    )
    assert total(report, "held_at_peak_bytes") == peak.gradient_bytes + peak.saved_bytes + peak.temporary_bytes


def test_the_peak_of_a_step_with_many_activations():
    model, x = nn.Sequential(dense(2, 8), nn.Tanh(), dense(8, 8), nn.Tanh()), torch.ones(1000, 2)
    peak = counting.profile_training(model, lambda: model(x).sum()).memory.at_peak
    # In the second layer's backward pass: its saved input, the gradients in and out, the loss and its own gradient.
    assert (peak.saved_bytes, peak.temporary_bytes, peak.gradient_bytes) == (32_000, 64_008, 256)
    assert (peak.phase, peak.module, peak.input_bytes) == ("backward", "2", 8_000)


def test_master_weights_are_the_optimizers():
    model, x = dense(64, 64).bfloat16(), torch.ones(1, 64).bfloat16()
    master = nn.Parameter(model.weight.detach().float())
    memory = counting.profile_training(model, lambda: model(x).sum(), torch.optim.SGD([master], 0.1)).memory
    assert memory.optimizer_bytes == MATRIX


@pytest.mark.parametrize("returns", ["nothing", "a used loss", "a sum", "a new loss"])
def test_a_step_may_run_its_own_backward(returns):
    model, x = dense(8, 4), torch.ones(2, 8)

    def step():
        losses = [model(x).sum() for _ in range(3)]
        for loss in losses:
            loss.backward()
        return {"a used loss": lambda: loss, "a sum": lambda: sum(losses), "a new loss": lambda: model(x).sum()}.get(
            returns, lambda: None
        )()

    report = ModuleProfiler(iterations=2, warmup=0).profile_training(model, step)
    assert total(report, "backward_macs") == (3 + (returns == "a new loss")) * 64
    assert model.weight.grad is None


def test_an_optimizer_with_a_closure():
    model, x = dense(8, 4), torch.ones(2, 8)
    before, optimizer = model.weight.clone(), torch.optim.LBFGS(model.parameters(), max_iter=2)
    report = ModuleProfiler(iterations=2).profile_training(model, lambda: model(x).square().sum(), optimizer)
    calls = report.data.root["calls"]
    assert (report.macs, total(report, "backward_macs")) == (calls * 64, calls * 64)
    assert report.operators().query("phase == 'optimizer'").macs.sum() > 0
    assert torch.equal(model.weight, before)
    assert not optimizer.state


@pytest.mark.parametrize("first", [False, True])
def test_record_notices_the_optimizer(first):
    model, x = dense(64, 64), torch.ones(1, 64)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        model(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    if not first:
        step()
    with ModuleProfiler(strict=True).record(model) as recording:
        step()
    report = recording.report
    assert (report.memory.gradient_bytes, report.memory.optimizer_bytes) == (MATRIX, 2 * MATRIX + 4)
    assert report.memory.peak_bytes // MATRIX == 4
    assert (report.environment["optimizer"], report.flops) == ("AdamW", 2 * 64 * 64 + 64)
    assert report.data.optimizer_time_ms is not None


@pytest.mark.parametrize("settings", [{"timing": False}, {"dry_run": True}])
def test_targets_later_batches_and_other_models_are_in_the_peak(settings):
    model, teacher, profiler = dense(64, 64), dense(64, 64).requires_grad_(False), ModuleProfiler(**settings)
    x, y = torch.ones(64, 64), torch.ones(64, 64)

    def peak(step):
        return profiler.profile_training(model, step).memory.at_peak

    assert peak(lambda: (model(x) - y).sum()).input_bytes == 2 * MATRIX
    assert peak(lambda: (model(x) - x).sum()).input_bytes == MATRIX
    assert peak(lambda: [model(batch).sum().backward() for batch in (x, y)]).input_bytes == 2 * MATRIX
    assert peak(lambda: (model(x) - teacher(x)).sum()).weight_bytes == 2 * MATRIX


def test_a_trained_input_is_no_master_weight():
    model, prompt = dense(64, 64).requires_grad_(False), nn.Parameter(torch.ones(64, 64))
    memory = counting.profile_training(model, lambda: model(prompt).sum(), torch.optim.Adam([prompt])).memory
    assert (memory.gradient_bytes, memory.optimizer_bytes) == (MATRIX, 2 * MATRIX + 4)


def test_an_optimizer_that_steps_from_a_hook():
    model, x = dense(64, 64), torch.ones(1, 64)
    optimizer = torch.optim.Adam(model.parameters())
    model.weight.register_post_accumulate_grad_hook(lambda _: optimizer.step() or optimizer.zero_grad())
    memory = ModuleProfiler(iterations=1).profile_training(model, lambda: model(x).sum()).memory
    assert (memory.gradient_bytes, memory.optimizer_bytes) == (MATRIX, 2 * MATRIX + 4)
    assert not optimizer.state


def test_a_checkpoint_leaves_nothing_behind():
    """It ends its recomputation with an exception, whose frames hold tensors."""
    block = nn.Sequential(dense(64, 64), nn.Tanh(), dense(64, 64))
    model, x = Net(lambda net, x: checkpoint(net.block, x, use_reentrant=False), block=block), torch.ones(64, 64)
    assert counting.profile_training(model, lambda: model(x).sum()).memory.retained_bytes == 4


def input_bytes_of_steps(model, step):
    reports = [counting.profile_training(model, step, torch.optim.Adam(model.parameters())) for _ in range(4)]
    return {report.memory.at_peak.input_bytes for report in reports}


def test_freed_batches_that_were_held_together_all_count():
    model, arrays = dense(4, 4), np.ones((4, 10, 4), dtype=np.float32)

    def loss(x, target, weight, mask):
        return ((model(x) - target) * weight * mask).sum()

    assert input_bytes_of_steps(model, lambda: loss(*map(torch.from_numpy, arrays))) == {arrays.nbytes}


def test_of_freed_batches_that_take_turns_the_largest_counts():
    model, x = dense(4, 4), torch.ones(1, 4)
    labels = [np.ones((rows, 4), dtype=np.float32) for rows in (8, 10, 9, 7)]

    def step():
        for batch in labels:
            (model(x) + torch.from_numpy(batch)).sum().backward()

    assert input_bytes_of_steps(model, step) == {(1 + 10) * 4 * 4}
