"""Where torch takes one operation apart before the dispatcher, in a way that would change its count."""

import os
import sys
from types import FrameType

import torch

from ..capture import torch_private
from ..costs.cost import Cost

_OURS = os.path.dirname(os.path.dirname(__file__))
_BETWEEN = (_OURS + os.sep, *(os.path.join(os.path.dirname(torch.__file__), name) for name in ("_", "utils")))


def _call_site() -> tuple[int, int]:
    """The Python instruction that has called into torch."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_BETWEEN):
        frame = frame.f_back
    return (id(frame.f_code), frame.f_lasti) if frame is not None else (0, 0)


class Decompositions:
    """A complex convolution runs as three real ones, and counts as one. The gradient of a large `cdist` runs as
    matrix products, and like its forward pass has no MACs.
    """

    def __init__(self) -> None:
        self.complex_at: tuple[int, int] | None = None
        self._parts = 0
        # The autograd nodes of the second and third real convolutions.
        self._repeats: set[int] = set()

    def complex_was_split(self) -> None:
        if not self._parts:
            self.complex_at = _call_site()

    def forward_product(self, name: str, cost: Cost) -> Cost:
        if name != "aten::convolution" or self.complex_at != _call_site():
            self.complex_at, self._parts = None, 0
            return cost
        is_repeat, self._parts = self._parts > 0, (self._parts + 1) % 3
        self.complex_at = self.complex_at if self._parts else None
        if is_repeat and torch.is_grad_enabled():
            self._repeats.add(torch_private.next_sequence_number() - 1)
        return Cost(0, 0) if is_repeat else cost

    def backward_product(self, cost: Cost) -> Cost:
        node = torch_private.current_autograd_node()
        if node is None:
            return cost
        if self._repeats and "Convolution" in node.name() and torch_private.sequence_number_of(node) in self._repeats:
            return Cost(0, 0)
        return Cost(0, cost.flops) if node.name().startswith("EuclideanDist") else cost
