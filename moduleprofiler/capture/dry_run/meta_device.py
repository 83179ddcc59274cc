"""Where torch or a model behaves differently on the meta device, before any operator reaches the dispatcher."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import torch_private
from ..tensors import holds_user_data, tensors_in

_LITERALS = frozenset({torch.tensor, torch.as_tensor, Tensor.new_tensor})
_CPU, _META = torch.device("cpu"), torch.device("meta")


class LiteralsKeepTheirValues(TorchFunctionMode):
    """`torch.tensor(data, device="meta")` drops the data before any operator runs. This builds it on the host first."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _LITERALS:
            return func(*args, **(kwargs or {}))
        kwargs = dict(kwargs or {})
        device = kwargs.get("device") or (args[0].device if func is Tensor.new_tensor else _CPU)
        if torch.device(device) != _META or tensors_in(args[-1:]) or kwargs.get("requires_grad"):
            return func(*args, **kwargs)
        return func(*args, **{**kwargs, "device": _CPU}).to(_META)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        zero = query.new_zeros(())
        attn_mask = torch.where(attn_mask, zero, query.new_full((), -torch.inf))
    fusable = (
        query.dim() == key.dim() == value.dim() == 4
        and query.size(0) == key.size(0)
        and key.shape[:3] == value.shape[:3]
        and query.size(-1) == key.size(-1)
        and (query.size(1) == key.size(1) or (enable_gqa and query.size(1) % key.size(1) == 0))
    )
    if fusable:
        return torch_private.fused_attention(query, key, value, attn_mask, dropout_p, is_causal, scale)
    operands = (query, key, value, attn_mask, dropout_p, is_causal)
    return torch_private.unfused_attention(*operands, scale=scale, enable_gqa=enable_gqa)


# Inference mode skips the kernel that is registered below.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {"aten::scaled_dot_product_attention": _attention}


@contextlib.contextmanager
def keeping_classes_real(classes: Iterable[type]) -> Iterator[None]:
    """A table that a model caches on its class during a dry run would stay on meta, and break the next real run."""
    before = {kind: dict(vars(kind)) for kind in classes if holds_user_data(kind)}
    try:
        yield
    finally:
        for kind, attributes in before.items():
            for name, value in list(vars(kind).items()):
                if value is not attributes.get(name) and any(tensor.is_meta for tensor in tensors_in(value)):
                    setattr(kind, name, attributes[name]) if name in attributes else delattr(kind, name)


@contextlib.contextmanager
def attention_as_on_a_real_device() -> Iterator[None]:
    """On meta, torch builds the whole score matrix, which no real device would hold."""
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl("scaled_dot_product_attention", _attention, "AutogradMeta")
        with torch_private.without_checks_that_refuse_meta():
            yield
    finally:
        torch_private.release(library)
