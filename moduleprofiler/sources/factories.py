"""The user's own model: `package.module:factory` or `file.py:factory`."""

import functools
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from torch import nn

from ..capture.arguments import as_arguments
from ..errors import InputError, OptionError, unknown_choice
from .request import Request
from .subject import Arguments, Subject


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise OptionError(f"There is no file {str(path)!r}.")
    # As `python file.py` would, so that it can import its neighbours.
    sys.path.insert(0, str(path.resolve().parent))
    name = path.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import(place: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    if place.endswith(".py"):
        return _import_file(Path(place).expanduser())
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if not f"{place}.".startswith(f"{error.name}."):
            raise
        raise OptionError(f"{place!r} is not a Python module, nor one of torchvision:, timm: and hf:.") from None


def from_factory(source: str, request: Request) -> Subject:
    place, _, name = source.rpartition(":")
    module = _import(place)
    try:
        factory = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise unknown_choice(f"name in {place}:", name, (key for key in vars(module) if key[0] != "_")) from None
    made = factory() if callable(factory) and not isinstance(factory, nn.Module) else factory
    if isinstance(made, nn.Module):
        return Subject(made)
    if not (isinstance(made, tuple) and len(made) == 2 and isinstance(made[0], nn.Module)):
        raise InputError(f"{source} gave {type(made).__name__}, not a torch.nn.Module or (module, inputs).")
    arguments = as_arguments(made[1])

    def default_inputs(batch: int) -> Arguments:
        if batch != 1:
            raise OptionError(f"{source} makes its own inputs, so --batch does not apply. Use --input.")
        return arguments

    return Subject(made[0], default_inputs)
