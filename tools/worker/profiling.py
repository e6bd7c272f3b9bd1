"""Where one shape's time goes, by torch.profiler, and which of the target's functions run, with what sizes."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor
from torch.autograd.profiler import profile as profile_cpu  # the other spends seconds importing torch's compiler
from torch.profiler import ProfilerActivity, profile, record_function

from .hardware import synchronize
from .inputs import draw
from .protocol import OUTSIDE_OPERATORS, Case
from .task import Task

CALLS = 5


def kernel_table(task: Task, case: Case) -> list[dict[str, Any]]:
    arguments = draw(task, case)
    task.run(arguments)
    synchronize(task.device)
    on_gpu = task.device == "cuda"
    if not on_gpu:
        with profile_cpu(), record_function(OUTSIDE_OPERATORS):
            task.run(arguments)  # the profiler's own start-up would pass for the kernel's time
    with profile(activities=[ProfilerActivity.CUDA]) if on_gpu else profile_cpu() as profiler:
        for _ in range(CALLS):
            with record_function(OUTSIDE_OPERATORS):
                task.run(arguments)
        synchronize(task.device)
    rows = [
        {"name": event.key, "launches": event.count / CALLS, "seconds": microseconds / CALLS / 1e6}
        for event in profiler.key_averages()
        if (microseconds := event.self_device_time_total if on_gpu else event.self_cpu_time_total) > 0
        and not (on_gpu and event.key == OUTSIDE_OPERATORS)
    ]
    return sorted(rows, key=lambda row: -row["seconds"])


def names_run(task: Task, case: Case) -> set[str]:
    """The target's Python functions that a call runs, and the Triton kernels that it launches."""
    names = set()

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and "/triton/runtime/" in frame.f_code.co_filename and frame.f_code.co_name == "run":
            names.add(getattr(getattr(frame.f_locals.get("self"), "fn", None), "__name__", ""))
        elif event == "call" and "-packages/" not in frame.f_code.co_filename:
            names.add(frame.f_code.co_name)

    _watch(task, case, note)
    return names


def argument_sizes(task: Task, case: Case) -> dict[str, dict[str, int]]:
    """By function, the value of expressions such as `x.shape[0]` and `rows`."""
    sizes: dict[str, dict[str, int]] = {}

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and "-packages/" not in frame.f_code.co_filename:
            found = sizes.setdefault(frame.f_code.co_name, {})
            for name, value in frame.f_locals.items():
                if type(value) is int:
                    found[name] = value
                elif isinstance(value, Tensor):
                    found |= {f"{name}.shape[{axis}]": size for axis, size in enumerate(value.shape)}

    _watch(task, case, note)
    return sizes


def _watch(task: Task, case: Case, note: Callable[[FrameType, str, object], None]) -> None:
    arguments = draw(task, case)
    task.run(arguments)  # compiling would be slow under the hook
    sys.setprofile(note)
    try:
        task.run(arguments)
    finally:
        sys.setprofile(None)
