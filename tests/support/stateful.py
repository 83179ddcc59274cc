"""Models that change themselves as they run, and a deep comparison that shares no code with the profiler."""

import array
import collections
import gc
import random
import signal
import sys
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize


class Tagged(nn.Parameter):
    pass


def _parametrize(module):
    if not parametrize.is_parametrized(module.layer):
        parametrize.register_parametrization(module.layer, "bias", nn.Tanh())


CHANGES = [
    lambda m: setattr(m, "calls", m.calls + 1),
    lambda m: setattr(m, f"made_{m.calls}", torch.ones(2)),
    lambda m: m.history.append(len(m.history)),
    lambda m: m.recent.appendleft(0),
    lambda m: m.table["inner"].values.add(len(m.table["inner"].values)),
    lambda m: m.total.add_(1),
    lambda m: m.total[1:].mul_(2),
    lambda m: setattr(m, "total", m.total + 1),
    lambda m: setattr(m.tagged, "data", m.tagged.data + 1),
    lambda m: setattr(m.layer.weight, "scale", m.calls + 1),
    lambda m: m.layer.weight.register_hook(lambda gradient: gradient / 2),
    lambda m: m.layer.register_forward_hook(lambda *_: None),
    lambda m: m.tagged.requires_grad_(False),
    lambda m: m.raw.append(1),
    lambda m: m.numbers.append(1),
    lambda m: m.samples.__iadd__(1),
    lambda m: m.rng.random() + random.random() + np.random.rand(),
    lambda m: torch.set_float32_matmul_precision("high"),
    _parametrize,
]


class Stateful(nn.Module):
    def __init__(self, changes, error):
        super().__init__()
        self.changes, self.error = changes, error
        self.layer, self.norm, self.drop = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()
        self.tagged = Tagged(torch.ones(4))
        self.register_buffer("total", torch.arange(3.0))
        self.calls, self.history, self.recent = 0, [], collections.deque([1, 2], maxlen=2)
        self.table, self.rng = {"inner": SimpleNamespace(values=set())}, random.Random(0)
        self.raw, self.numbers, self.samples = bytearray(1), array.array("i"), np.zeros(2)

    def forward(self, x):
        for change in self.changes:
            change(self)
        if self.error is not None:
            raise self.error
        return self.drop(self.norm(self.layer(x))) * self.tagged


def random_stateful_model(rng, error=None):
    """With `error`, one of its blocks raises that."""
    failing = rng.randrange(blocks := rng.randint(1, 3))
    model = nn.Sequential(*(Stateful(rng.sample(CHANGES, 6), error if n == failing else None) for n in range(blocks)))
    for module in model.modules():
        module.training = rng.random() < 0.7
    return model


def state_of(value):
    if isinstance(value, torch.Tensor):
        hooks = len(value._backward_hooks or ())
        values = "meta" if value.is_meta else value.tolist()
        return id(value), type(value), values, value.requires_grad, hooks, state_of([value.grad, vars(value)])
    if isinstance(value, dict):
        return [(id(key) if isinstance(key, torch.Tensor) else key, state_of(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | set | collections.deque | bytearray | array.array | np.ndarray):
        return [state_of(item) for item in value]
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, nn.Module | SimpleNamespace | torch.optim.Optimizer):
        return type(value), state_of(vars(value))
    return value


def process_state():
    from torch._dynamo import eval_frame

    return (
        (
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
        ),
        (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch._C._len_torch_dispatch_stack()),
        (torch.get_float32_matmul_precision(), torch.backends.mha.get_fastpath_enabled(), eval_frame._stance.stance),
        (gc.get_threshold(), sys.getrecursionlimit(), signal.getsignal(signal.SIGINT)),
        (nn.Module._compiled_call_impl, torch.autograd.backward, torch.Tensor.numpy, torch.autocast.__init__),
        torch._C._autograd._top_saved_tensors_default_hooks(True) if torch.__version__ >= "2.8" else None,
    )
