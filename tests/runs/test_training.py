import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn, randn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torchvision import models

from moduleprofiler import InputError, ModuleProfiler

from ..support.models import Net, dense, mlp, rows, total
from ..support.simulated import Host


def train(model, *inputs, optimizer=None, **settings):
    def step():
        output = model(*inputs)
        return (output[0] if isinstance(output, tuple) else output).sum()

    return ModuleProfiler(**{"timing": False, "strict": True, **settings}).profile_training(model, step, optimizer)


def nonzero(report, name):
    return {module: row[name] for module, row in rows(report).items() if row[name]}


def test_mobilenet_v2_backward_is_twice_its_forward_less_the_first_input():
    report = train(models.mobilenet_v2(), randn(2, 3, 64, 64))
    assert total(report, "backward_macs") == 2 * total(report, "macs") - 2 * 32 * 32 * 32 * 27


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_saved_bytes_and_a_frozen_layer(device):
    model, x = mlp(64, 128, 10).to(device), torch.zeros(32, 64, device=device)
    assert nonzero(train(model, x), "saved_bytes") == {"0": 8_192, "1": 16_384}
    model[2].requires_grad_(False)
    assert nonzero(train(model, x), "backward_macs") == {"0": 262_144, "2": 40_960}


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_lora(device):
    def block():
        parts = {"base": dense(16, 16).requires_grad_(False), "down": dense(16, 2), "up": dense(2, 16)}
        return Net(lambda net, x: net.base(x) + net.up(net.down(x)), **parts)

    report = train(nn.Sequential(block(), block()).to(device), torch.zeros(5, 16, device=device))
    thin = 5 * 16 * 2
    expected = {"0.down": thin, "0.up": 2 * thin, "1.base": 5 * 256, "1.down": 2 * thin, "1.up": 2 * thin}
    assert nonzero(report, "backward_macs") == expected
    assert report.memory.gradient_bytes == 4 * 32 * 4


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint(reentrant, device):
    def segment(net, x):
        return net.inner(x @ net.mix).tanh()

    parts = {"inner": mlp(8, 12, 8), "mix": nn.Parameter(torch.eye(8))}
    block = Net(lambda net, x: checkpoint(segment, net, x, use_reentrant=reentrant), **parts)
    report = train(nn.Sequential(dense(8, 8), block).to(device), torch.zeros(5, 8, device=device))
    forward = {"1": 5 * 64, "1.inner.0": 5 * 96, "1.inner.2": 5 * 96}
    assert nonzero(report, "recompute_macs") == forward
    assert nonzero(report, "backward_macs") == {"0": 5 * 64} | {name: 3 * macs for name, macs in forward.items()}
    assert (total(report, "saved_bytes"), rows(report)["1.inner.0"]["calls"]) == (2 * 5 * 8 * 4, 1)
    assert "recomputed by checkpoints" in report.to_markdown()


def attention(needs, dropout=0.0):
    operands = {name: nn.Parameter(randn(2, 2, 5, 8), name in needs) for name in "qkv"}
    return Net(lambda net: F.scaled_dot_product_attention(net.q, net.k, net.v, dropout_p=dropout), **operands)


ONE_PRODUCT = 2 * 2 * 5 * 5 * 8
LAYERS = {
    "attention": (lambda: attention("qkv"), [], 4 * ONE_PRODUCT),
    "attention with dropout": (lambda: attention("qkv", 0.1), [], 4 * ONE_PRODUCT),
    "attention to values": (lambda: attention("v"), [], ONE_PRODUCT),
    "attention to queries": (lambda: attention("q"), [], 2 * ONE_PRODUCT),
    # Both weights at all 5 steps, and the state at all but the first.
    "lstm": (lambda: nn.LSTM(6, 8), [(5, 2, 6)], 2 * 32 * (5 * (6 + 8) + 4 * 8)),
    "gru": (lambda: nn.GRU(6, 8), [(5, 2, 6)], 2 * 24 * (5 * (6 + 8) + 4 * 8)),
    "grouped then transposed": (
        lambda: nn.Sequential(nn.Conv1d(4, 6, 3, groups=2), nn.ReLU(True), nn.ConvTranspose1d(6, 4, 2, 2, groups=2)),
        [(1, 4, 9)],
        7 * 6 * 2 * 3 + 2 * (7 * 6 * 2 * 2),
    ),
}


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_backward_macs(name, dry_run):
    make, shapes, macs = LAYERS[name]
    assert total(train(make(), *map(randn, shapes), dry_run=dry_run), "backward_macs") == macs


def test_autocast_changes_sizes_and_not_macs():
    model = mlp(64, 128, 10)

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            return model(randn(32, 64)).sum()

    report = ModuleProfiler(iterations=1).profile_training(model, step)
    assert nonzero(report, "backward_macs") == {"0": 262_144, "2": 2 * 40_960}
    # The input, the activation, and the cast copy of the second weight.
    assert total(report, "saved_bytes") == 2 * (32 * 64 + 32 * 128 + 128 * 10)


@pytest.mark.parametrize(("device", "dry_run"), [("cpu", False), ("meta", False), ("cpu", True)])
def test_memory_by_kind(device, dry_run):
    model = nn.Sequential(dense(64, 32), nn.Tanh()).to(device)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    memory = train(model, torch.zeros(256, 64, device=device), optimizer=optimizer, dry_run=dry_run).memory
    weights, inputs, hidden = 64 * 32 * 4, 256 * 64 * 4, 256 * 32 * 4
    assert (memory.weight_bytes, memory.gradient_bytes, memory.optimizer_bytes) == (weights,) * 3
    assert memory.saved_bytes == inputs + hidden
    # The peak is at two activations, with the loss and its gradient.
    assert memory.peak_bytes == 2 * weights + inputs + 2 * hidden + 8
    assert not optimizer.state
    assert optimizer.param_groups[0]["params"][0] is model[0].weight


@pytest.mark.parametrize("settings", [{"timing": True, "iterations": 3}, {"dry_run": True}])
@pytest.mark.parametrize("steps", [0, 1])
def test_training_leaves_everything_as_it_was(steps, settings):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()).eval(), randn(3, 4, requires_grad=True)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        model(x).sum().backward()
        optimizer.step()

    def state():
        return copy.deepcopy(
            [model.state_dict(), optimizer.state_dict()["state"], [p.grad for p in (x, *model.parameters())]]
        )

    before = state()
    report = train(model, x, optimizer=optimizer, **settings)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert (report.environment["mode"], model.training) == ("train", False)
    assert report.memory.optimizer_bytes == 2 * 28 * 4 + 4 * 4


def test_backward_and_optimizer_time():
    host = Host()

    def slow(forward_ms, backward_ms):
        class Slow(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                host.spend(forward_ms)
                return x.clone()

            @staticmethod
            def backward(context, gradient):
                host.spend(backward_ms)
                return gradient

        return Net(lambda _, x: Slow.apply(x))

    model = nn.Sequential(dense(2, 2), slow(1, 4), slow(2, 8))
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.register_step_post_hook(lambda *_: host.spend(16))
    report = train(model, randn(2), optimizer=optimizer, timing=True, iterations=3, clock=host.clock())
    assert (nonzero(report, "time_ms"), nonzero(report, "backward_time_ms")) == ({"1": 1, "2": 2}, {"1": 4, "2": 8})
    assert (report.latency.median_ms, report.unattributed_ms) == (31, 0)


@pytest.mark.parametrize(
    ("finish", "message"),
    [(lambda y: y, "one number"), (lambda y: None, "as a tensor"), (lambda y: y.sum().detach(), "no gradient")],
)
def test_a_step_must_return_a_loss(finish, message):
    model = dense(2, 2)
    with pytest.raises(InputError, match=message):
        ModuleProfiler().profile_training(model, lambda: finish(model(randn(2))))


@pytest.mark.skipif(sys.platform != "linux" or not torch.distributed.is_available(), reason="needs gloo on Linux")
def test_two_processes():
    script = Path(__file__).with_name("two_ranks.py")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", str(script)]
    run = subprocess.run(launch, capture_output=True, text=True, timeout=180)
    assert run.returncode == 0, run.stderr[-6000:]
    assert run.stdout.count("all checks passed") == 2


def test_a_gradient_penalty_stays_with_its_layers():
    model, x = nn.Sequential(dense(8, 8), nn.Tanh(), dense(8, 1)), randn(4, 8, requires_grad=True)

    def step():
        return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().sum()

    report = ModuleProfiler(timing=False).profile_training(model, step)
    assert nonzero(report, "macs") == {"0": 256, "2": 32}
    # The input's gradient; that product's own two gradients; and, through tanh, the first product's two.
    assert nonzero(report, "backward_macs") == {"0": (1 + 2 + 2) * 256, "2": (1 + 1) * 32}
    assert total(report, "recompute_macs") == 0


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_learnt_attention_bias(dry_run):
    model = Net(lambda net, q: F.scaled_dot_product_attention(q, q, q, net.bias), bias=nn.Parameter(randn(5, 5)))
    assert total(train(model, randn(2, 2, 5, 8), dry_run=dry_run), "backward_macs") == ONE_PRODUCT
