"""Tells from a source's text what kind of thing it names. It imports no torch."""

import enum
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import OptionError


class Kind(enum.Enum):
    SAVED = enum.auto()
    TORCHVISION = enum.auto()
    TIMM = enum.auto()
    HUB = enum.auto()
    FACTORY = enum.auto()


_PREFIXES = {"torchvision": Kind.TORCHVISION, "timm": Kind.TIMM, "hf": Kind.HUB}
_PICKLES = (".pt", ".pth", ".pkl", ".bin", ".ckpt")


@dataclass(frozen=True)
class Source:
    kind: Kind
    # Without its prefix, and with `~` expanded.
    name: str
    # As it was typed.
    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def short_name(self) -> str:
        if self.kind is Kind.SAVED:
            return Path(self.name).stem
        return re.split(r"[:/\\]", self.text.rstrip("/\\"))[-1].strip(".") or self.text


def _expanded(path: str) -> str:
    return str(Path(path).expanduser()) if path.startswith("~") else path


def source_named(text: str) -> Source:
    prefix, colon, name = text.partition(":")
    path = Path(_expanded(text))
    suffix = path.suffix.lower()
    if suffix == ".json" and prefix.lower() not in _PREFIXES:
        return Source(Kind.SAVED, str(path), text)
    if colon and prefix.lower() in _PREFIXES:
        return Source(_PREFIXES[prefix.lower()], _expanded(name), text)
    if path.is_dir() and (not text.isidentifier() or (path / "config.json").exists()):
        return Source(Kind.HUB, str(path), text)
    if suffix in _PICKLES:
        raise OptionError(f"{text} is a pickle, which this command never opens. Load it in a factory: file.py:factory.")
    if suffix == ".py":
        raise OptionError(f"Name the function or class that makes the model, as in {text}:build.")
    if colon:
        return Source(Kind.FACTORY, text, text)
    if not text.replace("-", "_").isidentifier():
        raise OptionError(f"There is no source {text!r}. For a hub model write hf:{text}, and for timm timm:{text}.")
    return Source(Kind.TORCHVISION, text, text)
