"""A few calls of one shape, as a program of its own for a profiler to run."""

import json
import sys
from pathlib import Path

import torch

from .hardware import synchronize
from .inputs import Inputs, draw
from .protocol import FLUSH_BYTES, Case, Fault
from .task import Task


def main(orders: Path) -> None:
    try:
        _replay(**json.loads(orders.read_text(encoding="utf-8")))
    except Fault as fault:
        sys.exit(f"ERROR the kernel failed under the profiler: {fault}")


def _replay(*, task_path: str, task_source: str, device: str, shape: int, warm_ups: int, calls: int) -> None:
    sys.path.append(str(Path(task_path).parent))
    task = Task(task_path, task_source, device)
    for number in range(warm_ups + calls):
        arguments = draw(task, Case(shape, seed=number))
        if device == "cuda" and number >= warm_ups:
            _marked_call(task, arguments)
        else:
            task.run(arguments)
        synchronize(device)


def _marked_call(task: Task, arguments: Inputs) -> None:
    """With cold caches, as the judge times it. Markers set its kernels apart from those that draw the inputs."""
    torch.zeros(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    _mark()
    if torch.version.hip:
        task.run(arguments)
    else:
        with torch.cuda.profiler.profile():
            task.run(arguments)
            torch.cuda.synchronize()
    _mark()


def _mark() -> None:
    torch.cuda.synchronize()
    torch.cuda._sleep(1)  # launches spin_kernel, which nothing else does
    torch.cuda.synchronize()
