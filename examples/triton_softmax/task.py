"""Row softmax in fp16."""

import kernel
import torch

SHAPES = [{"rows": rows, "cols": 4096} for rows in (128, 1024, 4096)]


def make_inputs(shape, device):
    return (torch.randn(shape["rows"], shape["cols"], device=device, dtype=torch.float16),)


def reference(x):
    return torch.softmax(x, -1)


def run(x):
    return kernel.softmax(x)
