import re
import sys

import pytest
import torch
import transformers
from torch import nn
from torchvision import models

from moduleprofiler import ExportError, ModuleProfiler, OptionError

from ...conftest import program
from ...support.families import FAMILIES
from ...support.models import LLAMA_70B, SpeechEnhancer, count, llama, mlp, ones, timed_vision_report
from ...support.tex import compile_document, compile_in_paper

timed = ModuleProfiler(iterations=3, warmup=1).profile


def assert_one_column_table(report, folder):
    latex = report.to_latex()
    assert latex.count(r"\begin{table}") == 1
    assert not re.search(r"table\*|resizebox|scriptsize|tiny\b", latex)
    return compile_in_paper(latex, folder)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: timed_vision_report("resnet50"), ["Bottleneck ×3", "25.56", "4.09", "1×3×224×224 float32"]),
        (lambda: timed_vision_report("vit_b_16"), ["EncoderBlock ×12", "86.57", "17.56"]),
        (lambda: timed_vision_report("mobilenet_v3_large"), ["5.48 M parameters"]),
        (
            lambda: timed(transformers.GPT2LMHeadModel(transformers.GPT2Config()), ones(1, 8)),
            ["GPT2Block ×12", "124.4"],
        ),
        (lambda: timed(llama(LLAMA_70B, "meta"), ones(1, 2048)), ["LlamaDecoderLayer ×80", "70.55"]),
        (lambda: timed(SpeechEnhancer(), torch.randn(1, 16000)), ["gru", "Timed on"]),
    ],
    ids=["resnet50", "vit", "mobilenet", "gpt2", "llama", "speech"],
)
def test_default_table_fits_a_column(make, expected, tmp_path):
    text = "".join(assert_one_column_table(make(), tmp_path).split())
    assert [part for part in expected if part.replace(" ", "") not in text] == []


@pytest.mark.parametrize("name", ["t5", "whisper", "wav2vec2", "deberta", "qwen3_moe"])
def test_other_families_fit_a_column(name, tmp_path):
    model, inputs = FAMILIES[name]()
    assert "Total" in assert_one_column_table(timed(model, **inputs), tmp_path)


@pytest.mark.parametrize("name", ["vgg19_bn", "densenet121", "swin_t", "maxvit_t"])
def test_other_classifiers_fit_a_column(name, tmp_path):
    with torch.device("meta"):
        model = models.get_model(name)
    assert "Total" in assert_one_column_table(count(model, torch.zeros(1, 3, 224, 224)), tmp_path)


def test_wide_long_and_huge_selections(resnet, tmp_path):
    wide = resnet.to_latex(columns=["type", "description", "input_shapes", "output_shapes", "params", "macs", "flops"])
    assert r"\begin{table*}" in wide
    long = resnet.to_latex(fold=False, label="tab:all")
    assert long.count(r"\begin{table}") > long.count(r"\label") == 1
    every_column = resnet.to_latex(columns=list(resnet.to_dataframe()))
    operators = resnet.to_latex(table="operators")
    assert "Table 2: Continued" in compile_in_paper(wide + long + every_column + operators, tmp_path)


def test_a_training_table_compiles(tmp_path):
    model = models.resnet18()
    report = ModuleProfiler(iterations=1).profile_training(model, lambda: model(torch.rand(2, 3, 32, 32)).sum())
    assert "Bwd" in compile_in_paper(report.to_latex(), tmp_path)


def test_siunitx(resnet, tmp_path):
    assert "1.81" in compile_in_paper(resnet.to_latex(siunitx=True), tmp_path, ("booktabs", "siunitx"))


def test_options(resnet, tmp_path):
    text = compile_in_paper(
        resnet.to_latex(longtable=True, fold=False), tmp_path, ("booktabs", "longtable"), "onecolumn"
    )
    assert text.count("Module") >= 2
    bare = resnet.to_latex(tabular_only=True)
    assert "caption" not in bare
    assert "Input" not in compile_in_paper(f"\\begin{{table}}{bare}\\end{{table}}", tmp_path)
    assert "11.69" in compile_document(resnet.to_latex(standalone=True), tmp_path)


def test_a_caption_is_text_unless_raw(resnet):
    assert r"\caption{\$x\$}" in resnet.to_latex(caption="$x$")
    assert r"\caption{$x$}\label{tab:x}" in resnet.to_latex(caption="$x$", raw_caption=True, label="tab:x")
    with pytest.raises(OptionError, match="label"):
        resnet.to_latex(label="a}b")


def test_macros(resnet, tmp_path):
    prose = resnet.to_latex_macros(prefix="net") + r"It has \netParams{} parameters and \netMacsExact{} MACs."
    assert "It has 11.69M parameters and 1,814,073,344 MACs".replace(" ", "") in "".join(
        compile_in_paper(prose, tmp_path).split()
    )


def test_pdf(tmp_path, monkeypatch):
    program("pdflatex")
    report = count(nn.Sequential(mlp(4, 4)), torch.ones(4))
    report.save(tmp_path / "table.pdf")
    assert (tmp_path / "table.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(ExportError, match="Undefined control sequence"):
        report.to_pdf(caption=r"\nosuch", raw_caption=True)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "typst", None)
    with pytest.raises(ExportError, match="Install TeX"):
        report.to_pdf()
