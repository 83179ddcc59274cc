"""Keeps the import paths of earlier releases working."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Where a released module was, and where it is now.
OLD_PATHS = {
    "analyzers.clocks": "analyzers.timing.clocks",
    "ranks": "runs.ranks",
    "recording": "runs.recording",
    "report.columns": "records.columns",
    "report.comparison": "report.comparing.comparison",
    "report.data": "records.data",
    "report.difference": "report.comparing.difference",
    "report.measures": "records.measures",
    "report.options": "views.options",
    "report.polynomial": "report.comparing.polynomial",
    "report.sweep": "report.comparing.sweep",
}
_PREFIX = f"{__package__}."


def old_module(package: str, name: str) -> ModuleType:
    """For a package's `__getattr__`, since a module was an attribute of its package once anything had imported it."""
    if f"{package}.{name}".removeprefix(_PREFIX) not in OLD_PATHS:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")


class OldPathFinder:
    """Importing an old path gives the very module at the new one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_old = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in OLD_PATHS
        return ModuleSpec(name, self) if is_old else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new_path = _PREFIX + OLD_PATHS[module.__name__.removeprefix(_PREFIX)]
        sys.modules[module.__name__] = importlib.import_module(new_path)
