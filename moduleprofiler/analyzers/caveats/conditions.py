"""Notices autocast, wherever in the call it is switched on."""

from typing import Any

import torch

from ...capture import torch_private
from ...capture.tree import ModuleTree, Node
from ...capture.watching.listener import Listener
from ...capture.watching.operators import Operator
from ...costs.call import Call

_DEVICE_TYPES = ("cpu", "cuda", "xpu", "mps")


class _WhileAutocast:
    """A gate that is asked at every module, and answers without running Python."""

    __bool__ = staticmethod(torch_private.any_autocast_enabled)


class AutocastWatch(Listener):
    def __init__(self, tree: ModuleTree) -> None:
        self._tree = tree
        self.dtype: torch.dtype | None = None

    def gate(self, event: str, operator: Operator | None = None) -> object:
        return _WhileAutocast() if operator is None else operator.name == "aten::_to_copy"

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.dtype is None:
            tensor = next(self._tree.modules[0].parameters(), None)
            kinds = _DEVICE_TYPES if tensor is None or tensor.is_meta else (tensor.device.type,)
            enabled = (kind for kind in kinds if kind in _DEVICE_TYPES and torch.is_autocast_enabled(kind))
            self.dtype = next(map(torch.get_autocast_dtype, enabled), None)

    def operator_ran(self, operator: Operator, call: Call) -> None:
        if self.dtype is None and call.inputs and call.first.dtype is torch.float32:
            kind, dtype = call.out.device.type, call.out.dtype
            if kind in _DEVICE_TYPES and dtype is torch.get_autocast_dtype(kind) and torch_private.is_inside_autocast():
                self.dtype = dtype
