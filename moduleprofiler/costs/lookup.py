"""Finds the formula for an operator."""

from . import (  # noqa: F401  (importing a family registers it)
    attention,
    convolution,
    fft,
    free,
    linalg,
    matmul,
    normalization,
    optimizers,
    pointwise,
    pooling,
    recurrent,
    reduction,
    resampling,
)
from .registry import FORMULAS, Formula, base_name


def find_formula(name: str, *, is_view: bool, is_pointwise: bool) -> Formula | None:
    """By name, or else by what the operator's schema and tags say of it."""
    found = FORMULAS.get(base_name(name))
    if found is not None:
        return found
    if name.partition("::")[0] in free.NAMESPACES or "prepack" in name.split("_")[1:]:
        return free.no_arithmetic
    # Tags on a user's operator are not trusted: they do not say how much work it does.
    if not name.startswith(("aten::", "prims::")):
        return None
    if is_view:
        return free.no_arithmetic
    if name.startswith("aten::_foreach_"):
        return pointwise.over_lists(base_name(name).removeprefix("aten::_foreach_"))
    return pointwise.per_element(1) if is_pointwise else None
