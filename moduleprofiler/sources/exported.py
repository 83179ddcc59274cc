"""A program that torch.export saved."""

from pathlib import Path

import torch

from ..capture.execution import Arguments
from ..errors import OptionError
from .request import Request
from .subject import Subject, warning


def from_exported(path: str, request: Request) -> Subject:
    if not request.trust_pt2:
        raise OptionError(f"Loading {path} can run code that is stored in it. If you trust the file, add --trust-pt2.")
    if not Path(path).is_file():
        raise OptionError(f"There is no file {path!r}.")
    program = torch.export.load(path)

    def default_inputs(request: Request) -> Arguments:
        if request.batch:
            raise OptionError(f"{path} has inputs of its own, so --batch does not apply. Use --input.")
        args, kwargs = program.example_inputs
        return tuple(args), dict(kwargs)

    frozen = "An exported program keeps the mode that it was exported in, so --train changes no dropout or batch norm."
    notes = [warning("exported-mode", frozen)] if request.train else []
    return Subject(program.module(), default_inputs if program.example_inputs else None, notes=notes)
