"""Where a model's files are: a folder, or a repository on the hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import OptionError
from ..subject import require


@dataclass(frozen=True)
class Place:
    root: str
    subfolder: str = ""

    @classmethod
    def named(cls, name: str) -> "Place":
        """On the hub, what follows `owner/repository` is a folder in it, such as a pipeline's `unet`."""
        if Path(name).is_dir():
            return cls(name)
        if name.startswith((".", "~")) or Path(name).anchor:
            raise OptionError(f"There is no folder {name!r}.")
        parts = name.split("/")
        return cls("/".join(parts[:2]), "/".join(parts[2:]))

    def __str__(self) -> str:
        return f"{self.root}/{self.subfolder}".rstrip("/")

    def part(self, name: str) -> "Place":
        return Place(self.root, f"{self.subfolder}/{name}".lstrip("/"))

    def load(self, loader: Any, **options: Any) -> Any:
        """Call a `from_pretrained` or the like on this place."""
        return loader(self.root, **({"subfolder": self.subfolder} if self.subfolder else {}), **options)

    def read(self, file: str) -> dict[str, Any] | None:
        """A JSON file's content, or None if there is no such file."""
        path = Path(self.root, self.subfolder, file) if Path(self.root).is_dir() else self._fetch(file)
        if path is None or not path.is_file():
            return None
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
        except ValueError:
            content = None
        if not isinstance(content, dict):
            raise OptionError(f"The {file} of {self} is damaged: it is not a JSON object.")
        return content

    def _fetch(self, file: str) -> Path | None:
        hub = require("huggingface_hub", "transformers")
        try:
            return Path(hub.hf_hub_download(self.root, file, subfolder=self.subfolder or None))
        except hub.errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            reason = " ".join(str(error).split("\n")[:3])
            raise OptionError(f"Could not read the config of {str(self)!r}: {reason}") from None
