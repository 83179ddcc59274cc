"""The command's arguments. It imports nothing heavy, so that --help is quick."""

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from ..errors import OptionError
from ..version import __version__
from . import values

_SOURCES = """\
sources:
  resnet18, torchvision:NAME   any torchvision model
  timm:NAME                    any timm model
  hf:NAME, FOLDER              a Hugging Face model, from the hub or a local folder
  package.module:factory       a Module, or a function or class that makes one; a function
  file.py:factory              may return (model, inputs)
  report.json                  a saved report

examples:
  moduleprofiler resnet18 -o table.tex -o report.html
  moduleprofiler hf:distilbert/distilgpt2 --tokens 256 --dry-run
  moduleprofiler resnet18 resnet50 --extra "Top-1 (%)=69.8,76.1" --format latex
  moduleprofiler model.py:build --input 1x80x300 --max-macs 4G

exit status: 0 within budget, 1 over it, 2 for a wrong call
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. See moduleprofiler --help.")


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model and input").add_argument
    add("-i", "--input", dest="inputs", action="append", type=values.tensor_spec, metavar="[NAME=]SHAPE[:DTYPE]",
        help="an input, such as 1x3x224x224 or input_ids=1,128:int64; repeat it for several")  # fmt: skip
    add("--tokens", type=values.positive, metavar="N", help="tokens for a text model (default: 128)")
    add("--prompt", metavar="TEXT", help="a text model's input, through its tokenizer")
    add("--batch", type=values.positive, metavar="N", help="the batch size of a default input (default: 1)")
    add("--device", type=str.lower, help="cpu, cuda, cuda:1, mps, meta, ... (default: cpu)")
    add("--dtype", help="of the weights and floating-point inputs: float16, bfloat16, ...")
    add("--pretrained", action="store_true", help="load trained weights (safetensors only) in place of random ones")
    add("--trust-remote-code", action="store_true", help="let a Hugging Face model run code of its own")


def _add_measuring_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("measuring").add_argument
    add("--dry-run", action="store_true", help="counts and memory only; a library model is built without weights")
    add("--no-timing", action="store_true", help="counts only")
    add("--train", action="store_true", help="profile a training step")
    add("--optimizer", type=str.lower, choices=("adamw", "adam", "sgd", "none"), help="for --train (default: adamw)")
    add("--kernels", action="store_true", help="show torch.profiler's operators by input shape, by self time")
    add("--threads", type=values.positive, metavar="N", help="CPU threads")
    add("--iterations", type=values.positive, metavar="N", help="timed runs (default: until stable, or 3 seconds)")
    add("--warmup", type=values.whole, metavar="N", help="runs before timing")
    add("--strict", action="store_true", help="fail if an operator has no formula")


def _add_output_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", dest="files", action="append", metavar="FILE",
        help="write .tex .pdf .html .xlsx .md .csv .json .txt .png or .svg; repeatable")  # fmt: skip
    add("-f", "--format", type=str.lower,
        help="for standard output: text, markdown, latex, latex-macros, html, csv or json")  # fmt: skip
    add("--trace", metavar="FILE", help="write a Chrome or Perfetto trace")
    add("--depth", type=values.whole, metavar="N", help="show modules down to this depth")
    add("--columns", type=values.names, metavar="A,B", help="such as params,macs,macs_percent,time_ms")
    add("--names", action="append", metavar="PATTERN", help="keep modules that match, such as 'layer*.conv1'")
    add("--types", type=values.names, metavar="A,B", help="keep modules of these classes")
    add("--sort-by", metavar="COLUMN", help="numbers largest first")
    add("--ascending", action="store_const", const=True, help="smallest first")
    add("--top", type=values.positive, metavar="N", help="keep the first N rows")
    add("--group-by", type=values.lower_names, metavar="A,B", help="type; or module, operator, input_shapes")
    add("--no-fold", dest="fold", action="store_const", const=False, help="do not fold runs of like blocks")
    add("--table", type=str.lower, metavar="NAME", help="modules, operators, kernels or collectives")
    add("--nest", type=str.lower, choices=("operators", "kernels"), help="list these under each module")
    add("--rename", dest="labels", action="append", type=values.assignment, metavar="NAME=TEXT",
        help="relabel a row or a column")  # fmt: skip
    add("--title", help="the model's name in the document")
    add("--caption", help="the table's caption")
    add("--label", help="the LaTeX label")
    add = parser.add_argument_group("several sources").add_argument
    add("--baseline", metavar="NAME", help="add ratios to this model")
    add("--extra", action="append", type=values.column_of_cells, metavar="HEADING=A,B",
        help="a column of your own, with a value for each source")  # fmt: skip
    add("--diff", action="store_true", help="show what changed from the first source to the second")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="moduleprofiler",
        usage="%(prog)s SOURCE [SOURCE ...] [options]",
        description="What each module of a PyTorch model costs. Several sources give a comparison.",
        epilog=_SOURCES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        # An abbreviation in a user's script would break when a later release adds an option.
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a model or a saved report; see below")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
    _add_model_arguments(parser)
    _add_measuring_arguments(parser)
    _add_output_arguments(parser)
    add = parser.add_argument_group("budgets").add_argument
    add("--max-params", type=values.count, metavar="N", help="such as 25M")
    add("--max-macs", type=values.count, metavar="N", help="such as 4G")
    add("--max-peak-memory", type=values.size, metavar="SIZE", help="weights included; such as 500MB or 2GiB")
    add("--max-latency", type=values.milliseconds, metavar="TIME", help="of the median; such as 20ms or 1.5s")
    return parser


def _continues(flag: str, value: str, word: str) -> bool:
    """Whether the shell cut this word off the value before it, as in `--input 1 3 8 8` or `--columns params, macs`."""
    if word.startswith("-") or os.path.exists(word):
        return False
    if flag in ("-i", "--input"):
        return re.fullmatch(r"[\d,xX×*]+[)\]]?([:=][\w.,=]+)?", word) is not None
    return flag in ("--columns", "--types", "--group-by") and value.endswith(",")


def _rejoined(words: Sequence[str]) -> list[str]:
    joined: list[str] = []
    for word in words:
        if len(joined) > 1 and _continues(joined[-2], joined[-1], word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined


def parse(words: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The values that were given, and each one's flag, by the name of its field."""
    parser = build_parser()
    flags = {action.dest: action.option_strings[-1] for action in parser._actions if action.option_strings}
    return vars(parser.parse_intermixed_args(_rejoined(words))), flags
