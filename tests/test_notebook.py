"""A real kernel runs a notebook, and each result arrives as a notebook shows it."""

import base64
import json
import os
import sys
from pathlib import Path

import nbclient
import nbformat
from bs4 import BeautifulSoup

CELLS = {
    "setup": """
import matplotlib.pyplot as plt, torch
import moduleprofiler as mp
%matplotlib inline
model, x = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Linear(4, 2)), torch.ones(3, 8)
profiler = mp.ModuleProfiler(iterations=3, warmup=0, progress=False)
report = profiler.profile(model, x)
sweep = mp.ModuleProfiler(timing=False, progress=False).sweep(model, lambda n: torch.ones(n, 8), n=[1, 2, 3, 4])
""",
    "report": "report",
    "memory": "report.memory",
    "latency": "report.latency",
    "formula": "sweep.formula",
    "comparison": "mp.compare({'one': report, 'two': report})",
    "estimates": "report.estimate(['l4', 't4'])",
    "plot": "report.plot()",
    "axes": "_, (left, right) = plt.subplots(1, 2); report.plot(ax=right); assert right.patches and not left.patches",
}


def test_results_show_as_tables_and_pictures(tmp_path, monkeypatch):
    # This interpreter and this checkout, whatever kernels the machine has.
    kernel = tmp_path / "kernels" / "here"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "here", "language": "python"}))
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="here", timeout=300, startup_timeout=300)
    outputs = {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}

    def shown(name, kind):
        (output,) = outputs[name]
        return output.data[kind]

    # 3 × (8 × 4 + 4 × 2) MACs, and 46 weights of 4 bytes.
    expected = {
        "report": "120",
        "comparison": "120",
        "memory": "184",
        "latency": "edian",
        "formula": "40",
        "estimates": "t4",
    }
    for name, text in expected.items():
        assert text in BeautifulSoup(shown(name, "text/html"), "html.parser").table.text, name
    for name in ("plot", "axes"):
        assert base64.b64decode(shown(name, "image/png")).startswith(b"\x89PNG")
