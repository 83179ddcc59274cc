"""No estimate beats the roofline of the work that must be done, and simple work is not far above it."""

import pytest
import torch
import torch.nn.functional as F

from moduleprofiler.estimates.devices.catalogue import find_device
from moduleprofiler.estimates.run_time import time_of

from .ideal import Function, dry, empty, ideal
from .test_time_model import ms, near

H100 = find_device("h100-sxm")
H100_BYTES_PER_MS, H100_FLOPS_PER_MS = 3350e6, 66.9e9
EXECUTIONS = pytest.mark.parametrize("execution", ["eager", "compiled"])
SIZE = 2**26
# One read or write of SIZE 16-bit numbers on the ideal device.
PASS_MS = 2 * SIZE / 1e9


def single(*shape):
    return empty(*shape, dtype=torch.float32)


def test_a_concatenation_that_feeds_no_attention_is_copied():
    large, small = empty(64, 256, 128, 128), empty(64, 3, 128, 128)
    time = ms(lambda a, b: torch.cat([a, b + 1], 1), large, small, execution="compiled")
    assert time == near(2 * 2 * 64 * 259 * 128**2 / 1e9)


def test_a_prompt_that_is_joined_before_self_attention_is_copied():
    def attend(prompt, new, weight):
        query, key, value = (torch.cat([prompt, new + 1], 2) @ weight).chunk(3, -1)
        return F.scaled_dot_product_attention(query, key, value)

    report = dry(Function(attend), empty(1, 1, 4095, 8192), empty(1, 1, 1, 8192), empty(8192, 192))
    times = zip(report.data.operators, time_of(report.data, ideal(), "compiled").by_operator, strict=True)
    assert sum(sum(time) for r, time in times if r["operator"] == "aten::cat") == near(2 * 2 * 4096 * 8192 / 1e9)


def test_a_cache_that_feeds_the_products_of_attention_is_not_copied():
    def step(query, new_key, new_value, keys, values):
        keys, values = torch.cat((keys, new_key * 2), 2), torch.cat((values, new_value * 2), 2)
        return (query @ keys.mT / 8).softmax(-1, dtype=torch.float32).to(query.dtype) @ values

    new = [empty(8, 8, 1, width) for width in (256, 256, 128)]
    time = ms(step, *new, empty(8, 8, 8191, 256), empty(8, 8, 8191, 128), execution="compiled")
    assert time == near(2 * 64 * 8192 * (256 + 128) / 1e9, 0.03)


@pytest.mark.parametrize("p", [1, 2])
def test_distances_take_their_flops_and_compiling_does_not_slow_them(p):
    points = single(8192, 512)
    eager, compiled = (
        ms(lambda x: torch.cdist(x, x, p), points, execution=how, device=H100) for how in ("eager", "compiled")
    )
    floor = 3 * 8192**2 * 512 / H100_FLOPS_PER_MS
    assert floor <= compiled <= eager < 3 * floor


@pytest.mark.parametrize(("dtype", "tflops"), [(torch.float32, 82.6), (torch.float64, 1.29)])
def test_a_stream_is_no_quicker_than_its_flops_at_the_peak_of_its_dtype(dtype, tflops):
    time = ms(lambda x: torch.cdist(x, x, 1), empty(4096, 512, dtype=dtype), device=find_device("rtx-4090"))
    assert time >= 3 * 4096**2 * 512 / tflops / 1e9


@EXECUTIONS
def test_a_complex_product_is_four_real_ones(execution):
    square = empty(4096, 4096, dtype=torch.complex64)
    assert ms(torch.mm, square, square, execution=execution) == near(4 * 2 * 4096**3 / 10e9)


@pytest.mark.parametrize(
    ("function", "passes"),
    [
        (lambda a: (a * 2).sum(), 1),
        (lambda a: (y := a * 2, y.sum()), 2),
        (lambda a: (y := (a * 2).relu().view(2, -1), y.sum()), 2),
        (lambda a: (y := a * 2, y.relu()), 3),
        (lambda a: a.add_(1).sum(), 2),
        (lambda a: a.add_(1).mul_(2).sum(), 2),
        (lambda a: (a * 2).add_(1).sum(), 1),
    ],
)
def test_a_compiler_stores_what_outlives_the_call(function, passes):
    assert ms(function, empty(SIZE), execution="compiled") == near(passes * PASS_MS)


@EXECUTIONS
@pytest.mark.parametrize("queries", [1, 2, 16, 17, 64])
def test_a_few_queries_take_about_as_long_as_reading_the_keys(queries, execution):
    keys = empty(1, 8, 131072, 128)
    time = ms(
        F.scaled_dot_product_attention,
        empty(1, 8, queries, 128),
        keys,
        empty(*keys.shape),
        execution=execution,
        device=H100,
    )
    floor = 2 * 2 * keys.numel() / H100_BYTES_PER_MS
    assert floor < time < 2.5 * floor


@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (torch.dot, (SIZE,), (SIZE,)),
        (torch.mm, (2, SIZE // 2), (SIZE // 2, 2)),
        (torch.bmm, (2**16, 1, 1024), (2**16, 1024, 1)),
    ],
)
def test_long_sums_with_few_results_stream_their_operands(function, left, right):
    floor = 2 * 4 * SIZE / H100_BYTES_PER_MS
    assert floor < ms(function, single(*left), single(*right), device=H100) < 2 * floor
