import json

import pytest
import torch
from torch import nn, randn
from torch.nn import functional as F

from moduleprofiler import ModuleProfiler, OptionError, ProfilerActiveError, load

from ..support.models import Net, count, dense, dry, mlp, rows

MIB = 2**20


@pytest.mark.parametrize(("in_place", "peak"), [(False, 8_388_608), (True, 5_242_880)])
@pytest.mark.parametrize(("device", "profile"), [("cpu", count), ("meta", count), ("cpu", dry)])
def test_peak_of_a_feed_forward_block(device, profile, in_place, peak):
    model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(in_place), nn.Linear(4096, 1024)).to(device)
    report = profile(model, torch.zeros(256, 1024, device=device))
    assert [row["peak_bytes"] for row in rows(report).values()] == [
        peak,
        4 * MIB,
        (4 if in_place else 8) * MIB,
        5 * MIB,
    ]
    assert [row["output_bytes"] for row in rows(report).values()] == [MIB, 4 * MIB, 4 * MIB, MIB]
    weights = 4 * (2 * 1024 * 4096 + 4096 + 1024)
    assert (report.memory.retained_bytes, report.memory.peak_bytes) == (MIB, weights + MIB + peak)


def test_views_and_writes_to_inputs_take_no_memory():
    def body(_, x):
        y = x.add_(1) * 2
        return y, y.T, y[:2], x.view(-1)

    root = count(Net(body), randn(4, 4)).data.root
    assert (root["peak_bytes"], root["output_bytes"]) == (64, 128)


@pytest.mark.parametrize("inference", [False, True])
def test_attention_on_meta_holds_no_score_matrix(inference):
    model, operands = Net(lambda _, *qkv: F.scaled_dot_product_attention(*qkv)), randn(3, 1, 2, 512, 16)
    with torch.inference_mode(inference):
        peaks = [profile(model, *operands).data.root["peak_bytes"] for profile in (count, dry)]
    assert peaks == [2 * 512 * (16 + 1) * 4] * 2  # the output, and one log-sum for each query


@pytest.fixture(scope="module")
def with_kernels():
    model = Net(lambda net, x: net.layers(x) + net.layers(x[:1]), layers=mlp(4, 6, 4))
    return ModuleProfiler(timing=False, kernels=True).profile(model, randn(3, 4))


def test_kernels_stand_under_their_modules(with_kernels):
    kernels = with_kernels.kernels()
    products = kernels[kernels.operator == "aten::addmm"]
    assert products.module.tolist() == ["layers.0"] * 2 + ["layers.2"] * 2
    assert products.input_shapes.iloc[0] == ((6,), (3, 4), (4, 6))
    assert products.total_cpu_memory_bytes.tolist() == [72, 24, 48, 16]
    assert kernels.module[kernels.operator == "aten::add"].tolist() == ["__root__"]
    assert (kernels.self_cpu_time_ms <= kernels.total_cpu_time_ms + 1e-9).all()
    assert kernels.self_device_time_ms.isna().all()


def test_kernels_group_sort_and_export(with_kernels, tmp_path):
    grouped = with_kernels.kernels(group_by="operator", sort_by="self_cpu_time_ms")
    assert grouped.set_index("operator").calls["aten::addmm"] == 4
    assert grouped.self_cpu_time_ms.is_monotonic_decreasing
    view = with_kernels.view(table="kernels", group_by=["operator", "input_shapes"])
    for format in ("latex", "markdown", "html", "csv", "text"):
        assert "aten::addmm" in view.export(format)
    assert "└ aten::" in with_kernels.to_text(nest="kernels")
    with_kernels.save(tmp_path / "r.json")
    assert load(tmp_path / "r.json") == with_kernels


def test_trace_nests_operators_in_named_modules(with_kernels):
    events = [event for event in json.loads(with_kernels.to_chrome_trace())["traceEvents"] if event["ph"] == "X"]
    module = next(event for event in events if event["name"] == "layers.0 (Linear)")
    product = next(event for event in events if event["name"] == "aten::addmm")
    assert module["ts"] <= product["ts"] <= product["ts"] + product["dur"] <= module["ts"] + module["dur"]


def test_backward_kernels_go_to_the_module_that_made_them():
    model = mlp(4, 6, 2)
    kernels = (
        ModuleProfiler(timing=False, kernels=True).profile_training(model, lambda: model(randn(3, 4)).sum()).kernels()
    )
    assert kernels[kernels.operator == "aten::mm"].groupby("module").calls.sum().to_dict() == {"0": 1, "2": 2}


def test_kernels_need_the_setting_real_weights_and_an_idle_profiler():
    with pytest.raises(OptionError, match="kernels=True"):
        count(dense(2, 2), randn(2)).kernels()
    with pytest.raises(OptionError, match="meta"):
        ModuleProfiler(kernels=True).profile(dense(2, 2).to("meta"), randn(2))
    with torch.profiler.profile() as outer:
        with pytest.raises(ProfilerActiveError, match="already active"):
            ModuleProfiler(kernels=True).profile(dense(2, 2), randn(2))
        torch.ones(1).exp()
    assert "aten::exp" in {event.name for event in outer.events()}
