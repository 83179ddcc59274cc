"""Single operators over a spread of sizes, for calibration to time. They are layers' shapes, and no model's."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Shape = tuple[int, ...]

# Channels and side of the feature maps of an image network, from its stem to its head.
_MAPS = ((32, 112), (64, 56), (144, 56), (128, 28), (256, 14), (672, 14), (512, 7), (1280, 7))


class Probe(NamedTuple):
    """`function(input, *weights)`"""

    function: Callable[..., Any]
    input: Shape
    weights: tuple[Shape, ...] = ()
    is_channels_last: bool = False


def _convolution(
    batch: int, side: int, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> Probe:
    function = functools.partial(F.conv2d, stride=stride, padding=size // 2, groups=groups)
    return Probe(function, (batch, inputs, side, side), ((outputs, inputs // groups, size, size),))


def _convolutions(batch: int) -> Iterator[Probe]:
    yield _convolution(batch, 224, 3, 64, 7, 2)
    yield _convolution(batch, 224, 3, 32, 3, 2)
    yield _convolution(batch, 224, 3, 96, 4, 4)
    for number, (channels, side) in enumerate(_MAPS):
        narrow = max(16, channels // 32 * 8)
        yield _convolution(batch, side, channels, narrow, 1)
        yield _convolution(batch, side, narrow, channels, 1)
        yield _convolution(batch, side, channels, channels, 1, 1 + number % 2)
        yield _convolution(batch, side, channels, channels if channels.bit_count() == 1 else narrow, 3)
        yield _convolution(batch, side, channels, channels, 3, 1, channels // (8, 16)[number % 2])
        depthwise = [
            _convolution(batch, side, channels, channels, size, 1, channels) for size in (3, (5, 7)[number % 2])
        ]
        yield from depthwise
        yield depthwise[number // 2 % 2]._replace(is_channels_last=True)
        if number % 2:
            yield _convolution(batch, side, channels, channels, 3, 2, channels)
            yield _convolution(batch, side, narrow, narrow, 3)._replace(is_channels_last=True)
            yield _convolution(batch, 1, channels, narrow, 1)


def _batch_norm(x: Tensor, scale: Tensor) -> Tensor:
    scale = scale.float()  # as under autocast. With 16-bit statistics, a GPU takes a slower kernel.
    return F.batch_norm(x, scale, scale, scale, scale, eps=10.0)  # The large eps keeps a negative variance harmless.


def _map_streams(batch: int) -> Iterator[Probe]:
    for channels, side in _MAPS[::2]:
        shape = (batch, channels, side, side)
        pools = (
            functools.partial(F.max_pool2d, kernel_size=3, stride=2),
            functools.partial(F.avg_pool2d, kernel_size=2),
        )
        for is_channels_last in (False, True):
            yield Probe(_batch_norm, shape, ((channels,),), is_channels_last)
            yield from (Probe(pool, shape, (), is_channels_last) for pool in pools)
        yield Probe(torch.mul, shape, ((channels, 1, 1),))
        yield Probe(lambda x: F.group_norm(x, 8), shape)
        functions: tuple[Callable[[Tensor], Tensor], ...] = (
            torch.relu_,
            F.silu,
            lambda x: x + x,
            lambda x: x.mean((2, 3)),
            lambda x: torch.cat((x, x), 1),
            lambda x: x.permute(0, 2, 3, 1).contiguous(),
            lambda x: F.pad(x, (1, 1, 1, 1)),
            lambda x: F.interpolate(x, scale_factor=2.0),
        )
        yield from (Probe(function, shape) for function in functions)


def _tokens(batch: int) -> Iterator[Probe]:
    for tokens, width in ((3136, 96), (784, 192), (200, 768), (48, 1024)):
        shape = (batch, tokens, width)
        yield Probe(F.linear, shape, ((4 * width, width), (4 * width,)))
        yield Probe(F.linear, (batch, tokens, 4 * width), ((width, 4 * width), (width,)))
        yield Probe(lambda x, scale: F.layer_norm(x, scale.shape, scale, scale), shape, ((width,),))
        functions: tuple[Callable[[Tensor], Tensor], ...] = (
            F.gelu,
            lambda x: x.softmax(-1),
            lambda x: x.sum(-1),
            lambda x: x.roll(3, 1),
            lambda x: x.to(torch.bfloat16 if x.dtype == torch.float32 else torch.float32),
            lambda x: x.unflatten(2, (-1, 32)).transpose(1, 2).contiguous(),
        )
        yield from (Probe(function, shape) for function in functions)
    for heads, tokens, width in ((12, 200, 64), (96, 48, 32), (4, 1024, 128)):
        yield Probe(lambda x: F.scaled_dot_product_attention(x, x, x), (batch, heads, tokens, width))
        yield Probe(lambda x: x @ x.transpose(1, 2), (batch * heads, tokens, width))


def _streamed_weights() -> Iterator[Probe]:
    for rows, inputs, outputs in ((1, 1024, 1000), (1, 4096, 4096), (8, 4096, 2048), (1, 8192, 4096), (1, 64, 64)):
        yield Probe(F.linear, (rows, inputs), ((outputs, inputs),))


def probes(batches: tuple[int, int]) -> list[Probe]:
    """All at the first batch size, and every third at the second."""
    usual, other = ([*_convolutions(batch), *_map_streams(batch), *_tokens(batch)] for batch in batches)
    return [*usual, *other[::3], *_streamed_weights()]
