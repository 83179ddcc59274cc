"""Notices conditions under which a memory figure is not what a real run would hold."""

from typing import Any

import torch

from ..capture.tree import Node
from ..capture.watching.tracker import ModuleListener
from ..records.measures import Note
from .backward import hooks_origin

_AUTOCAST = Note("memory", "Autocast has no effect without real tensors, so sizes are those of the weights' dtype.")
_OWN_HOOKS = Note("memory", "Tensors saved through the model's own saved-tensor hooks are missing from saved_bytes.")
_KNOWN_HOOKS = ("", "moduleprofiler.analyzers.saved", "torch.utils.checkpoint")


class MemoryCaveats(ModuleListener):
    def __init__(self, *, shapes_only: bool, training: bool) -> None:
        self._shapes_only, self._training = shapes_only, training
        self.notes: dict[Note, None] = {}

    def module_entered(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._shapes_only and (torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")):
            self.notes[_AUTOCAST] = None
        if self._training and hooks_origin() not in _KNOWN_HOOKS:
            self.notes[_OWN_HOOKS] = None
