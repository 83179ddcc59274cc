"""Formulas by operator name. One name covers all overloads, and the in-place and `out=` forms."""

from collections.abc import Callable

from .call import Call
from .cost import Cost

# None means that this call cannot be priced, and lists it as uncounted.
Formula = Callable[[Call], Cost | None]

FORMULAS: dict[str, Formula] = {}


def formula(names: str, namespace: str = "aten") -> Callable[[Formula], Formula]:
    """Register a formula for each of the space-separated operator names."""

    def register(function: Formula) -> Formula:
        for name in names.split():
            qualified = f"{namespace}::{name}"
            if qualified in FORMULAS:
                raise ValueError(f"{qualified} has two formulas")
            FORMULAS[qualified] = function
        return function

    return register


def base_name(name: str) -> str:
    """`aten::add` for `aten::add_`."""
    return name[:-1] if name.endswith("_") and not name.endswith("__") else name
