"""Parameters and buffers: each is counted once, at its first owner."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..capture import torch_private
from ..capture.tensors import bytes_of, tensors_in
from ..capture.tree import ModuleTree, Node
from ..report.table import parents_of, subtree_sums

_COLUMNS = ("params", "trainable_params", "param_bytes", "buffer_bytes")


class Holding(NamedTuple):
    """A parameter or buffer. `identity` is kept alive so that its id stays unique."""

    identity: object
    elements: int
    bytes: int
    dtype: torch.dtype
    is_parameter: bool = True
    is_trainable: bool = False

    @property
    def amounts(self) -> tuple[int, int, int, int]:
        if not self.is_parameter:
            return 0, 0, 0, self.bytes
        return self.elements, self.elements * self.is_trainable, self.bytes, 0


def _packed_objects(state: Any) -> Iterator[Any]:
    for item in state:
        if isinstance(item, torch.ScriptObject):
            yield item
        elif isinstance(item, list | tuple):
            yield from _packed_objects(item)


def _unpacked(packed: Any, is_half: bool) -> Iterator[Holding]:
    """The logical weights inside a quantised layer, which `parameters()` does not list."""
    if not packed._has_method("__getstate__"):
        return
    state = packed.__getstate__()
    # A recurrent layer's state holds two packed linear layers, and copies of their biases.
    if inner := list(_packed_objects(state)):
        for item in inner:
            yield from _unpacked(item, is_half)
        return
    for tensor in tensors_in(state):
        if tensor.is_quantized or tensor.is_floating_point():
            if is_half and tensor.dim() > 1:  # These unpack as float32.
                tensor = tensor.half()
            yield Holding(tensor, tensor.numel(), bytes_of(tensor), tensor.dtype)


def _packed_holdings(node: Node) -> Iterator[Holding]:
    module = node.module
    is_script = isinstance(module, torch.jit.ScriptModule)
    attributes = torch_private.script_attributes(module) if is_script else vars(module).items()
    for _, value in attributes:
        if isinstance(value, torch.ScriptObject):
            is_half = any(getattr(n.module, "dtype", None) == torch.float16 for n in (node, *node.ancestors()))
            for position, holding in enumerate(_unpacked(value, is_half)):
                yield holding._replace(identity=(value, position))


def _frozen_constants(module: nn.Module) -> Iterator[Holding]:
    """`torch.jit.freeze` turns weights into constants of the graph."""
    for constant in torch_private.script_graph(module, "forward").findAllNodes("prim::Constant"):
        for tensor in tensors_in(constant.output().toIValue()):
            if tensor.dim():
                yield Holding(tensor, tensor.numel(), bytes_of(tensor), tensor.dtype)


def is_frozen_script(module: nn.Module | None) -> bool:
    return isinstance(module, torch.jit.ScriptModule) and not hasattr(module, "training")


def holdings_of(node: Node) -> list[Holding]:
    """What a module itself owns."""
    module = node.module
    if module is None:
        return []
    found = [
        Holding(tensor, tensor.numel(), bytes_of(tensor), tensor.dtype, is_parameter, tensor.requires_grad)
        for is_parameter, slots in ((True, torch_private.parameter_slots), (False, torch_private.buffer_slots))
        for _, tensor in slots(module).items()
        if isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor)
    ]
    if is_frozen_script(module):
        found += _frozen_constants(module)
    # A quantised layer keeps its weights in a helper child, but they are the layer's.
    if not node.name.endswith("_packed_params"):
        found += _packed_holdings(node)
    if "_packed_params" in node.children:
        found += _packed_holdings(node.children["_packed_params"])
    return found


def identity_of(holding: Holding) -> object:
    identity = holding.identity
    return (id(identity[0]), identity[1]) if isinstance(identity, tuple) else id(identity)


def parameter_columns(tree: ModuleTree, holdings: list[list[Holding]]) -> dict[str, list[int]]:
    own = [[0] * len(tree) for _ in _COLUMNS]
    first_owners: dict[object, Node] = {}
    later_owners: dict[object, tuple[Holding, list[Node]]] = {}
    for node, held in zip(tree.nodes, holdings, strict=True):
        for holding in held:
            identity = identity_of(holding)
            if identity in first_owners:
                later_owners.setdefault(identity, (holding, []))[1].append(node)
                continue
            first_owners[identity] = node
            for column, amount in zip(own, holding.amounts, strict=True):
                column[node.index] += amount
    parents = parents_of(node.depth for node in tree.nodes)
    totals = [subtree_sums(column, parents) for column in own]
    # A total holds the distinct tensors under a row, wherever they were first counted.
    for identity, (holding, owners) in later_owners.items():
        first = first_owners[identity]
        reached = {place for owner in owners for place in (owner, *owner.ancestors())}
        for node in reached - {first, *first.ancestors()}:
            for column, amount in zip(totals, holding.amounts, strict=True):
                column[node.index] += amount
    return dict(zip((*_COLUMNS, *(f"total_{name}" for name in _COLUMNS)), own + totals, strict=True))
