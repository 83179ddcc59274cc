"""The parts of a training step. Inference has only the first."""

from typing import Final, Literal

Phase = Literal["forward", "backward", "recompute", "optimizer"]

FORWARD: Final = "forward"
BACKWARD: Final = "backward"
# The forward work that a checkpoint repeats during the backward pass.
RECOMPUTE: Final = "recompute"
OPTIMIZER: Final = "optimizer"
