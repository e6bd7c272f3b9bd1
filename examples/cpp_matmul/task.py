"""Single-precision matrix multiplication on one CPU core."""

import ctypes
from pathlib import Path

import torch

library = ctypes.CDLL(str(Path(__file__).with_name("libmatmul.so")))
library.matmul.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 3
library.matmul.restype = None

SHAPES = [{"m": 32, "n": 512, "k": 256}, {"m": 128, "n": 128, "k": 128}, {"m": 256, "n": 256, "k": 256}]


def make_inputs(shape, device):
    return torch.randn(shape["m"], shape["k"], device=device), torch.randn(shape["k"], shape["n"], device=device)


def reference(a, b):
    return a @ b


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n)
    library.matmul(a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k)
    return c
