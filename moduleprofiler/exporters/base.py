"""What every exporter is."""

import abc
import inspect
from typing import ClassVar

from ..document.document import Document


class Exporter(abc.ABC):
    """Turns a `Document` into one format. The parameters of its `__init__` are that format's options."""

    name: ClassVar[str]
    """The name for `export(name)` and `--format`."""
    extensions: ClassVar[tuple[str, ...]] = ()
    """The file extensions for `save()`, such as `(".tex",)`."""

    @abc.abstractmethod
    def render(self, document: Document) -> str | bytes:
        """The file's content. Text is written as UTF-8."""

    def file_content(self, content: str | bytes) -> str | bytes:
        """What is written for the rendered content, where a file needs more than a string does."""
        return content

    @classmethod
    def option_names(cls) -> tuple[str, ...]:
        """The options of this format."""
        return tuple(inspect.signature(cls).parameters)

    @classmethod
    def switch_names(cls) -> tuple[str, ...]:
        """The options that are on or off. Any text would count as on, even "no"."""
        parameters = inspect.signature(cls).parameters.values()
        return tuple(parameter.name for parameter in parameters if parameter.annotation in (bool, bool | None))
