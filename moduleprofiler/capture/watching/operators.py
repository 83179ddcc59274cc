"""What is known of an operator before it runs."""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from ...costs.lookup import find_formula
from ...costs.registry import Formula, base_name
from ...costs.traffic import MOVES_NOTHING
from .. import torch_private

# These only run the functions that they are given, whose operators are counted one by one.
_CONTROL_FLOW = frozenset(
    f"higher_order::{name}"
    for name in (
        *("cond", "switch", "while_loop", "while_loop_stack_output", "scan", "associative_scan", "map_impl", "wrap"),
        *("wrap_with_set_grad_enabled", "wrap_with_autocast", "hints_wrapper", "invoke_subgraph", "strict_mode"),
    )
)


_COMMUNICATING = ("c10d::", "_c10d_functional::", "c10d_functional::", "_c10d_functional_autograd::", "_dtensor::")
# Data comes in from outside torch through the first, and complex numbers are taken apart by the second.
_TELLING_VIEWS = ("aten::lift_fresh", "aten::view_as_real")
# A view in all but its schema, which follows most products.
_RESHAPES_A_RESULT = "aten::_unsafe_view"
_NO_PAYLOAD = ("wait_tensor", "barrier", "_wrap_tensor", "check_for_nan", "mesh_get")


def is_collective(name: str) -> bool:
    return name.startswith(_COMMUNICATING) and not any(part in name for part in _NO_PAYLOAD)


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    overload: Any
    run: Any
    name: str
    positions: dict[str, int]
    formula: Formula | None
    # Arguments whose elements it overwrites.
    written: tuple[str, ...] = ()
    takes_tensors_by_name: bool = True
    # It returns its input's memory under another shape, or changes only that shape.
    is_view: bool = False
    # Views, allocations and queries, which have no line in the table of operators.
    is_bookkeeping: bool = False
    # A view of which no listener needs to hear.
    is_silent: bool = False
    is_collective: bool = False
    is_composite: bool = False
    # The kinds of device on which a composite operator has a kernel of its own.
    own_kernels: frozenset[str] = frozenset()
    is_control_flow: bool = False
    is_random: bool = False
    is_pointwise: bool = False
    # The shape of its result, or the result itself as a Python value, depends on its input's values.
    needs_values: bool = False


def _is_pointwise(name: str) -> bool:
    """torch tags only some forms of an operator, so a tag on any of them speaks for all."""
    namespace, _, base = base_name(name).partition("::")
    packets = (getattr(getattr(torch.ops, namespace), form, None) for form in (base, f"{base}_"))
    overloads = (getattr(packet, overload) for packet in filter(None, packets) for overload in packet.overloads())
    return any(torch.Tag.pointwise in overload.tags for overload in overloads)


@functools.cache
def describe(func: Any) -> Operator:
    name = torch_private.operator_name(func)
    if torch_private.is_higher_order(func):
        formula = find_formula(name, is_view=False, is_pointwise=False)
        return Operator(
            func, func, name, {"query": 0, "key": 1, "value": 2}, formula, is_control_flow=name in _CONTROL_FLOW
        )
    schema = torch_private.schema_of(func)
    arguments = schema.arguments
    tags = set(func.tags)
    written = [a.name for a in arguments if a.alias_info is not None and a.alias_info.is_write]
    is_view = func.is_view or (torch.Tag.inplace_view in tags and "resize" not in name)
    # These write where their schemas do not say so.
    if "batch_norm" in name and "backward" not in name:
        written += [a.name for a in arguments if a.name in ("running_mean", "running_var")]
    elif name.startswith("c10d::") and name.endswith("_"):
        written.append(arguments[0].name)
    is_bookkeeping = is_view or base_name(name) in MOVES_NOTHING or name.startswith(("prim::", "profiler::"))
    is_composite = torch_private.is_composite(func)
    return Operator(
        func,
        torch_private.kernel_of(func),
        name,
        {argument.name: position for position, argument in enumerate(arguments)},
        find_formula(name, is_view=is_view or torch.Tag.view_copy in tags, is_pointwise=_is_pointwise(name)),
        written=() if is_view else tuple(dict.fromkeys(written)),
        takes_tensors_by_name=any(a.kwarg_only and "Tensor" in str(a.type) for a in arguments),
        is_view=is_view,
        is_bookkeeping=is_bookkeeping,
        is_silent=name == _RESHAPES_A_RESULT or (is_view and not is_composite and name not in _TELLING_VIEWS),
        is_collective=is_collective(name),
        is_composite=is_composite,
        own_kernels=torch_private.devices_with_kernel(func) if is_composite else frozenset(),
        is_pointwise=torch.Tag.pointwise in tags,
        is_random=torch.Tag.nondeterministic_seeded in tags,
        needs_values=bool(tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}),
    )
