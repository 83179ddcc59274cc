"""What is asked of a source: how to build its model, and which inputs to give it. It imports no torch."""

from dataclasses import dataclass
from typing import NamedTuple


class TensorSpec(NamedTuple):
    name: str | None
    shape: tuple[int, ...]
    dtype: str | None


@dataclass(frozen=True)
class Request:
    inputs: tuple[TensorSpec, ...] = ()
    tokens: int | None = None
    prompt: str | None = None
    batch: int | None = None
    # None leaves a model where its source made it.
    device: str | None = None
    dtype: str | None = None
    pretrained: bool = False
    trust_remote_code: bool = False
    dry_run: bool = False
    train: bool = False
    optimizer: str | None = None

    @property
    def shapes_only(self) -> bool:
        """Whether no kernel will run, so that a library's model needs no weights."""
        return self.dry_run or self.device == "meta"
