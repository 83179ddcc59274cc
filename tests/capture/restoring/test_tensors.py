"""Tensors from before a run are put back whatever their kind, and those that the run made are left alone."""

import copy
import functools
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from moduleprofiler import ModuleProfiler

from ...support.models import Net, count, dry

SEVENS = {
    "literal": lambda: torch.tensor([1.0, 1]).mul_(7),
    "NumPy": lambda: torch.from_numpy(np.ones(2, "f")).mul_(7),
    "buffer": lambda: torch.frombuffer(bytearray(8), dtype=torch.float32).add_(7),
    "DLPack": lambda: torch.from_dlpack(np.ones(2, "f")).mul_(7),
    "deep copy": lambda: copy.deepcopy(torch.full((2,), 7.0)),
    "pickle": lambda: pickle.loads(pickle.dumps(torch.ones(2))).mul_(7),
}


@pytest.mark.parametrize("profile", [count, dry])
@pytest.mark.parametrize("source", SEVENS)
def test_a_table_that_the_run_builds_for_later_keeps_its_values(source, profile):
    table = functools.cache(SEVENS[source])
    profile(Net(lambda net, x: x * table()), torch.ones(2))
    assert table().tolist() == [7, 7]


class Marked(torch.Tensor):
    pass


@pytest.mark.parametrize("kind", [torch.Tensor.to_sparse, torch.Tensor.to_mkldnn, lambda t: t.as_subclass(Marked)])
def test_a_table_of_any_kind_keeps_its_values(kind):
    table = functools.cache(lambda: kind(torch.ones(2)).mul_(7))
    count(Net(lambda net, x: x * table().to_dense()), torch.ones(2))
    assert table().to_dense().tolist() == [7, 7]


def test_older_foreign_memory_is_put_back_though_no_walk_finds_it():
    older = torch.from_numpy(np.zeros(2, "f"))
    count(Net(lambda net, x: older.add_(x)), torch.ones(2))
    assert older.tolist() == [0, 0]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_an_untouched_buffer_that_torch_cannot_compare_gets_no_warning():
    model = Net(lambda net, x: x + 1, held=torch.zeros(2, dtype=torch.complex32))
    assert not ModuleProfiler(iterations=1, warmup=0).profile(model, torch.ones(3)).data.has_note("not-restored")


def test_weights_that_move_to_shared_memory_keep_their_values():
    model = Net(lambda net, x: net.share_memory(), weight=nn.Parameter(torch.tensor([1.0, 2])))
    count(model, torch.ones(2))
    assert model.weight.tolist() == [1, 2]


def test_a_buffer_on_an_arrays_memory_is_put_back():
    model = Net(lambda net, x: net.held.add_(x), held=torch.from_numpy(np.ones(2, "f")))
    count(model, torch.ones(2))
    assert model.held.tolist() == [1, 1]


def assign(change):
    return lambda tensor: setattr(tensor, "data", change(tensor.data))


def quantised(tensor, scale=0.5):
    return torch.quantize_per_tensor(tensor, scale, 0, torch.qint8)


@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.parametrize(
    ("make", "change"),
    [
        (torch.Tensor.to_sparse, assign(lambda data: 2 * data.double())),
        (torch.Tensor.to_sparse, lambda tensor: tensor.mul_(2)),
        (torch.Tensor.to_mkldnn, lambda tensor: tensor.mul_(2)),
        (quantised, lambda tensor: tensor.copy_(quantised(torch.ones(2, 2), 0.1))),
        (torch.clone, assign(torch._neg_view)),
        (torch.zeros_like, torch.neg_),
    ],
)
def test_any_kind_of_tensor_is_put_back(make, change):
    def described(tensor):
        values = tensor.dequantize() if tensor.is_quantized else tensor.to_dense().resolve_neg()
        return tensor.dtype, str(values.tolist())

    start = torch.tensor([[1.0, 2], [0, 3]])
    model = Net(lambda net, x: (change(net.held), x)[1], held=make(start))
    assert not count(model, torch.ones(1)).data.has_note("not-restored")
    assert described(model.held) == described(make(start))


@pytest.mark.parametrize(
    ("make", "change", "cause"),
    [
        (lambda: torch.ones(2, 3).to_sparse(), torch.Tensor.t_, "dtype or shape"),
        (lambda: 2 * torch.ones(2, requires_grad=True), torch.detach_, "detached from its history"),
    ],
)
def test_a_change_that_cannot_be_undone_is_named(make, change, cause):
    report = count(Net(lambda net, x: (change(net.held), x)[1], held=make()), torch.ones(1))
    assert any(note.code == "not-restored" and cause in note.text for note in report.data.notes)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_model_that_holds_4_bit_values_can_be_timed():
    model = Net(lambda net, x: x + 1, held=torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.quint4x2))
    assert ModuleProfiler(iterations=1, warmup=0).profile(model, torch.ones(3)).flops == 3
