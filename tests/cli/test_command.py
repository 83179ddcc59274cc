import contextlib
import csv
import io
import json
import os
import re
import subprocess
import sys

import matplotlib.image
import openpyxl
import pandas
import pytest
import transformers
from bs4 import BeautifulSoup

from moduleprofiler import load
from moduleprofiler.cli import values

from ..support.models import LLAMA_70B
from ..support.tex import compile_in_paper
from .calling import COMMAND, SAMPLE, installed, root_of


def test_the_readmes_first_command():
    assert re.search(r"Total +11\.69 +1\.81", installed("resnet18", "--iterations", "2"))


def test_four_sources_compare_in_one_column(folder):
    sources = ["resnet18", "torchvision:mobilenet_v3_small", "timm:convnext_atto", "shufflenet_v2_x1_0"]
    latex = installed(*sources, "--iterations", "3", "--extra", "Top-1 (%)=69.8,67.7,75.7,69.4", "--format", "latex")
    assert r"\begin{table}" in latex
    assert r"\textbf{75.7}" in latex
    assert "Latency" in compile_in_paper(latex, folder)


def test_a_users_own_file_writes_every_format(folder):
    names = [f"r.{extension}" for extension in ("json", "tex", "html", "xlsx", "md", "csv", "png")]
    assert (
        installed("own.py:build", "--input", "3x8", "--top", "1", *(part for name in names for part in ("-o", name)))
        == ""
    )
    # The first layer has 3 × 8 × 4 MACs, and the last 3 × 4 × 2.
    for name in ("r.tex", "r.md"):
        assert re.search(r"Total.*\b120\b", (folder / name).read_text(encoding="utf-8"))
    assert "120" in BeautifulSoup((folder / "r.html").read_text(encoding="utf-8"), "html.parser").table.text
    assert any({96, 36} <= set(row) for sheet in openpyxl.load_workbook(folder / "r.xlsx") for row in sheet.values)
    assert pandas.read_csv(folder / "r.csv").macs[0] == 96
    picture = matplotlib.image.imread(folder / "r.png")
    assert (picture[..., 0] != picture[..., 2]).mean() > 0.01, "no coloured bar"
    assert load(folder / "r.json").to_dataframe().macs.tolist() == [0, 96, 0, 24]


def test_a_model_from_the_hub(run):
    try:
        transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
    root = root_of(run("hf:distilbert/distilgpt2 --dry-run -f json --prompt", "one two three")[1])
    assert (root["total_params"], root["total_macs"]) == (81_912_576, 3 * 768 * (6 * (12 * 768 + 2 * 3) + 50257))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak resident size")
def test_a_70b_config_needs_little_memory(folder):
    transformers.LlamaConfig(architectures=["LlamaForCausalLM"], **LLAMA_70B).save_pretrained(folder / "llama")
    # From a small parent, since a child's peak starts at the size of the process that it was forked from.
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True)\n"
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", measure, COMMAND, "llama", "--dry-run", "--tokens", "2048", "-o", "r.json"]
    kibibytes = int(subprocess.run(command, capture_output=True, check=True).stdout)
    assert load("r.json").data.root["total_params"] == 70_553_706_496
    assert kibibytes * 1024 < 1.5e9


@pytest.mark.parametrize("text", ["1x3x224x224", "1,3,224,224", "1×3×224×224", "(1, 3, 224, 224)", "[1 3 224 224]"])
def test_spellings_of_a_shape(text):
    assert values.tensor_spec(text) == (None, (1, 3, 224, 224), None, None)


def test_amounts():
    assert list(map(values.count, ["4G", "25.6M", "1e9", "1,000,000", "7b", "4 GMACs"])) == [
        4e9,
        25.6e6,
        1e9,
        1e6,
        7e9,
        4e9,
    ]
    assert list(map(values.size, ["500MB", "2GiB"])) == [500e6, 2 * 2**30]
    assert list(map(values.milliseconds, ["20", "1.5s", "250us"])) == [20, 1500, 0.25]


def test_factories_inputs_and_training(run):
    assert root_of(run("own:with_inputs --no-timing -f json")[1])["total_macs"] == 5 * (6 + 3)
    assert root_of(run("own.py:lookup -i input=2x3:int64 --dtype bf16 --no-timing -f json")[1])["output_bytes"] == 48
    assert root_of(run("own.py:build -i 3x8 --train --no-timing -f json")[1])["total_backward_macs"] == 96 + 2 * 24


def test_kernels_for_a_pipe(run, folder):
    status, out, _ = run("own.py:build -i 3x8 --no-timing --kernels --format csv --trace t.json")
    table = list(csv.DictReader(io.StringIO(out)))
    times = [float(row["self_cpu_time_ms"]) for row in table]
    assert (status, times) == (0, sorted(times, reverse=True))
    assert {row["input_shapes"] for row in table if row["operator"] == "aten::addmm"} == {"4, 3×8, 8×4", "2, 3×4, 4×2"}
    assert json.loads((folder / "t.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("budget", "status"),
    [
        ("--max-macs 303104", 0),
        ("--max-macs 303103", 1),
        ("--max-params 9k", 1),
        ("--max-peak-memory 1GB", 0),
        ("--max-latency 0", 1),
    ],
)
def test_budgets(run, budget, status):
    found, out, err = run(budget, SAMPLE)
    assert (found, "over budget" in err, "Total" in out) == (status, bool(status), True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("resnet81", "Did you mean 'resnet18'"),
        ("resnet-18", "Did you mean 'resnet18'"),
        ("own.py:gives_up", "SystemExit"),
        ("timm:convnext_ato", "Did you mean 'convnext_atto'"),
        ("own.py:biuld", "Did you mean 'build'"),
        ("own.py:build", "--input"),
        ("own.py:build -i 3x7", "module '0' (Linear), with input shapes 3×7"),
        ("own.py:build -i 3xx", "is not a shape"),
        ("own.py:build -i 3x8 --device cuda:99", "not available"),
        ("missing.json", "No such file"),
        ("model.pt", "pickle"),
        ("resnet18 -o r.odt", "Unknown extension"),
        ("resnet18 --columns mac", "Did you mean 'macs'"),
        ("resnet18 --max-macs 1,5G", "not an amount"),
        ("resnet18 --dry-run --max-latency 5", "needs a timed run"),
        ("gpt2 --dry-run", "hf:gpt2"),
        ("resnet18 --trust-remote-code", "for Hugging Face models"),
        ("own.py:build --pretrained", "for library models"),
        ("resnet18 --no-timing --iterations 3", "--iterations needs a timed run"),
        ("resnet18 --dry-run --kernels", "runs no kernel"),
        ("resnet18 --optimizer sgd", "needs --train"),
        (f"{SAMPLE} --on l4 --max-latency 5", "--max-latency does not apply with --on"),
        (f"{SAMPLE} --label tab:cost", "for LaTeX and Typst"),
        (f"{SAMPLE} --caption Cost -f csv", "csv has no caption"),
        (f"{SAMPLE} --ascending", "needs --sort-by"),
        ("--list-devices --no-batch-axis", "has no shapes"),
        ("", "required"),
    ],
)
def test_a_wrong_call_gets_one_line(run, line, message):
    status, out, err = run(line)
    (complaint,) = [text for text in err.splitlines() if text != "chatter"]
    assert (status, out) == (2, "")
    assert message in complaint


@pytest.mark.parametrize(
    ("option", "warning"),
    [
        ("--hide Lineer", "Did you mean 'Linear'"),
        ("--rename nope=Stem", "'nope' matches no row or column"),
        ("--hide Linear --rename 1=Gate --rename macs=Work", None),
    ],
)
def test_a_name_that_matches_nothing_gets_a_warning(run, option, warning):
    status, _, err = run(f"{SAMPLE} {option}")
    assert status == 0
    assert warning in err if warning else err == ""


def test_a_diff_hides_types_without_a_warning(run):
    status, _, err = run(f"{SAMPLE} {SAMPLE} --diff --hide ReLU")
    assert (status, err) == (0, "")


def test_a_saved_order_can_be_reversed(run, saved):
    saved("own.py:build -i 1x8 --no-timing")
    run(f"saved.json {SAMPLE} --sort-by macs -o both.json")
    rows = csv.DictReader(io.StringIO(run("both.json --ascending -f csv")[1]))
    assert [int(row["macs"]) for row in rows] == [8 * 4 + 4 * 2, 262_144 + 40_960]


def test_a_missing_library_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert "pip install timm" in run("timm:resnet18")[2]


def test_help_and_saved_reports_need_no_torch():
    code = "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('moduleprofiler', run_name='__main__')"
    for arguments, expected in ((["--help"], "--max-macs"), ([SAMPLE, SAMPLE, "--diff"], "No module changed")):
        assert (
            expected in subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True).stdout
        )


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([COMMAND, SAMPLE, "-f", "html"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (0, b"")


@pytest.mark.parametrize("option", ["--dry-run", "--no-timing", "--warmup 0", "--device cpu", "--trust-remote-code"])
def test_a_saved_report_refuses_the_options_of_a_run(run, option):
    status, out, err = run(option, SAMPLE)
    assert (status, out) == (2, "")
    assert f"{option.split()[0]} does not apply" in err


@pytest.mark.parametrize("shape", ["5 3 8", "5, 3, 8", "[5, 3, 8]", "5 x 3 x 8:float32"])
def test_a_shape_needs_no_quotes(run, shape):
    assert root_of(run(f"-i {shape} own.py:build --no-timing -f json")[1])["total_macs"] == 15 * (8 * 4 + 4 * 2)


def test_capitals_in_formats_and_columns(run):
    out = run("own.py:build -i 3x8 --no-timing --format CSV --columns Module, MACs --sort-by Params --top 1")[1]
    assert out.splitlines()[:2] == ["module,macs", "0,96"]


def test_an_extra_column_with_a_missing_value_is_still_numbers(run):
    out = run("--extra Acc=9.5,76.1,n/a --columns MACs,acc --sort-by ACC -f csv", SAMPLE, SAMPLE, SAMPLE)[1]
    assert [row["Acc"] for row in csv.DictReader(io.StringIO(out))] == ["76.1", "9.5", ""]


def test_standard_output_may_take_only_text(run):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = run("own.py:build -i 3x8 --no-timing")[0]
        refusal = run("own.py:build -i 3x8 --no-timing -f excel")[2]
    assert (status, "MACs: 120" in out.getvalue(), "to a file with -o" in refusal) == (0, True, True)
