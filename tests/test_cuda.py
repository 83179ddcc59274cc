"""On a real GPU. Without one, these skip."""

import pytest
import torch
from torch import nn

from moduleprofiler import ModuleProfiler

from .support.models import Net, count, mlp, rows, total
from .support.small_models import CASES

pytestmark = pytest.mark.cuda

HOST_ONLY = {"quantised_linear", "huge_on_meta", "dict_with_text"}


@pytest.mark.parametrize("name", sorted(CASES.keys() - HOST_ONLY))
def test_counts_are_those_of_the_cpu(name):
    case = CASES[name]()
    report = count(case.model.cuda(), *(arg.cuda() for arg in case.args), **case.kwargs)
    assert (total(report, "params"), total(report, "macs")) == (case.params, case.macs)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell])
def test_recurrent_backward_is_that_of_the_cpu(kind):
    def backward_macs(device):
        model = kind(6, 8).to(device)
        x = torch.ones((5, 2, 6) if kind in (nn.LSTM, nn.GRU) else (2, 6), device=device)
        report = ModuleProfiler(iterations=2, strict=True).profile_training(model, lambda: model(x)[0].sum())
        return total(report, "backward_macs")

    assert backward_macs("cuda") == backward_macs("cpu")


def test_events_see_the_kernel_on_a_side_stream():
    spin = Net(lambda _, x: (torch.cuda._sleep(100_000_000), x)[1])
    model = nn.Sequential(mlp(4, 4), spin, mlp(4, 4)).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        report = ModuleProfiler(iterations=3).profile(model, torch.ones(4, device="cuda"))
    assert report.to_dataframe().set_index("module").time_ms.idxmax() == "1"
    assert report.environment["hardware"] == torch.cuda.get_device_name()


def test_memory_kernels_and_random_state():
    model, x = mlp(1024, 4096, 1024).cuda(), torch.ones(256, 1024, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.get_rng_state()
    report = ModuleProfiler(iterations=2, kernels=True).profile_call(
        model, lambda: (model(x), torch.rand(1, device="cuda"))
    )
    assert report.data.root["peak_bytes"] == 8_388_608
    assert report.memory.allocator_peak_bytes >= report.memory.peak_bytes
    assert report.kernels().query("module == '0'").self_device_time_ms.sum() > 0
    assert torch.equal(torch.cuda.get_rng_state(), before)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_devices():
    model = Net(lambda net, x: net.b(net.a(x).to("cuda:1")), a=mlp(4, 4).to("cuda:0"), b=mlp(4, 4).to("cuda:1"))
    report = ModuleProfiler(iterations=2).profile(model, torch.ones(4, device="cuda:0"))
    assert (report.environment["device"], rows(report)["b.0"]["macs"]) == ("cuda:0, cuda:1", 16)
    assert total(count(nn.DataParallel(mlp(4, 4).cuda()), torch.ones(6, 4)), "macs") == 96
