"""The `ops` convention of moduleprofiler 0.0.4, in which additions and multiplications count separately."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ..costs.call import vectors

ModuleFunction = Callable[[Any, tuple[Any, ...], Any], Any]


def _no_ops(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
    return None


def _per_element(ops: int) -> ModuleFunction:
    return lambda module, inputs, output: ops * (output if isinstance(output, Tensor) else output[0]).numel()


def _weighted_sums(module: Any, inputs: tuple[Any, ...], output: Tensor) -> int:
    fan_in = math.prod(module.weight.shape[1:])
    return int(output.numel() * (2 * fan_in - 1 + (module.bias is not None)))


def _transposed_convolution(module: Any, inputs: tuple[Any, ...], output: Tensor) -> int:
    rank = len(module.kernel_size)
    sizes = output.shape[-rank:]
    positions, batch = math.prod(sizes), math.prod(output.shape[: -rank - 1])
    taps = covered = 1
    for axis, (length, size) in enumerate(zip(inputs[0].shape[-rank:], sizes, strict=True)):
        size -= module.output_padding[axis]
        starts = (index * module.stride[axis] - module.padding[axis] for index in range(length))
        taps *= sum(
            0 <= start + tap * module.dilation[axis] < size
            for start in starts
            for tap in range(module.kernel_size[axis])
        )
        covered *= size
    per_pair = positions * (math.prod(module.kernel_size) + 1) + taps - covered
    pairs = module.in_channels * module.out_channels // module.groups
    return int(batch * pairs * per_pair - (module.bias is None) * output.numel())


def _recurrent(gates: int, per_unit: int) -> ModuleFunction:
    def ops(module: Any, inputs: tuple[Any, ...], output: Any) -> int:
        steps = vectors(inputs[0].data if isinstance(inputs[0], PackedSequence) else inputs[0])
        hidden, directions = module.hidden_size, 1 + getattr(module, "bidirectional", False)
        fan_ins = [module.input_size, *[directions * hidden] * (getattr(module, "num_layers", 1) - 1)]
        per_step = sum(hidden * (2 * gates * (fan_in + hidden + bool(module.bias)) + per_unit) for fan_in in fan_ins)
        return int(steps * directions * per_step)

    return ops


def _normalised(module: Any, output: Tensor, groups: int) -> int:
    return int(output.numel() * (5 + (module.weight is not None) + (module.bias is not None)) + 4 * groups)


def _layer_norm(module: Any, inputs: tuple[Any, ...], output: Tensor) -> int:
    return _normalised(module, output, output.numel() // math.prod(module.normalized_shape))


def _batch_norm(module: Any, inputs: tuple[Any, ...], output: Tensor) -> int:
    return _normalised(module, output, module.num_features)


def _average_pool(rank: int) -> ModuleFunction:
    def ops(module: Any, inputs: tuple[Any, ...], output: Tensor) -> int:
        kernel = module.kernel_size
        return int(output.numel() * (kernel**rank if isinstance(kernel, int) else math.prod(kernel)))

    return ops


def _softmax(module: Any, inputs: tuple[Any, ...], output: Tensor) -> int:
    # Without a `dim`, torch picks the first axis or the second, by the number of axes.
    axis = int(output.dim() not in (0, 1, 3)) if module.dim is None else module.dim
    return 4 * output.numel() - output.numel() // max(output.size(axis), 1)


def get_default_ops_map() -> dict[Any, ModuleFunction]:
    """A fresh dict of module class to `function(module, inputs, output)`, which returns the module's `ops`."""
    elementwise = {nn.Identity: 0, nn.ReLU: 1, nn.Sigmoid: 3, nn.ELU: 3, nn.LeakyReLU: 4, nn.PReLU: 4}
    elementwise |= {nn.Softplus: 5, nn.SELU: 7, nn.Tanh: 7}
    elementwise |= dict.fromkeys((nn.MaxPool1d, nn.MaxPool2d, nn.AdaptiveMaxPool1d, nn.AdaptiveAvgPool2d), 1)
    return {
        "default": _no_ops,
        "excluded": _no_ops,
        **dict.fromkeys((nn.Linear, nn.Conv1d, nn.Conv2d), _weighted_sums),
        **dict.fromkeys((nn.ConvTranspose1d, nn.ConvTranspose2d), _transposed_convolution),
        **dict.fromkeys((nn.GRU, nn.GRUCell), _recurrent(gates=3, per_unit=15)),
        **dict.fromkeys((nn.LSTM, nn.LSTMCell), _recurrent(gates=4, per_unit=23)),
        **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d), _batch_norm),
        nn.LayerNorm: _layer_norm,
        nn.AvgPool1d: _average_pool(1),
        nn.AvgPool2d: _average_pool(2),
        nn.Softmax: _softmax,
        **{kind: _per_element(ops) for kind, ops in elementwise.items()},
    }
