"""The user's own formulas, for a module class or an operator."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..capture import torch_private
from ..capture.arguments import forward_signature
from ..costs.call import Call
from ..costs.cost import Cost, contraction
from ..errors import OptionError

Rule = Callable[..., Any]

_FORMS = "A module rule is function(module, inputs, output), and an operator rule is function(inputs, output)."


def _operator_key(key: object) -> str:
    if isinstance(key, str):
        namespace, _, rest = key.removeprefix("torch.ops.").replace("::", ".").partition(".")
        if rest:
            return f"{namespace}::{rest.partition('.')[0]}"
    elif torch_private.is_operator(key):
        return torch_private.operator_name(key)
    raise OptionError(
        f"A key of rules must be a Module class or an operator, such as torch.ops.mylib.scan or 'mylib::scan', "
        f"not {key!r}."
    )


def _check_arguments(key: object, rule: Any, count: int) -> None:
    try:
        inspect.signature(rule).bind(*[None] * count)
    except TypeError:
        raise OptionError(f"The rule for {key} must be a function of {count} arguments. {_FORMS}") from None


def _check_reachable(name: str) -> None:
    """A rule that would never be called is worse than none."""
    namespace, _, base = name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), base, None)
    if packet is None and namespace == "aten":
        raise OptionError(f"There is no operator {name}. report.operators() lists those that a model runs.")
    if packet is not None and namespace != "higher_order":
        usual = getattr(packet, "default" if "default" in packet.overloads() else packet.overloads()[0])
        if torch_private.is_composite(usual):
            raise OptionError(
                f"torch takes {name} apart before it can be counted. Give a rule for the module that calls it, "
                "or for an operator in report.operators()."
            )


def _whole(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not value < 0 and value % 1 == 0


def _as_cost(result: Any, subject: str) -> Cost:
    if isinstance(result, Mapping) and result and set(result) <= {"macs", "flops"}:
        macs = result.get("macs", 0)
        result = Cost(macs, result.get("flops", 2 * macs))
    if _whole(result):
        return contraction(int(result))
    if isinstance(result, Cost) and all(map(_whole, result)):
        return Cost(int(result.macs), int(result.flops))
    raise OptionError(
        f"The rule for {subject} returned {result!r}. Return a whole number of MACs, or Cost(macs=..., flops=...)."
    )


class Rules:
    def __init__(self, rules: Mapping[Any, Rule] | None) -> None:
        if rules is not None and not isinstance(rules, Mapping):
            raise OptionError(f"rules must be a dict of module class or operator to function. {_FORMS}")
        self.for_modules: dict[type, Rule] = {}
        self.for_operators: dict[str, Rule] = {}
        for key, rule in (rules or {}).items():
            if isinstance(key, type) and issubclass(key, nn.Module):
                _check_arguments(key.__name__, rule, 3)
                self.for_modules[key] = rule
            else:
                name = _operator_key(key)
                _check_arguments(name, rule, 2)
                _check_reachable(name)
                self.for_operators[name] = rule

    def module_rule(self, module: nn.Module | None) -> Rule | None:
        return next((self.for_modules[kind] for kind in type(module).__mro__ if kind in self.for_modules), None)

    def price_module(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: object) -> Cost:
        rule = self.module_rule(module)
        assert rule is not None
        return _as_cost(rule(module, positional(module, args, kwargs), output), type(module).__name__)

    def price_operator(self, call: Call) -> Cost:
        return _as_cost(self.for_operators[call.name]((*call.args, *call.kwargs.values()), call.result), call.name)


def positional(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments as a tuple, with keyword ones in the order of `forward`'s parameters."""
    signature = forward_signature(module) if kwargs else None
    order = {name: position for position, name in enumerate(signature.parameters if signature else ())}
    return (*args, *(kwargs[name] for name in sorted(kwargs, key=lambda name: order.get(name, len(order)))))
