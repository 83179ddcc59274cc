"""torch's own bindings stand in for some operators, so they must do just what those do."""

import copy

import pytest
import torch
from torch import nn, randn

from moduleprofiler import ModuleProfiler
from moduleprofiler.capture.torch_private import BINDINGS, binding_of

from ..support.models import Net

aten = torch.ops.aten
IMAGE, ROW, NUMBER = torch.arange(24.0).view(2, 3, 2, 2), torch.tensor([1.0, 2, 3]), torch.tensor(2.0)
PAIRS = [(ROW, NUMBER), (ROW.long(), 2.5), (2, ROW.half()), (ROW.bool(), True), (ROW, 1j), (2, 3)]
ACTIVATIONS = ("relu", "relu_", "sigmoid", "gelu", "silu", "silu_", "hardswish", "hardswish_", "hardsigmoid")
CALLS = [
    (aten.convolution.default, (IMAGE, randn(3, 1, 1, 1), None, [1, 1], [1, 0], [1, 1], False, [0, 0], 3), {}),
    (aten.native_batch_norm.default, (IMAGE, ROW, None, ROW, ROW, False, 0.1, 1e-5), {}),
    (aten.native_batch_norm.default, (IMAGE, None, None, None, None, True, 0.1, 1e-5), {}),
    (aten.native_layer_norm.default, (IMAGE, [2, 2], None, None, 1e-5), {}),
    (aten.addmm.default, (ROW, randn(2, 4), randn(4, 3)), {"beta": 2, "alpha": 0.5}),
    (aten.t.default, (randn(2, 4),), {}),
    # A Python number may stand for either tensor.
    *((overload, pair, {}) for overload in (aten.add.Tensor, aten.mul.Tensor) for pair in PAIRS),
    (aten.add.Tensor, (ROW, ROW), {"alpha": 3}),
    (aten.add_.Tensor, (ROW, 2), {"alpha": 3}),
    *((getattr(aten, name).default, (ROW - 2,), {}) for name in ACTIVATIONS),
    (aten.gelu.default, (ROW,), {"approximate": "tanh"}),
    (aten.hardtanh_.default, (ROW,), {}),
    (aten.hardtanh_.default, (ROW, 0, 2.5), {}),
    (aten.mean.dim, (IMAGE, [-1, 0], True), {}),
    (aten.mean.dim, (IMAGE, None), {"dtype": torch.float64}),
    (aten.mean.dim, (IMAGE, [], True), {}),
    (aten.transpose.int, (IMAGE, 0, -1), {}),
    (aten.permute.default, (IMAGE, [3, 0, 2, 1]), {}),
    (aten.permute.default, (NUMBER, []), {}),
    (aten.view.default, (IMAGE, [4, -1]), {}),
    (aten.view.default, (NUMBER, []), {}),
    (aten.expand.default, (ROW, [2, -1]), {"implicit": True}),
    (aten.expand.default, (NUMBER, []), {}),
    (aten.empty.memory_format, ([],), {}),
    (aten.empty.memory_format, ([0],), {"dtype": torch.uint8, "layout": torch.strided, "pin_memory": False}),
    (aten.empty.memory_format, ([2, 3, 4, 5],), {"device": torch.device("meta"), "memory_format": torch.channels_last}),
]


def described(result, with_values):
    tensors = result if isinstance(result, tuple) else (result,)
    return [(t.shape, t.stride(), t.dtype, t.device, with_values and t.tolist()) for t in tensors]


@pytest.mark.parametrize(("overload", "args", "kwargs"), CALLS)
def test_a_binding_gives_what_its_operator_does(overload, args, kwargs):
    has_values = overload is not aten.empty.memory_format
    bound, generic = (function(*copy.deepcopy(args), **kwargs) for function in (binding_of(overload), overload))
    assert described(bound, has_values) == described(generic, has_values)


def test_the_binding_of_empty_ignores_the_default_device_as_its_operator_does():
    overload = aten.empty.memory_format
    with torch.device("meta"):
        assert binding_of(overload)([2]).device == overload([2]).device == torch.device("cpu")


def test_every_binding_is_compared():
    assert {overload.name() for overload, _, _ in CALLS} == BINDINGS.keys()


def test_a_backward_pass_does_not_reach_an_override_of_a_binding():
    class Doubling(nn.Parameter):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **(kwargs or {}))
            return 2 * result if func is torch.transpose else result

    model = Net(lambda net, x: torch.bmm(x, net.weight), weight=Doubling(torch.ones(1, 2, 2)))
    x = torch.ones(1, 1, 2, requires_grad=True)
    with ModuleProfiler(timing=False).record(model):
        model(x).sum().backward()
    assert x.grad.tolist() == [[[2, 2]]]
