"""The time of this checkout over that of an earlier commit, both in one process. Give the commit as the argument."""

import functools
import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from scaling import count_and_export, model_of
from side_by_side import Targets, seconds
from subjects import llama_70b
from torchvision import models

import moduleprofiler

CHECKOUT = Path(__file__).resolve().parent.parent


def package_of(commit, folder):
    """Imported under another name, which its relative imports allow."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    spec = importlib.util.spec_from_file_location("earlier", Path(folder, "moduleprofiler", "__init__.py"))
    package = sys.modules["earlier"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def paired_ratio(job, now, earlier, rounds):
    """The median over rounds. Each goes first in every other round, since the second finds warmer caches."""
    job(now)
    job(earlier)
    ratios = []
    for round_ in range(rounds):
        order = (now, earlier) if round_ % 2 else (earlier, now)
        times = {package: seconds(functools.partial(job, package), time.process_time) for package in order}
        ratios.append(times[now] / times[earlier])
    return statistics.median(ratios)


def counting(model, x, **settings):
    model.eval()
    return lambda package: package.ModuleProfiler(timing=False, **settings).profile(model, x).data.root["total_macs"]


def jobs():
    image, tokens = torch.rand(1, 3, 224, 224), torch.arange(128)[None]
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    yield "`timing=False`", "MobileNetV3-Small", counting(models.mobilenet_v3_small(), image), 600
    yield "`timing=False`", "ResNet-50", counting(models.resnet50(), image), 300
    yield "`timing=False`", "GPT-2, 128 tokens", counting(gpt2, tokens), 100
    yield "`timing=False`", "Llama-70B on meta, 2,048 tokens", counting(*llama_70b()), 20
    yield "`dry_run=True`", "ResNet-50", counting(models.resnet50(), image, dry_run=True), 100
    yield "`dry_run=True`", "ViT-B/16", counting(models.vit_b_16(), image, dry_run=True), 100
    for modules, rounds in ((1_500, 6), (15_000, 2)):
        yield "Count and export", f"{modules:,} modules", functools.partial(count_and_export, model_of(modules)), rounds


def main(commit):
    torch.set_num_threads(1)
    targets = Targets("Work", "Model")
    with tempfile.TemporaryDirectory() as folder:
        earlier = package_of(commit, folder)
        for work, model, job, rounds in jobs():
            targets.check(work, model, value=paired_ratio(job, moduleprofiler, earlier, rounds), most=1.0, digits=3)
    return targets.missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 2 else __doc__)
