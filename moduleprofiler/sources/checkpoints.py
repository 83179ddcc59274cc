"""Weights from a file, read without running any of its code."""

import argparse
import copy
import pickle
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.serialization import get_safe_globals, safe_globals

from ..errors import OptionError
from ..records.notes import Note
from .subject import require, warning

_State = Mapping[str, Any]


def _read(path: Path) -> object:
    if not path.is_file():
        raise OptionError(f"There is no checkpoint file {str(path)!r}.")
    is_safetensors = path.suffix.lower() == ".safetensors"
    load_file = require("safetensors.torch", "safetensors").load_file if is_safetensors else None
    try:
        if load_file:
            return load_file(path)
        # Many training scripts save their options beside the weights. That class holds only attributes.
        allowed: list[Any] = [] if argparse.Namespace in get_safe_globals() else [argparse.Namespace]
        with safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True)
    # Each reader has its own errors for a damaged file.
    except Exception as error:
        held = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if held:
            raise OptionError(
                f"{path} holds more than weights ({held[1]}), and opening it could run its code. "
                "Save model.state_dict(), or, if you trust the file, load it in a factory."
            ) from None
        if "TorchScript" in str(error):
            raise OptionError(
                f"{path} is a TorchScript program, which holds code. If you trust it, call torch.jit.load in a factory."
            ) from None
        raise OptionError(f"{path} is damaged, or is neither safetensors nor a file of torch.save.") from error


def _states(content: object, depth: int = 2) -> Iterator[_State]:
    """Trainers keep the weights under a key, beside the optimizer's state."""
    if isinstance(content, Mapping):
        if any(isinstance(value, Tensor) for value in content.values()):
            yield content
        for value in content.values() if depth else ():
            yield from _states(value, depth - 1)


def _unwrapped(state: _State, wanted: Collection[str]) -> _State:
    """Without the prefix that a wrapper added to every name, such as `module.` or Lightning's `model.`."""
    state = {str(name).replace("_orig_mod.", ""): value for name, value in state.items()}
    prefixes = dict.fromkeys(name[: dot.end()] for name in state for dot in list(re.finditer(r"\.", name))[:3])

    def matches(prefix: str) -> int:
        return sum(prefix + name in state for name in wanted)

    prefix = max(["", *prefixes], key=matches)
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def load_checkpoint(model: nn.Module, file: str) -> list[Note]:
    path, own = Path(file).expanduser(), model.state_dict(keep_vars=True)
    states = [_unwrapped(state, own) for state in _states(_read(path))]
    if not states:
        raise OptionError(f"{path} holds no named weights. Save model.state_dict().")
    state = max(states, key=lambda found: len(own.keys() & found.keys()))
    if any(isinstance(value, Tensor) and value.is_meta for value in own.values()):
        raise OptionError("This model is on the meta device, so it cannot take weights. Build it on the CPU.")
    # safetensors keeps tied weights under one of their names.
    found = {id(own[name]): value for name, value in state.items() if name in own}
    # Starting from the model's own keeps the versions that some modules check as they load.
    whole = copy.copy(own)
    whole.clear()
    whole.update({name: found[id(value)] for name, value in own.items() if id(value) in found} | dict(state))
    try:
        missing, unused = model.load_state_dict(whole, strict=False)
    except RuntimeError as error:
        first = str(error).partition("\n")[2].strip().partition("\n")[0]
        raise OptionError(f"{path} does not fit this model: {first} See --arg.") from None
    # Older files lack this counter, which no computation reads.
    if missing := [name for name in missing if not name.endswith("num_batches_tracked")]:
        others = f" It has {_some(unused)} instead." if unused else ""
        raise OptionError(f"{path} does not fit this model: it lacks {_some(missing)}.{others}")
    if unused:
        return [warning("unused-weights", f"The checkpoint has weights that this model lacks: {_some(unused)}.")]
    return []
