"""A standalone program that calls a kernel a few times on one shape, for an external profiler to run."""

import json
import os
import sys
import time
from pathlib import Path

import torch

from .hardware import synchronize
from .importer import preload
from .inputs import Inputs, draw
from .protocol import Case, Fault
from .task import LoadedTask

POLL_SECONDS = 0.01


def main(request_file: Path) -> None:
    """Runs the replay that `request_file` describes.

    The file holds the arguments of `_replay` as JSON, and under `start_up` any for `_wait_for_device`.
    """
    request = json.loads(request_file.read_text(encoding="utf-8"))
    start_up = request.pop("start_up")
    if start_up:
        _wait_for_device(**start_up)
    try:
        _replay(**request)
    except Fault as fault:
        sys.exit(f"ERROR the kernel failed under the profiler: {fault}")
    if start_up:  # ncu has its results by now, and Python's own exit would keep the device for another second
        sys.stdout.flush()
        os._exit(0)


def _wait_for_device(*, modules: list[str], request_path: str) -> None:
    """Imports `modules`, asks for the device by making a file, and waits until the controller removes that."""
    preload(modules)
    torch.cuda.is_available()  # this loads the driver, and ncu with it, but runs nothing on the GPU
    request = Path(request_path)
    request.touch()
    while request.exists():
        time.sleep(POLL_SECONDS)


def _replay(*, task_path: str, task_source: str, device: str, shape: int, warm_ups: int, calls: int) -> None:
    sys.path.append(str(Path(task_path).parent))
    task = LoadedTask(task_path, task_source, device)
    for number in range(warm_ups + calls):
        arguments = draw(task, Case(shape, seed=number))
        if device == "cuda" and number >= warm_ups:
            _call_between_markers(task, arguments)
        else:
            task.run(arguments)
        synchronize(device)


def _call_between_markers(task: LoadedTask, arguments: Inputs) -> None:
    """Calls the kernel with cold caches, as the judge times it.

    A marker kernel on each side sets the call's kernels apart from those that draw the inputs.
    """
    torch.zeros(task.flush.size, dtype=torch.uint8, device="cuda")
    _launch_marker()
    if torch.version.hip:
        task.run(arguments)
    else:
        with torch.cuda.profiler.profile():
            task.run(arguments)
            torch.cuda.synchronize()
    _launch_marker()


def _launch_marker() -> None:
    torch.cuda.synchronize()
    torch.cuda._sleep(1)  # launches spin_kernel, which nothing else does
    torch.cuda.synchronize()
