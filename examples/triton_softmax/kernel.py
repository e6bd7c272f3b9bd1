"""Softmax over the last axis. One program walks a row twice, a block at a time."""

import torch
import triton
import triton.language as tl

BLOCK_SIZE = 256


@triton.jit
def softmax_kernel(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * cols
    largest = -float("inf")
    total = 0.0
    for start in range(0, cols, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + offsets, mask=offsets < cols, other=-float("inf")).to(tl.float32)
        raised = tl.maximum(largest, tl.max(x))
        total = total * tl.exp(largest - raised) + tl.sum(tl.exp(x - raised))
        largest = raised
    for start in range(0, cols, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + offsets, mask=offsets < cols).to(tl.float32)
        tl.store(y_ptr + row + offsets, tl.exp(x - largest) / total, mask=offsets < cols)


def softmax(x):
    rows, cols = x.shape
    y = torch.empty_like(x)
    softmax_kernel[(rows,)](x, y, cols, BLOCK=BLOCK_SIZE, num_warps=4)
    return y
