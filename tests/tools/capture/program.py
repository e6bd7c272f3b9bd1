"""A small project whose one script calls functions in many ways."""

OPS = """
import functools
from dataclasses import dataclass

import torch


def swap_halves(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def rotate(q, cos, sin):
    return q * cos + swap_halves(q) * sin


def gate(a, b, *, scale, mode):
    return scale * (a.tanh() if mode == "tanh" else a.sigmoid()) * b


def write_cache(cache, values, slots):
    cache[slots] = values


def attend(scores, mask):
    return (scores + mask).softmax(-1)


def deviation(variance):
    return variance.sqrt()


def dequantise(packed, scale):
    return (packed & 15) * scale


@dataclass
class Settings:
    power: int
    unread: str


def nested(parts, options, settings):
    return {"sum": (parts[0] + parts[1][0]) ** settings.power + options["bias"]}


def project(x, weight):
    return x @ weight


def mlp(up, down, x):
    return x @ up.T @ down.T


def grouped(q, k):
    return q * k.repeat_interleave(len(q) // len(k), 0)


def ragged(x):
    return x.sin()


def two_ways(x, bias=None):
    return x.cos() if bias is None else x.cos() + bias


def in_child(x):
    return x.exp()


def in_fork(x):
    return x.exp()


def with_settings(layer, x):
    return x * layer.eps


@functools.lru_cache
def cached(x):
    return x.sin()


class Norm(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(size))
        self.inner = torch.nn.Sequential(torch.nn.Linear(size, size), torch.nn.Tanh())
        self.eps = 1e-3

    def forward(self, x):
        return self.inner(x) * self.weight * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


class Maths:
    @staticmethod
    def double(x):
        return 2 * x


def as_layer(function):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return Layer()


@as_layer
def layered(x):
    return x.tanh()


LIBRARY = torch.library.Library("zoo", "DEF")
LIBRARY.define("triple(Tensor x) -> Tensor")
LIBRARY.impl("triple", lambda x: 3 * x, "CPU")


def never_called(x):
    return x


def takes_a_lock(x, lock):
    return x.sin()


def only_indices(indices):
    return indices + 1


def grows_a_list(x, results):
    results.append(x.sin())
"""

MAIN = """
import multiprocessing
import subprocess
import sys
import threading

import torch

from zoo import ops
from zoo.ops import rotate


def own(x):
    return x.cos()


torch.manual_seed(0)
norm = ops.Norm(16)
cache = torch.randn(64, 8)
for step in range(20):
    tokens = (5, 12)[step % 2]
    x = torch.randn(tokens, 16)
    with torch.inference_mode():
        rotate(torch.randn(tokens, 4, 16).transpose(0, 1), x.cos(), x.sin())
    both = torch.randn(tokens, 32)
    ops.gate(both[:, :16], both[:, 16:], scale=0.5, mode="tanh")
    ops.write_cache(cache, torch.randn(4, 8), torch.randperm(64)[:4])
    ops.attend(torch.randn(8, 8), torch.full((8, 8), -1e9).triu(1))
    ops.deviation(x.abs() + 3)
    ops.dequantise(torch.randint(256, (32, 16), dtype=torch.uint8), torch.rand(32, 1))
    ops.nested([x, (x * 2,)], {"bias": 0.25}, ops.Settings(2, "private"))
    with torch.autocast("cpu", torch.bfloat16):
        ops.project(x, torch.randn(16, 24))
    ops.mlp(torch.randn(64, 24), torch.randn(24, 64), torch.randn((1, 32)[step % 2], 24))
    ops.grouped(torch.randn(8, 24), torch.randn((1, 4)[step % 2], 24))
    ops.two_ways(x, *[x[0] * 2] * (step % 2))
    ops.with_settings(norm, x)
    ops.cached(x)
    norm(x)
    ops.Cube.apply(x.clone().requires_grad_()).sum().backward()
    ops.Maths.double(x)
    ops.layered(x)
    torch.ops.zoo.triple(x)
    own(x)
    ops.takes_a_lock(x, threading.Lock())
    ops.only_indices(torch.arange(4))
    ops.grows_a_list(x, [])

for rows in range(1, 1500):
    ops.ragged(torch.ones(rows, 8).normal_())

ops.cached.cache_clear()
type(ops.layered)()
child = "import torch; from zoo.ops import in_child; in_child(torch.randn(3, 7))"
subprocess.run([sys.executable, "-c", child], check=True)
forked = multiprocessing.get_context("fork").Process(target=ops.in_fork, args=(torch.randn(3, 7),))
forked.start()
forked.join()
print(torch.rand(1).item())
"""

PROJECT = {"zoo/__init__.py": "", "zoo/ops.py": OPS, "main.py": MAIN, "tests/test_ops.py": "import zoo.ops\n"}
