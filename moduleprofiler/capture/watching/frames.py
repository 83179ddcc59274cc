"""What a graph needs in order to report the module calls that it has absorbed."""

from typing import Any, Protocol

from ..tree import Node


class Frames(Protocol):
    @property
    def current(self) -> Node: ...

    def enter(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None: ...

    def exit(self, output: object) -> None: ...
