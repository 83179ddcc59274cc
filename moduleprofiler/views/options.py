"""What a view can choose."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import OptionError, require_whole_number, unknown_choice


def as_names(value: Any, option: str) -> tuple[str, ...] | None:
    if value is None:
        return None
    items = [value] if isinstance(value, str | type) or not isinstance(value, Iterable) else list(value)
    if not all(isinstance(item, str | type) for item in items):
        raise OptionError(f"{option} takes a name or a list of names, not {value!r:.60}.")
    return tuple(dict.fromkeys(item if isinstance(item, str) else item.__name__ for item in items))


def _row_names(rows: Any) -> tuple[str, ...] | None:
    if hasattr(rows, "columns"):
        if "module" not in rows.columns and rows.index.name != "module":
            raise OptionError("rows needs the DataFrame's 'module' column, as in rows=df[df.macs > 1e8].")
        rows = rows["module"] if "module" in rows.columns else rows.index
    return as_names(rows, "rows")


@dataclass(frozen=True)
class ViewOptions:
    """The options of `view`, which every exporter takes as well."""

    depth: int | None = None
    """Show modules down to this depth; the model's children are at 1. By default, what fits a page."""
    columns: tuple[str, ...] | None = None
    """Columns to show, in order. Adding `_percent` to a summable one gives its share."""
    names: tuple[str, ...] | None = None
    """Keep modules whose qualified name matches one of these shell patterns."""
    types: tuple[str, ...] | None = None
    """Keep modules of these classes or class names."""
    rows: tuple[str, ...] | None = None
    """Keep these modules, in this order: rows of `to_dataframe()`, or names."""
    sort_by: str | None = None
    """A column to sort by: numbers largest first, text from A to Z."""
    ascending: bool | None = None
    """Set the direction of `sort_by`."""
    top: int | None = None
    """Keep the first rows after sorting. One more line holds the rest."""
    group_by: tuple[str, ...] | None = None
    """`"type"` for modules; for operators and kernels, any of `"module"`, `"operator"` and `"input_shapes"`."""
    fold: bool | None = None
    """Fold runs of like blocks into one row. It is on unless rows are filtered or cut by `top`."""
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Display names, by module name or column name."""
    table: str = "modules"
    """`"modules"`, `"operators"`, `"kernels"` or `"collectives"`."""
    nest: str | None = None
    """`"operators"` or `"kernels"`, to list them under each module."""
    title: str | None = None
    """The model's name in headings and captions. By default, its class name."""
    caption: str | None = None
    """The caption, as plain text."""
    label: str | None = None
    """The LaTeX label."""

    def updated(self, changes: Mapping[str, Any]) -> "ViewOptions":
        changes = dict(changes)
        for name, value in changes.items():
            if name not in OPTION_NAMES:
                raise unknown_choice("option", name, OPTION_NAMES)
            if name in ("columns", "names", "types", "group_by"):
                changes[name] = as_names(value, name)
            elif name == "rows":
                changes[name] = _row_names(value)
            elif name in ("depth", "top"):
                require_whole_number(name, value, 0 if name == "depth" else 1)
            elif name == "labels":
                if not isinstance(value, Mapping | None):
                    raise OptionError("labels must be a dict of name to display name. For LaTeX's \\label, use label=.")
                changes[name] = {key: str(text) for key, text in (value or {}).items()}
            elif name not in ("ascending", "fold") and not isinstance(value, str | None):
                raise OptionError(f"{name} must be text, not {value!r:.60}.")
        return dataclasses.replace(self, **changes)

    @property
    def filters(self) -> bool:
        return any(value is not None for value in (self.names, self.types, self.rows))

    @property
    def selects_rows(self) -> bool:
        others = (self.depth, self.sort_by, self.top, self.group_by, self.nest)
        return self.filters or bool(self.fold) or any(value is not None for value in others)

    def refuse(self, subject: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) != getattr(ViewOptions(), name):
                raise OptionError(f"The option {name} does not apply to {subject}.")


OPTION_NAMES = tuple(option.name for option in dataclasses.fields(ViewOptions))
