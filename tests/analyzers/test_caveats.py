"""Work that is not seen, and counts that may vary, are said to be so. Ordinary code raises no alarm."""

import ctypes
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import register_flop_formula

from moduleprofiler import InputError, ModuleProfiler, UncountedError, UncountedWarning

from ..support.models import Net, count, dense

counting = ModuleProfiler(timing=False)


def through_pointer(x):
    out = torch.empty_like(x)
    ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes)
    return out


UNSEEN = {
    "read": lambda x: through_pointer(x) + 1,
    "returned": through_pointer,
    "changed in place": lambda x: through_pointer(x).relu_(),
    "cast": lambda x: through_pointer(x).double().float(),
    "from_numpy": lambda x: torch.from_numpy(np.tanh(x.numpy())),
    "tensor": lambda x: torch.tensor(np.tanh(np.asarray(x * 2))),
}
SEEN = {
    "filled": lambda x: torch.empty_like(x).copy_(x),
    "out": lambda x: torch.add(x, 1, out=torch.empty_like(x)),
    "in parts": lambda x: (out := torch.empty_like(x), out[0].copy_(x[0]), out[1].copy_(x[1]))[0] + 1,
    "beta of 0": lambda x: torch.baddbmm(x.new_empty(1, 2, 4), x[None], x.new_ones(1, 4, 4), beta=0)[0],
    "shape only": lambda x: x + torch.zeros_like(torch.empty_like(x)),
    "scattered": lambda x: torch.empty_like(x).scatter(0, torch.arange(2)[:, None].expand(2, 4), x),
    "noise": lambda x: x + torch.empty_like(x).normal_(),
    "constant table": lambda x: x + torch.from_numpy(np.ones(4, np.float32)),
}


@pytest.mark.parametrize("name", UNSEEN)
def test_unseen_work_is_listed_under_its_module(name):
    model = nn.Sequential(dense(4, 4), Net(lambda _, x: UNSEEN[name](x)), dense(4, 4))
    with pytest.warns(UncountedWarning):
        assert [entry.module for entry in counting.profile(model, torch.ones(2, 4)).uncounted] == ["1"]
    with pytest.raises(UncountedError):
        count(model, torch.ones(2, 4))
    ruled = ModuleProfiler(timing=False, strict=True, rules={Net: lambda *_: 5})
    assert ruled.profile(model, torch.ones(2, 4)).macs == 2 * 32 + 5


@pytest.mark.parametrize("name", SEEN)
def test_ordinary_uses_of_empty_raise_no_alarm(name):
    assert count(nn.Sequential(Net(lambda _, x: SEEN[name](x)), dense(4, 4)), torch.ones(2, 4)).notes == []


def test_a_formula_registered_with_torch_is_used():
    @torch.library.custom_op("tests::registered", mutates_args=())
    def product(x: torch.Tensor) -> torch.Tensor:
        return x @ x.T

    register_flop_formula(torch.ops.tests.registered)(lambda x, out_shape: 2 * out_shape[0] * out_shape[1] * x[1])
    assert count(Net(lambda _, x: product(x)), torch.ones(3, 5)).macs == 45


@pytest.mark.parametrize(
    ("body", "codes"),
    [
        (lambda net, x: net.layer(x) if torch.rand([]) < 2 else x, ["random-counts"]),
        (lambda net, x: net.layer(x) if random.random() < 2 else x, ["random-counts"]),
        (lambda net, x: net.layer(x[x[:, 0] > 0]), ["data-dependent-counts"]),
        (lambda net, x: net.layer(x[torch.where(x[:, 0] > 0)[0]]), ["data-dependent-counts"]),
        (lambda net, x: float(net.layer(F.dropout(x)).sum()), []),
        (lambda net, x: net.layer(x * (torch.rand(3, 1) > 0.5)), []),
        (lambda net, x: net.layer(x)[x[:, 0] > 0], []),
    ],
)
def test_counts_that_depend_on_chance_or_data(body, codes):
    assert [note.code for note in count(Net(body, layer=dense(4, 4)), torch.ones(3, 4)).data.notes] == codes


def test_layers_in_a_plain_list_are_a_warning():
    model = Net(lambda net, x: nn.ReLU()(net.hidden[0](x)), hidden=[dense(4, 50)])
    (note,) = count(model, torch.ones(3, 4)).data.notes
    assert (note.code, note.severity, note.modules) == ("outside-modules", "warning", ("__root__",))
    assert "200 parameters" in note.text


def test_autocast_inside_a_leaf_is_reported():
    def body(net, x):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ net.weight

    model, x = Net(body, weight=nn.Parameter(torch.ones(4, 4))), torch.ones(2, 4)
    assert count(model, x).environment["autocast"] == "bfloat16"
    assert count(Net(lambda _, x: x.bfloat16()), x).environment["autocast"] is None
    report = ModuleProfiler(iterations=1, autocast="bf16").profile(dense(4, 4), x)
    assert (report.environment["autocast"], report.data.root["output_bytes"]) == ("bfloat16", 16)


def test_an_iterator_is_not_timed_and_a_generator_is_refused():
    model = Net(lambda net, chunks: [net.layer(chunk) for chunk in chunks], layer=dense(2, 2))
    report = ModuleProfiler(iterations=1).profile(model, iter([torch.ones(2)] * 3))
    assert (report.macs, report.latency, report.data.has_note("iterator-input")) == (12, None, True)
    with pytest.raises(InputError, match=r"generator.*list\(model"):
        count(Net(lambda net, x: (net.layer(row) for row in x), layer=dense(2, 2)), torch.ones(3, 2))


def test_two_recordings_see_only_the_users_work():
    first, profiler = dense(2, 2), ModuleProfiler()
    with profiler.record(first) as outer, profiler.record(dense(2, 2)):
        first(torch.ones(1, 2))
    assert (outer.report.macs, outer.report.data.has_note("outside-modules")) == (4, False)


@pytest.mark.parametrize(
    "body", [lambda net, x: torch.einsum("tbi,tbj->ij", x, x), lambda net, x: net.gru(x.bfloat16())[0]]
)
def test_autocast_reaches_inside_composites_in_inference_mode(body):
    model, x = Net(body, gru=nn.GRU(4, 4)), torch.ones(3, 2, 4)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert count(model, x).data.root["output_bytes"] == model(x).nbytes
