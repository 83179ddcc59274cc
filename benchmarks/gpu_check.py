"""Checks on a real GPU what the manual says of CUDA, and writes the figures to a folder.

    python benchmarks/gpu_check.py results/ [--device cuda] [--only times,memory]

Each file in gpu_checks/ has `checks(device)`, or a list `CHECKS` of such functions. They yield a name, what the
profiler gave, an independent value, and the relative difference to allow. With `--device cpu` they run small, which
tries their logic and proves no figure.
"""

import argparse
import importlib
import json
import sys
import time
import traceback
import warnings
from pathlib import Path

import torch

FOLDER = Path(__file__).resolve().parent


def agrees(got, expected, tolerance):
    is_numeric = all(isinstance(value, int | float) for value in (got, expected))
    return bool(abs(got - expected) <= (tolerance or 0) * abs(expected) if is_numeric else got == expected)


def results_of(group, device):
    module = importlib.import_module(f"gpu_checks.{group}")
    for checks in getattr(module, "CHECKS", None) or [module.checks]:
        torch.manual_seed(0)
        try:
            for name, got, expected, tolerance in checks(device):
                holds = agrees(got, expected, tolerance)
                yield {"check": name, "got": got, "expected": expected, "tolerance": tolerance, "holds": holds}
        except Exception as error:
            traceback.print_exc()
            problem = f"{type(error).__name__}: {str(error)[:200]}"
            yield {"check": checks.__name__, "got": problem, "expected": "no error", "tolerance": 0, "holds": False}


def shown(value):
    return f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split()).replace("|", "/")


def main(arguments=None):
    groups = sorted(path.stem for path in (FOLDER / "gpu_checks").glob("[a-z]*.py"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--only", type=lambda text: text.split(","), default=groups, help=",".join(groups))
    options = parser.parse_args(arguments)
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device. --device cpu runs the checks' logic without one")
    sys.path += [str(FOLDER), str(FOLDER.parent)]
    warnings.simplefilter("ignore")
    options.folder.mkdir(parents=True, exist_ok=True)
    hardware = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "CPU"
    found = {"hardware": hardware, "torch": torch.__version__, "seconds": {}, "results": []}
    lines = [
        f"{hardware}, torch {torch.__version__}",
        "",
        "| Group | Check | Got | Expected | Holds |",
        "|---" * 5 + "|",
    ]
    print(*lines, sep="\n", flush=True)
    for group in options.only:
        start = time.monotonic()
        for result in results_of(group, options.device):
            found["results"].append({"group": group, **result})
            cells = (group, result["check"], result["got"], result["expected"], "yes" if result["holds"] else "NO")
            lines.append(f"| {' | '.join(map(shown, cells))} |")
            print(lines[-1], flush=True)
        found["seconds"][group] = round(time.monotonic() - start, 1)
        # After each group, so that a run that is cut short keeps its figures.
        (options.folder / "gpu_check.json").write_text(json.dumps(found, indent=1, default=str), encoding="utf-8")
        (options.folder / "gpu_check.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return int(not all(result["holds"] for result in found["results"]))


if __name__ == "__main__":
    sys.exit(main())
