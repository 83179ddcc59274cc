"""Which row gets the work."""

import random
import threading
import warnings

import pytest
import torch
from torch import nn, randn
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint

from moduleprofiler import Cost, MissingValueError, ModuleProfiler, OptionError, UncountedError, UncountedWarning
from moduleprofiler.records.columns import OWN

from ...support.models import Net, cost_of, count, dense, dry, mlp, random_tree, rows, total


def column(report, name):
    return {module: row[name] for module, row in rows(report).items()}


@pytest.mark.parametrize("seed", range(25))
def test_short_columns_sum_to_their_totals(seed):
    model = random_tree(random.Random(seed))
    frame = ModuleProfiler(iterations=2, warmup=0).profile(model, randn(3, 4)).to_dataframe()
    for name in OWN:
        if frame[name].notna().any():
            assert frame[name].sum() == pytest.approx(frame[f"total_{name}"][0], rel=1e-12)
    assert frame.module[1:].tolist() == [name for name, _ in model.named_modules(remove_duplicate=False)][1:]
    for row in frame.itertuples():
        module = model if row.depth == 0 else model.get_submodule(row.module)
        assert row.total_params == sum(parameter.numel() for parameter in module.parameters())
        assert row.total_macs == row.macs + frame.total_macs[frame.parent == row.module].sum()
        assert row.macs == row.calls * 3 * (
            module.weight.numel() if isinstance(module, nn.Linear) else 16 * hasattr(module, "mix")
        )


def test_a_shared_module_counts_under_the_running_parent():
    core = dense(4, 4)
    parts = {"idle": nn.Sequential(core), "once": nn.Sequential(core), "twice": nn.Sequential(core, core)}
    calls = column(count(Net(lambda net, x: net.twice(net.once(x)), **parts), randn(1, 4)), "calls")
    assert [calls[name] for name in ("idle.0", "once.0", "twice.0", "twice.1")] == [0, 1, 1, 1]


def test_every_shape_is_kept():
    inner = Net(lambda _, x, *, extra: {"sum": x + 1, "rest": [extra["mask"]]})
    model = Net(lambda net, x: [net.inner(part, extra={"mask": x[0]}) for part in (x, x[:1], x)], inner=inner)
    row = rows(count(model, randn(2, 3)))["inner"]
    assert (row["calls"], row["input_shapes"]) == (3, [[[2, 3], [3]], [[1, 3], [3]]])
    assert row["output_shapes"] == row["input_shapes"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 6), nn.Linear(6, 4)])
        self.act = nn.ReLU()

    def forward(self, x, scale: float = 2.0):
        y = x
        for layer in self.layers:
            y = self.act(layer(y))
        return x + scale * y


class Pair(nn.Sequential):
    """torch 2.6 garbles the module names when it exports one of torch's own classes."""

    def forward(self, x):
        for layer in self:
            x = layer(x)
        return x


def compiled_in_place(model, x):
    model[0].compile(backend="eager")
    model(x)
    return model


WRAPPERS = {
    "script": lambda model, x: torch.jit.script(model),
    "trace": torch.jit.trace,
    "compile": lambda model, x: torch.compile(model, backend="eager"),
    "compile in place": compiled_in_place,
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "unflatten": lambda model, x: torch.export.unflatten(torch.export.export(model, (x,))),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
}


@pytest.mark.parametrize("settings", [{"iterations": 2}, {"dry_run": True}])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_graphs_keep_their_modules(wrapper, settings):
    model, x = Pair(Block(), nn.Linear(4, 2)), randn(3, 4)
    wrapped = WRAPPERS[wrapper](model, x)
    report = ModuleProfiler(strict=True, **settings).profile(wrapped, x)
    macs = {name: value for name, value in column(report, "macs").items() if value}
    assert macs == {"0.layers.0": 72, "0.layers.1": 72, "1": 24}
    assert (column(report, "flops")["0"], total(report, "params")) == (2 * 12, 30 + 28 + 10)
    if wrapper != "unflatten":  # which makes a module of its own for each repeated call
        act = rows(report)["0.act"]
        assert (act["type"], act["calls"], act["flops"], act["output_shapes"]) == ("ReLU", 2, 30, [[[3, 6]], [[3, 4]]])
    assert torch.equal(wrapped(x), model(x))


def test_scripted_keywords_and_frozen_weights():
    assert total(count(torch.jit.script(Block()), x=randn(3, 4), scale=3.0), "macs") == 144
    frozen = count(torch.jit.freeze(torch.jit.script(mlp(4, 6, 4).eval())), randn(3, 4))
    assert (total(frozen, "params"), total(frozen, "macs")) == (58, 144)


def test_data_parallel_checkpoint_and_parametrisation():
    class Squared(nn.Module):
        def forward(self, weight):
            return weight @ weight

    layer = parametrize.register_parametrization(dense(4, 4), "weight", Squared())
    model = nn.DataParallel(Net(lambda net, x: checkpoint(net.layer, x, use_reentrant=False), layer=layer))
    macs = {name: value for name, value in column(count(model, randn(3, 4)), "macs").items() if value}
    assert macs == {"module.layer": 48, "module.layer.parametrizations.weight.0": 64}


def test_children_of_a_fused_layer_have_counts_and_padding_is_dense():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2)
    padding = torch.arange(5) >= torch.tensor([[5], [2]])
    macs = column(count(encoder, randn(2, 5, 16), src_key_padding_mask=padding), "macs")
    assert macs["layers.1.linear1"] == macs["layers.1.linear2"] == 10 * 16 * 24
    assert macs["layers.1.self_attn"] == 10 * 4 * 16 * 16 + 2 * 2 * 5 * 5 * 16


def test_control_flow_operators_count_the_branch_that_runs():
    def branch(a, b):
        return torch.cond(a.sum() > 0, lambda: a @ b, lambda: a @ b @ b, ())

    assert cost_of(branch, torch.ones(2, 3), torch.ones(3, 3))[0] == 18
    assert cost_of(branch, -torch.ones(2, 3), torch.ones(3, 3))[0] == 36


@torch.library.custom_op("tests::mix", mutates_args=())
def mix(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x @ weight


def mixing_model():
    return nn.Sequential(Net(lambda net, x: mix(mix(x, net.w), net.w), w=nn.Parameter(randn(4, 4))), dense(4, 2))


def test_an_unknown_operator_is_never_a_silent_zero():
    with pytest.warns(UncountedWarning, match="tests::mix") as caught:
        report = ModuleProfiler(iterations=2).profile(mixing_model(), randn(3, 4))
    assert [warning.filename for warning in caught] == [__file__]
    assert [(entry.module, entry.operator, entry.calls) for entry in report.uncounted] == [("0", "tests::mix", 2)]
    assert report.operators().set_index("operator").macs.isna().to_dict() == {"tests::mix": True, "aten::mm": False}
    for text in (
        str(report),
        report.to_latex(),
        report.to_latex(tabular_only=True),
        report.to_html(),
        report.to_markdown(),
    ):
        assert "lower bound" in text
        assert "tests::mix" in text
    with pytest.raises(UncountedError, match=r"tests::mix \(in '0'\)"):
        count(mixing_model(), randn(3, 4))


@pytest.mark.parametrize("key", [mix, torch.ops.tests.mix, torch.ops.tests.mix.default, "tests::mix", "tests.mix"])
def test_operator_rule(key):
    rules = {key: lambda inputs, output: output.numel() * inputs[0].size(-1)}
    report = ModuleProfiler(timing=False, strict=True, rules=rules).profile(mixing_model(), randn(3, 4))
    assert (rows(report)["0"]["macs"], rows(report)["0"]["flops"]) == (96, 192)


def test_module_rule_replaces_all_that_runs_inside():
    rules = {Block: lambda module, inputs, output: Cost(macs=inputs[0].numel(), flops=1000), nn.Linear: lambda *_: 5}
    model = Net(lambda net, x: net.last(net.block(x=x)), block=Block(), last=nn.Linear(4, 2))
    report = ModuleProfiler(timing=False, rules=rules).profile(model, randn(3, 4))
    assert (total(report, "macs"), total(report, "flops")) == (12 + 5, 1000 + 10)
    assert report.operators().macs.sum() == 17


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({nn.Linear: lambda x: 1}, "3 arguments"),
        ({3: len}, "Module class or an operator"),
        ({nn.Linear: lambda *_: 1.5}, "whole"),
    ],
)
def test_bad_rules(rules, message):
    with pytest.raises(OptionError, match=message):
        ModuleProfiler(timing=False, rules=rules).profile(dense(2, 2), randn(2))


def test_work_on_another_thread_is_reported():
    def body(net, x):
        worker = threading.Thread(target=net.layer, args=(x,))
        worker.start()
        worker.join()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = ModuleProfiler(iterations=2).profile(Net(body, layer=dense(4, 4)), randn(4))
    assert [(entry.module, entry.calls) for entry in report.uncounted] == [("layer", 1)]


def test_a_dry_run_names_the_module_that_needs_a_value():
    gate = Net(lambda _, x: x if x.sum() > 0 else -x)
    with pytest.raises(MissingValueError, match=r"module '1' \(Net\).*without dry_run=True"):
        dry(nn.Sequential(dense(4, 4), gate), randn(2, 4))
    with pytest.raises(MissingValueError, match="module '1'"):
        dry(nn.Sequential(dense(4, 4), Net(lambda _, x: x.cpu().tolist())), randn(2, 4))


def test_a_dry_run_knows_values_from_inputs_buffers_and_literals():
    def body(net, x, lengths):
        mask = torch.zeros(5, dtype=torch.bool, device=x.device)
        mask[: int(lengths.to(x.device).max())] = True
        net.step += torch.tensor(1, device=x.device)
        y = net.layer(x)[mask]
        return [net.layer(y) for _ in range(net.step.item())]

    model = Net(body, layer=dense(4, 4))
    model.register_buffer("step", torch.tensor(1))
    assert total(dry(model, randn(5, 4), torch.tensor([2, 3])), "macs") == (5 + 2 * 3) * 16
    assert model.step == 1


def test_a_value_overwritten_by_an_unknown_one_is_not_trusted():
    def body(net, x):
        flags = torch.zeros(4)
        flags += net.layer(x)
        return bool(flags.sum() == 0)

    with pytest.raises(MissingValueError):
        dry(Net(body, layer=dense(4, 4)), randn(4))


def test_counts_past_int64_stay_exact():
    model = nn.Sequential(*(nn.Linear(2**21 + 1, 2**21 + 1, bias=False, device="meta") for _ in range(3)))
    assert (
        count(model, torch.empty(2**20, 2**21 + 1, device="meta")).to_dataframe().macs.sum()
        == 3 * 2**20 * (2**21 + 1) ** 2
    )


@pytest.mark.parametrize(
    ("key", "message"), [(torch.ops.aten.linear, "takes aten::linear apart"), ("aten::nosuch", "no operator")]
)
def test_a_rule_that_would_never_be_called_is_refused(key, message):
    with pytest.raises(OptionError, match=message):
        ModuleProfiler(rules={key: lambda inputs, output: 1})


@pytest.mark.parametrize("profile", [count, dry])
def test_modules_under_vmap(profile):
    row = rows(profile(Net(lambda net, x: torch.vmap(net.layer)(x), layer=dense(8, 8)), randn(4, 8)))["layer"]
    assert (row["macs"], row["output_bytes"]) == (4 * 64, 4 * 8 * 4)


def test_a_stray_meta_tensor_does_not_stop_timing():
    model = dense(2, 2)
    model.example = torch.empty(1, device="meta")
    assert len(ModuleProfiler(iterations=2).profile(model, randn(2)).latency.samples_ms) == 2
