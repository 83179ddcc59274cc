"""compare, diff and sweep."""

import dataclasses
import json

import pytest
import torch
from torch import nn, randn
from torch.nn import functional as F

from moduleprofiler import ComparisonWarning, InputError, ModuleProfiler, OptionError, Report, compare, diff
from moduleprofiler.records.measures import Latency

from ...support.models import Net, count, dense, llama, llama_config, mlp, ones
from ...support.tex import compile_in_paper

counting = ModuleProfiler(timing=False)
FORMATS = ("text", "markdown", "latex", "html", "csv", "json", "excel", "svg")


def with_latency(report, *samples, hardware="CPU"):
    environment = {**report.data.environment, "hardware": hardware}
    return Report(dataclasses.replace(report.data, latency=Latency.of(samples), environment=environment))


@pytest.fixture
def small():
    return count(mlp(8, 4, 2), randn(1, 8))


@pytest.fixture
def large():
    return count(mlp(8, 16, 2), randn(1, 8))


def best(comparison):
    return {row.values["model"]: set(row.best) for row in comparison.document().table.rows}


def test_compare(small, large, tmp_path):
    reports = {"small": with_latency(small, 2, 2, 2), "large": with_latency(large, 3, 3, 3)}
    extra = {"Top-1 (%)": {"small": 70.1, "large": 75}, "WER": {"small": 9.0, "large": 4.5}, "Data": {"small": "A"}}
    comparison = compare(reports, extra=extra, baseline="large", better={"params": None})
    frame = comparison.to_dataframe()
    assert frame[["params", "macs", "macs_ratio", "latency_ms"]].values.tolist() == [
        [46, 40, 0.25, 2],
        [178, 160, 1, 3],
    ]
    assert best(comparison) == {"small": {"macs", "latency_ms", "peak_memory_bytes"}, "large": {"Top-1 (%)", "WER"}}
    assert "**75.0**" in comparison.to_markdown()
    assert comparison.view(sort_by="macs", top=1).to_dataframe().model.tolist() == ["large"]
    assert [line.get_xydata().tolist() for line in comparison.plot().axes[0].lines] == [[[40, 70.1]], [[160, 75]]]
    assert all(comparison.export(format) for format in FORMATS)
    assert "Ratios" in compile_in_paper(
        comparison.to_latex() + comparison.to_latex(siunitx=True), tmp_path, ("booktabs", "siunitx")
    )


def test_a_difference_within_the_noise_is_no_win(small):
    comparison = compare({"a": with_latency(small, 9, 10, 11), "b": with_latency(small, 9.5, 10.5, 11.5)}, baseline="a")
    assert best(comparison) == {"a": set(), "b": set()}
    assert "differ by less than the noise" in comparison.to_markdown()
    assert "≈1" in comparison.to_markdown()


def test_different_inputs_or_hardware_warn(small):
    with pytest.warns(ComparisonWarning, match="Inputs differ: a: 1×8 float32; b: 5×8"):
        assert "Inputs differ" in compare({"a": small, "b": count(mlp(8, 4, 2), randn(5, 8))}).to_latex()
    with pytest.warns(ComparisonWarning, match="Hardware differs"):
        comparison = compare({"a": with_latency(small, 1, 1, 1), "b": with_latency(small, 9, 9, 9, hardware="GPU")})
    assert best(comparison) == {"a": set(), "b": set()}


def test_bad_comparisons(small):
    with pytest.raises(InputError, match="dict of name to report"):
        compare([small])
    with pytest.raises(OptionError, match="Did you mean 'small'"):
        compare({"small": small}, extra={"Top-1": {"smal": 1}})
    with pytest.raises(OptionError, match="baseline"):
        compare({"small": small}, baseline="other")


def test_diff_of_a_changed_width(small, tmp_path):
    changes = diff(small, count(mlp(8, 16, 2, 3), randn(1, 8)))
    frame = changes.to_dataframe().set_index("module")
    assert frame.index[:3].tolist() == ["0", "2", "4"]
    assert frame.macs_delta[:3].tolist() == [8 * 12, 12 * 2, 6]
    assert (frame.change["0"], frame.change["4"], frame.detail["0"]) == ("changed", "added", "8→4 to 8→16")
    assert diff(changes.after, small).to_dataframe().set_index("module").change["4"] == "removed"
    assert all(changes.export(format) for format in FORMATS)
    assert "+126" in compile_in_paper(changes.to_latex(), tmp_path)
    assert "No module changed" in diff(small, small).to_markdown()


def test_diff_of_dynamic_quantisation():
    model, x = mlp(8, 16, 2), randn(1, 8)
    frame = diff(count(model, x), count(torch.ao.quantization.quantize_dynamic(model, {nn.Linear}), x)).to_dataframe()
    assert frame[["module", "param_bytes_delta"]].values.tolist()[:2] == [["0", -3 * 128], ["2", -3 * 32]]
    assert not frame.macs_delta.any()
    assert not frame.params_delta.any()


def test_sweep_finds_a_transformers_formula(tmp_path):
    model = llama(llama_config(32, 64, 2, 4, 4, 100))
    sweep = counting.sweep(
        model, lambda batch, tokens: {"input_ids": ones(batch, tokens)}, batch=[1, 2], tokens=[8, 16, 32]
    )
    linear, quadratic = 2 * (4 * 32 * 32 + 3 * 32 * 64) + 32 * 100, 2 * 2 * 32
    assert sweep.formula.text == f"{linear:,}·B·T + {quadratic}·B·T²"
    assert sweep.formula.latex == r"23{,}680\,B\,T + 128\,B\,T^{2}"
    assert sweep.formula(batch=7, tokens=1000) == 7 * (linear * 1000 + quadratic * 1000**2)
    assert sweep.formula.confirmed_at["batch"] not in (1, 2)
    assert sweep.formula.confirmed_at["tokens"] not in (8, 16, 32)
    assert sweep.to_dataframe()[["batch", "tokens"]].values.tolist() == [[b, t] for b in (1, 2) for t in (8, 16, 32)]
    assert len(sweep.plot().axes[0].lines) == 2
    assert all(sweep.export(format) for format in FORMATS)
    assert "confirmed at" in " ".join(compile_in_paper(sweep.to_latex(), tmp_path).split())


def test_sweep_says_where_a_formula_holds_or_that_there_is_none():
    strided = counting.sweep(nn.Conv1d(1, 1, 4, 4), lambda samples: randn(1, samples), samples=[16, 32, 64])
    assert "MACs = S, where S is samples (16 to 64, in multiples of 16)" in strided.formula_note
    padded = Net(lambda net, x: net.layer(F.pad(x, (0, 0, 0, -len(x) % 7))), layer=dense(2, 2))
    sweep = counting.sweep(padded, lambda rows: randn(rows, 2), rows=[3, 10, 15, 16, 30, 44, 45])
    assert sweep.formula is None
    assert "no exact formula" in sweep.to_markdown()


def test_a_size_that_runs_out_of_memory_is_marked():
    def make_inputs(rows):
        return torch.zeros(rows, 2)

    sweep = counting.sweep(dense(2, 2), make_inputs, rows=[1, 2**56, 4, 5])
    assert sweep.to_dataframe().status.tolist() == ["ok", "out of memory", "ok", "ok"]
    assert [row["macs"] for row in json.loads(sweep.export("json"))["rows"]] == [4, None, 16, 20]
    assert "OOM" in sweep.to_markdown()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        counting.sweep(dense(2, 2), lambda width: randn(1, width), width=[2, 3])


@pytest.mark.parametrize(
    ("heading", "winner"), [("RTF", "a"), ("Top1err", "a"), ("Real-time acc", "b"), ("Odd ↑", "b"), ("Year", None)]
)
def test_an_extra_column_is_bold_only_if_its_direction_is_known(small, heading, winner):
    marks = best(compare({"a": small, "b": small}, extra={heading: {"a": 1, "b": 2}}))
    assert [name for name in marks if marks[name]] == ([winner] if winner else [])


def test_hiding_the_best_model_does_not_crown_another(small, large):
    comparison = compare({"small": small, "large": large, "same": large}).view(sort_by="macs", top=2)
    assert best(comparison) == {"large": set(), "same": set()}
    assert "2 of 3 models" in comparison.to_markdown()


def test_a_formula_knows_its_sizes():
    sweep = counting.sweep(dense(8, 8), lambda batch, past: randn(batch, past + 1, 8), batch=[4], past=[0, 16, 32])
    assert sweep.formula_note.startswith("MACs = 256 + 256·P, where P is past (0 to 32) and batch is 4")
    with pytest.raises(OptionError, match="varied: past"):
        sweep.formula(batch=8, past=1)
