"""What each module of a PyTorch model costs, as a DataFrame, LaTeX, HTML, Excel or Markdown."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import (
    ComparisonWarning,
    ExportError,
    InputError,
    MissingValueError,
    OptionError,
    ProfilerActiveError,
    ProfilerError,
    ReportFileError,
    UncountedError,
    UncountedWarning,
)
from .version import __version__

if TYPE_CHECKING:
    from .classic.io_sizes import get_default_io_size_map
    from .classic.ops import get_default_ops_map
    from .costs.cost import Cost
    from .document.document import Document
    from .exporters.base import Exporter
    from .exporters.registry import register_exporter
    from .profiler import ModuleProfiler
    from .report.comparing.comparison import Comparison, compare
    from .report.comparing.difference import Diff, diff
    from .report.comparing.sweep import Sweep
    from .report.report import Report, load
    from .report.view import View
    from .runs.ranks import gather

# Imported on first use, so that loading a report or printing the help does not import torch.
_HOMES = {
    "Comparison": "report.comparing.comparison",
    "Cost": "costs.cost",
    "Diff": "report.comparing.difference",
    "Document": "document.document",
    "Exporter": "exporters.base",
    "ModuleProfiler": "profiler",
    "Report": "report.report",
    "Sweep": "report.comparing.sweep",
    "View": "report.view",
    "compare": "report.comparing.comparison",
    "diff": "report.comparing.difference",
    "gather": "runs.ranks",
    "get_default_io_size_map": "classic.io_sizes",
    "get_default_ops_map": "classic.ops",
    "load": "report.report",
    "register_exporter": "exporters.registry",
}

__all__ = [
    "Comparison",
    "ComparisonWarning",
    "Cost",
    "Diff",
    "Document",
    "ExportError",
    "Exporter",
    "InputError",
    "MissingValueError",
    "ModuleProfiler",
    "OptionError",
    "ProfilerActiveError",
    "ProfilerError",
    "Report",
    "ReportFileError",
    "Sweep",
    "UncountedError",
    "UncountedWarning",
    "View",
    "__version__",
    "compare",
    "diff",
    "gather",
    "get_default_io_size_map",
    "get_default_ops_map",
    "load",
    "register_exporter",
]


def __getattr__(name: str) -> Any:
    if name == "utils":
        return importlib.import_module(f"{__name__}.utils")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
