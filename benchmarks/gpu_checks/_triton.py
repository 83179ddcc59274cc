"""A kernel that torch's dispatcher does not see."""

import torch
import triton
import triton.language as tl


@triton.jit
def _double(source, target, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + offsets, 2 * tl.load(source + offsets))


def doubled(x):
    result = torch.empty_like(x)
    _double[(x.numel() // 1024,)](x, result, BLOCK=1024)
    return result
