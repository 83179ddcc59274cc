"""The interface of moduleprofiler 0.0.4, without its faults."""

import copy
import itertools

import pandas as pd
import pytest
import torch
from torch import nn, randn
from torchvision import models

from moduleprofiler import ClassicInterface, ModuleProfiler, get_default_io_size_map, get_default_ops_map
from moduleprofiler.utils import ops_to_flops, realtime_factor

from ..support.models import Net, mlp
from ..support.simulated import Host, SimulatedCuda, Work
from ..support.tex import compile_in_paper
from .classic_results import RESULTS

HOST_KEYS = ["intraop_threads", "interop_threads", "host_name", "os", "os_release", "cpu_count", "total_memory", "gpu"]
FEW = {"num_iters": 4, "drop_first": 1}
profiler = ModuleProfiler()


def ops(model, x, profiler=profiler):
    return {name: row["ops"] for name, row in profiler.estimate_ops(model, x).items()}


def statistics(*names):
    return [f"inference_time_{name}_ms" for name in names]


@pytest.mark.parametrize(("kind", "arguments", "shape", "expected"), RESULTS)
def test_published_ops(kind, arguments, shape, expected):
    assert ops(kind(**arguments), randn(shape)) == {"__root__": expected}


def test_count_params():
    model = mlp(4, 3, 2)
    model[0].requires_grad_(False)
    result = profiler.count_params(model)
    assert list(result) == ["__root__", "0", "1", "2"]
    assert list(result["__root__"].items()) == [
        ("type", "Sequential"),
        ("trainable_params", 8),
        ("trainable_params_dtype", torch.float32),
        ("trainable_params_size_bits", 256),
        ("nontrainable_params", 15),
        ("nontrainable_params_dtype", torch.float32),
        ("nontrainable_params_size_bits", 480),
        ("trainable_params_percent", 8 / 23),
        ("nontrainable_params_percent", 15 / 23),
    ]
    assert "trainable_params_percent" not in profiler.count_params(model, percent=False)["0"]


def test_dict_inputs_pred_fn_and_the_extension_maps(capsys):
    model, x = nn.Sequential(nn.Linear(4, 3), nn.GELU(), nn.ReLU()), randn(2, 4)
    assert profiler.trace_io_sizes(model, {"input": x})["0"] == {
        "type": "Linear",
        "input_size": (2, 4),
        "output_size": (2, 3),
    }
    assert profiler.estimate_ops(model, x, pred_fn=lambda x: model[0](x[:1]))["0"]["ops"] == 24
    functions = get_default_ops_map() | {nn.GELU: lambda module, inputs, output: 8 * inputs[0].numel()}
    sizes = get_default_io_size_map() | {nn.GELU: lambda module, inputs, output: ("in", "out")}
    custom = ModuleProfiler(
        ops_fn_map=functions, io_size_fn_map=sizes, exclude_from_ops=[nn.ReLU], verbose=True, ts_fmt="now", ops_attr="x"
    )
    assert ops(model, x, custom) == {"__root__": None, "0": 48, "1": 48, "2": None}
    assert custom.trace_io_sizes(model, x)["1"]["output_size"] == "out"
    assert "[now] Estimating ops of Sequential" in capsys.readouterr().out
    assert ops(model, x)["1"] is None
    assert {"default", "excluded"} <= get_default_ops_map().keys()


def test_timing_keys_and_frames():
    model, x = mlp(4, 3, 2), randn(4)
    each = statistics("mean", "max", "min", "std", "median")
    whole = statistics("mean", "min", "max", "std", "median")
    assert list(profiler.estimate_inference_time(model, x, **FEW)["0"]) == [
        "type",
        "inference_time_ms",
        *each,
        *HOST_KEYS,
    ]
    assert list(profiler.estimate_total_inference_time(model, x, **FEW)["__root__"]) == [
        "type",
        *HOST_KEYS,
        "inference_time_ms",
        *whole,
    ]
    frames = [
        profiler.estimate_inference_time_df(model, x, **FEW),
        profiler.estimate_inference_time_df(model, x, aggr=False, **FEW),
        profiler.estimate_total_inference_time_df(model, x, **FEW),
        profiler.estimate_total_inference_time_df(model, x, aggr=True, **FEW),
    ]
    assert [frame.shape for frame in frames] == [(4, 15), (16, 11), (3, 11), (1, 15)]
    with pytest.raises(ValueError, match="greater than drop_first"):
        profiler.estimate_inference_time(model, x, num_iters=100)


def test_every_variant_writes_and_its_latex_compiles(tmp_path):
    model, x = mlp(4, 3, 2), randn(4)
    measures = {"count_params": ((), {}), "trace_io_sizes": ((x,), {}), "estimate_ops": ((x,), {})}
    measures |= dict.fromkeys(("estimate_inference_time", "estimate_total_inference_time"), ((x,), FEW))
    tables = []
    for name, (args, kwargs) in measures.items():
        frame = getattr(profiler, f"{name}_df")(model, *args, **kwargs)
        getattr(profiler, f"{name}_csv")(tmp_path / "r.csv", model, *args, **kwargs)
        getattr(profiler, f"{name}_html")(tmp_path / "r.html", model, *args, **kwargs)
        assert list(pd.read_csv(tmp_path / "r.csv")) == list(frame)
        assert frame.columns[0] == "module"
        assert "__root__" in (tmp_path / "r.html").read_text(encoding="utf-8")
        tables.append(getattr(profiler, f"{name}_latex")(model, *args, index=True, **kwargs))
    assert "Linear" in tables[3]
    assert "Linear" not in tables[4], "the total's table is not the per-module one"
    assert "Sequential" in compile_in_paper("\n\n\\noindent".join(["", *tables]), tmp_path, options="onecolumn")


def test_helpers():
    assert ops_to_flops(100, 16000, 512, 256) == 6150
    assert ops_to_flops(100, 16000, 160) == 100 * 100
    assert realtime_factor(2.0, 16000, 160) == 5
    assert realtime_factor(2.0, 16000, 160, inverse=True) == 0.2


def test_a_module_called_twice_keeps_both_calls():
    model = Net(lambda net, x: (net.act(x), net.act(x[:1])), act=nn.ReLU())
    assert ops(model, randn(3, 2))["act"] == 8
    assert profiler.trace_io_sizes(model, randn(3, 2))["act"]["input_size"] == [(3, 2), (1, 2)]


def test_statistics_leave_out_the_warm_up():
    host, delays = Host(), itertools.chain([100] * 4, itertools.repeat(2))
    model = nn.Sequential(Work(lambda: host.spend(next(delays))))
    row = ModuleProfiler(clock=host.clock()).estimate_inference_time(model, randn(1), **FEW)["0"]
    assert (row["inference_time_ms"], row["inference_time_max_ms"]) == ([100, 2, 2, 2], 2)


def test_the_device_is_synchronised():
    cuda = SimulatedCuda(Host(), ["a"])
    result = ModuleProfiler(clock=cuda.clock()).estimate_total_inference_time(
        Work(lambda: cuda.launch("a", 3)), randn(1), **FEW
    )
    assert result["__root__"]["inference_time_ms"] == [3, 3, 3]


def test_subclasses_unbatched_convolutions_and_cells():
    class Stem(nn.Conv1d):
        pass

    assert ops(Stem(4, 6, 3), randn(4, 9)) == {"__root__": 6 * 7 * 2 * 12}
    assert ops(nn.ConvTranspose1d(4, 6, 3), randn(4, 9)) == ops(nn.ConvTranspose1d(4, 6, 3), randn(1, 4, 9))
    assert ops(nn.GRUCell(6, 8, bias=False), randn(2, 6)) == {"__root__": 2 * 6 * 8 * (6 + 8 + 2.5)}
    assert ops(nn.LSTMCell(6, 8), randn(2, 6)) == {"__root__": 2 * 8 * 8 * (6 + 8 + 2.875 + 1)}


def test_recurrent_sizes_keep_their_first_axis():
    row = profiler.trace_io_sizes(nn.LSTM(6, 8), randn(7, 2, 6))["__root__"]
    assert row["output_size"] == ((7, 2, 8), ((1, 2, 8), (1, 2, 8)))


def test_vit_idle_modules_and_models_without_parameters():
    vit, image = models.VisionTransformer(16, 8, 1, 2, 8, 12), randn(1, 3, 16, 16)
    assert ops(vit, image)["encoder.layers.encoder_layer_0.mlp.0"] == 5 * 12 * 2 * 8
    idle = "encoder.layers.encoder_layer_0.self_attention.out_proj"
    assert profiler.trace_io_sizes(vit, image)[idle]["input_size"] is None
    assert profiler.estimate_inference_time(vit, image, **FEW)[idle]["inference_time_mean_ms"] is None
    assert profiler.count_params(nn.ReLU())["__root__"]["trainable_params_percent"] == 0


def test_neither_a_crash_nor_tracing_changes_the_model():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    attributes = set(vars(model[0]))
    with pytest.raises(RuntimeError):
        profiler.estimate_ops(model, randn(2, 5))
    profiler.trace_io_sizes(model, randn(3, 4))
    assert (set(vars(model[0])), model[0]._forward_hooks) == (attributes, {})
    assert (model[1].running_mean.tolist(), model[1].num_batches_tracked) == ([0] * 4, 0)


def test_settings_by_position_are_in_the_order_of_0_0_4():
    ops = {nn.ReLU: lambda *_: 7}
    profiler = ModuleProfiler("a", "b", "c", "d", "e", None, ops, None, "%H", False)
    assert (profiler.ops_fn_map, profiler.ts_fmt) == (ops, "%H")
    assert profiler.estimate_ops(nn.ReLU(), torch.ones(1))["__root__"]["ops"] == 7
    profiler.ops_fn_map = {nn.ReLU: lambda *_: 8}
    assert profiler.estimate_ops_df(nn.ReLU(), torch.ones(1)).ops.tolist() == [8]
    with pytest.raises(TypeError, match=r"profile\(model, x\)"):
        ModuleProfiler(nn.ReLU())


def test_subclasses_and_copies_have_settings_of_their_own():
    class Own(ModuleProfiler):
        ops_fn_map = None

        def __init__(self):
            self.verbose = False
            super().__init__()
            self.ops_fn_map = {nn.Linear: lambda *_: 7}

    original, model, x = Own(), nn.Linear(8, 16), randn(2, 8)
    changed = copy.copy(original)
    changed.exclude_from_ops = [nn.Linear]
    assert [each.estimate_ops(model, x)["__root__"]["ops"] for each in (original, changed)] == [7, None]
    assert isinstance(original, ClassicInterface)
