"""Imports go one way, and released import paths keep working."""

import ast
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import moduleprofiler

PACKAGE = Path(moduleprofiler.__file__).parent
# A part may import those on later lines, and none on its own line or above.
LAYERS = [
    {"__main__"},
    {"cli", "integrations"},
    {"profiler"},
    {"classic", "sources"},
    {"runs"},
    {"analyzers"},
    {"capture"},
    {"costs"},
    {"report"},
    {"views"},
    {"estimates", "findings"},
    {"records"},
    {"exporters"},
    {"document"},
    {"errors", "garbage", "old_paths", "utils", "version"},
]
RANKS = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
FILES = [path for path in sorted(PACKAGE.rglob("*.py")) if path != PACKAGE / "__init__.py"]
RELEASED = {
    "profiler": "ModuleProfiler",
    "recording": "Recording",
    "ranks": "gather",
    "report.report": "Report load",
    "report.view": "View",
    "report.exportable": "Exportable",
    "report.options": "ViewOptions",
    "report.measures": "Latency Memory Rates Uncounted",
    "report.comparison": "compare Comparison",
    "report.difference": "diff",
    "report.sweep": "Sweep",
    "report.polynomial": "Formula",
    "costs.cost": "Cost",
    "exporters.base": "Exporter",
    "exporters.registry": "register_exporter",
    "document.document": "Document",
    "document.table": "Table",
    "exporters.latex": "LatexExporter",
    "analyzers.clocks": "Clock",
    "classic.interface": "ClassicInterface",
    "errors": "ProfilerError OptionError UncountedWarning",
}


def imports_of(path):
    """Every import, also inside functions, as a tuple of names."""
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else ()
            base = (*start, *filter(None, (node.module or "").split(".")))
            yield from ((*base, alias.name) for alias in node.names)


def test_imports_go_one_way():
    wrong = []
    for path in FILES:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for names in imports_of(path):
            goes_up = names[0] == "moduleprofiler" and names[1] != part and RANKS.get(names[1], -1) <= RANKS[part]
            if goes_up or (names[0] == "torch" and RANKS[part] >= RANKS["report"]):
                wrong.append(f"{path.relative_to(PACKAGE)} imports {'.'.join(names)}")
    assert wrong == []


@pytest.mark.parametrize("path", RELEASED)
def test_released_paths_give_the_top_level_objects(path):
    module = importlib.import_module(f"moduleprofiler.{path}")
    for name in RELEASED[path].split():
        assert getattr(module, name) is getattr(moduleprofiler, name)


def test_released_paths_are_attributes_too():
    program = (
        "import moduleprofiler as mp; mp.ModuleProfiler; mp.report.sweep.Sweep, mp.analyzers.clocks.Clock, mp.ranks"
    )
    subprocess.run([sys.executable, "-c", f"{program}; assert not hasattr(mp.report, 'clocks')"], check=True)


def test_every_exported_name_is_what_it_says():
    exported = {name: getattr(moduleprofiler, name) for name in moduleprofiler.__all__ if name != "__version__"}
    assert [name for name, value in exported.items() if inspect.ismodule(value) or value.__name__ != name] == []
