"""The check for a real GPU runs on the CPU too, so that it cannot rot. No time is judged here."""

import json
import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "gpu_check.py"
GROUPS = sorted(path.stem for path in SCRIPT.with_name("gpu_checks").glob("[a-z]*.py"))
EXACT = ("counts", "state")


@pytest.mark.parametrize("group", GROUPS)
def test_its_logic_runs(group, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    runpy.run_path(str(SCRIPT))["main"]([str(tmp_path), "--device", "cpu", "--only", group])
    results = json.loads((tmp_path / "gpu_check.json").read_text(encoding="utf-8"))["results"]
    assert results
    assert [r for r in results if r["expected"] == "no error" or (group in EXACT and not r["holds"])] == []
