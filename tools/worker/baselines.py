"""Turns a task into one of its baselines, so that the clocks time that as they time any kernel.

A recipe takes the task's globals, and replaces its `run` and perhaps its `make_inputs`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .inputs import draw, tensors
from .protocol import Case
from .task import Task

Names = dict[str, Any]

# By the position of the left factor. A convolution's count would be no bound, since Winograd and FFTs need fewer.
PRODUCTS = {"matmul": 0, "__matmul__": 0, "mm": 0, "bmm": 0, "linear": 0, "addmm": 1, "baddbmm": 1}
MATMUL_SIDE = {"cuda": 4096, "cpu": 256}


def eager(task: Names) -> None:
    task["run"] = task["reference"]


def compiled(task: Names) -> None:
    torch._dynamo.config.cache_size_limit = len(task["SHAPES"]) + 8  # past it, torch would quietly run eagerly
    task["run"] = torch.compile(task["reference"], dynamic=False)


def copy(task: Names, sizes: list[int]) -> None:
    """Moves each shape's bytes once: it reads half of them and writes half."""
    task["SHAPES"] = [{"elements": max(size // 8, 1)} for size in sizes]
    task["make_inputs"] = lambda shape, device: (torch.rand(shape["elements"], device=device),)
    task["run"] = torch.neg  # a graph would hand a real copy to the slower copy engine


def matmul(task: Names, device: str) -> None:
    """The vendor's large square product, in the type of the task's first float argument."""
    side, inputs = MATMUL_SIDE[device], tensors(task["make_inputs"](task["SHAPES"][0], device))
    dtype = next(tensor.dtype for tensor in inputs if tensor.is_floating_point())
    task["make_inputs"] = lambda shape, device: tuple(torch.rand(side, side, device=device).to(dtype) for _ in "ab")
    task["run"] = torch.mm


def products(task: Task, case: Case) -> float:
    """How many of the products in `matmul` a shape's arithmetic is worth."""
    flops, reference, counter = task.function("flops"), task.function("reference"), ProductCounter()
    if reference and not flops:
        arguments = draw(task, case)
        with counter:
            reference(*arguments)
    return float(flops(task.module.SHAPES[case.shape]) if flops else counter.flops) / (
        2 * MATMUL_SIDE[task.device] ** 3
    )


class ProductCounter(TorchFunctionMode):
    """torch's own counter needs its compiler, which takes seconds to import."""

    flops = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if (left := PRODUCTS.get(getattr(func, "__name__", ""), len(args))) < len(args):
            self.flops += 2 * result.numel() * args[left].shape[-1]
        return result
