"""Row norms in fp32, by a HIP kernel that is launched on torch's current stream."""

import ctypes
from pathlib import Path

import torch

library = ctypes.CDLL(str(Path(__file__).with_name("librow_norm.so")))
library.row_norm.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_void_p]

SHAPES = [{"rows": rows, "cols": 4096} for rows in (128, 1024, 4096)]


def make_inputs(shape, device):
    return (torch.randn(shape["rows"], shape["cols"], device=device),)


def reference(x):
    return x.norm(dim=1)


def run(x):
    norms = torch.empty(len(x), device=x.device)
    if error := library.row_norm(x.data_ptr(), norms.data_ptr(), *x.shape, torch.cuda.current_stream().cuda_stream):
        raise RuntimeError(f"the launch failed with error {error}")
    return norms
