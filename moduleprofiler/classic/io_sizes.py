"""Input and output sizes, as moduleprofiler 0.0.4 gives them."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ..capture.tensors import shape_of
from .ops import ModuleFunction


def _size(value: Any) -> Any:
    if isinstance(value, Tensor | PackedSequence):
        return shape_of(value.data)
    if isinstance(value, Mapping):
        value = list(value.values())
    return tuple(map(_size, value)) if isinstance(value, tuple | list) else None


def _sizes(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> tuple[Any, Any]:
    return _size(inputs[0]) if inputs else None, _size(output)


def get_default_io_size_map() -> dict[Any, ModuleFunction]:
    """A fresh dict of module class to `function(module, inputs, output)`, which returns the two sizes."""
    return dict.fromkeys(("default", nn.GRUCell, nn.GRU, nn.LSTMCell, nn.LSTM), _sizes)
