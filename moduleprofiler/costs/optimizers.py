"""Fused optimizers and the gradient scaler, in FLOPs for each element of each weight."""

from .call import Call, stored
from .cost import FREE, Cost, arithmetic
from .registry import Formula, formula

# Both moments (3 and 4), the denominator (3), and the update (3).
_ADAM = 13
_DECAY = 2


def _per_weight(call: Call, flops: int) -> Cost:
    extras = _DECAY * bool(call.get("weight_decay")) + bool(call.get("amsgrad")) + call.has("grad_scale")
    return arithmetic((flops + extras) * sum(map(stored, call.args[0])))


def _fixed(flops: int) -> Formula:
    return lambda call: _per_weight(call, flops)


formula("_fused_adam _fused_adamw")(_fixed(_ADAM))
# The sum of squares (2), the denominator (2), and the update (3).
formula("_fused_adagrad")(_fixed(7))
# A check and a product.
formula("_amp_foreach_non_finite_check_and_unscale")(_fixed(2))


@formula("_fused_sgd")
def sgd(call: Call) -> Cost:
    return _per_weight(call, 2 + 3 * bool(call.get("momentum")) + 2 * bool(call.get("nesterov")))


@formula("_amp_update_scale")
def update_scale(call: Call) -> Cost:
    return FREE
