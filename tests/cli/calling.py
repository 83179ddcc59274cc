"""What the tests of the command and of its sources share."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from moduleprofiler import load
from moduleprofiler.cli.main import main

COMMAND = str(Path(sysconfig.get_path("scripts"), "moduleprofiler"))
SAMPLE = str(Path(__file__).parents[1] / "saved_reports" / "version_1.json")
OWN_FILE = """
import torch
from torch import nn
print("chatter")
def build(): return nn.Sequential(nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 2))
def with_inputs(): return nn.Bilinear(2, 3, 1), (torch.ones(5, 2), torch.ones(5, 3))
def gives_up(): raise SystemExit(1)
def lookup(): return nn.Embedding(10, 4)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own.py").write_text(OWN_FILE)
    return tmp_path


def installed(*arguments):
    run = subprocess.run([COMMAND, *arguments], capture_output=True, encoding="utf-8", timeout=300)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.fixture
def run(capsys):
    def call(line, *more):
        status = main([*line.split(), *more])
        return status, *capsys.readouterr()

    return call


def root_of(text):
    return json.loads(text)["modules"]["__root__"]


@pytest.fixture
def saved(run):
    """The result that a call saves."""

    def call(line, *more):
        status, _, err = run(f"{line} -o saved.json", *more)
        assert status == 0, err
        return load("saved.json")

    return call
