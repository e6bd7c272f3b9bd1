"""Observes a call from inside the worker: where its time goes, which functions it runs, and with what sizes."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from types import FrameType
from typing import Any

from torch import Tensor

# torch.profiler.profile wraps this profiler, but first spends seconds importing torch's compiler.
from torch.autograd.profiler import profile, record_function

from .hardware import synchronize
from .inputs import draw
from .protocol import WHOLE_CALL, Case
from .task import LoadedTask

PROFILED_CALLS = 5
MAX_SEPARATE_LAUNCHES = 32  # of one kernel in a call


def kernel_table(task: LoadedTask, case: Case, function: Callable[..., Any] | None = None) -> list[dict[str, Any]]:
    """Returns the launches and seconds per call of each GPU kernel or CPU operator, slowest first.

    If a `function` is given, it is called in place of the task's `run`.
    """
    arguments = draw(task, case)
    call = partial(function, *arguments) if function else partial(task.run, arguments)
    call()
    synchronize(task.device)
    on_gpu = task.device == "cuda"
    if not on_gpu:
        # This profile is discarded, since the profiler's own start-up would pass for the kernel's time.
        with profile(), record_function(WHOLE_CALL):
            call()

    profiling = profile(use_device="cuda", use_cpu=False, use_kineto=True) if on_gpu else profile()
    with profiling as profiler:
        for _ in range(PROFILED_CALLS):
            with record_function(WHOLE_CALL):
                call()
        synchronize(task.device)

    launch_times = _launch_times(profiler.function_events, on_gpu=on_gpu)
    rows = []
    for event in profiler.key_averages():
        if on_gpu and event.key == WHOLE_CALL:
            continue
        microseconds = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        if microseconds > 0:
            seconds = microseconds / PROFILED_CALLS / 1e6
            row = {"name": event.key, "launches": event.count / PROFILED_CALLS, "seconds": seconds}
            rows.append(row | {"seconds_by_position": launch_times.get(event.key, {})})
    return sorted(rows, key=lambda row: row["seconds"], reverse=True)


def _launch_times(events: Iterable[Any], *, on_gpu: bool) -> dict[str, dict[int, float]]:
    """Returns the median seconds of each launch in a call, by its kernel's name and its place among the launches.

    A kernel is left out if it is launched very often, or not equally often in every call.
    """
    launches = defaultdict(list)
    for position, event in enumerate(sorted(events, key=lambda event: event.time_range.start)):
        microseconds = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        launches[event.key].append((position, microseconds / 1e6))

    times = {}
    for name, timed in launches.items():
        per_call, left_over = divmod(len(timed), PROFILED_CALLS)
        if not left_over and per_call <= MAX_SEPARATE_LAUNCHES:
            repeats = [timed[launch::per_call] for launch in range(per_call)]
            times[name] = {same[0][0]: median(seconds for _, seconds in same) for same in repeats}
    return times


def functions_called(task: LoadedTask, case: Case) -> set[str]:
    """Names the target's Python functions that a call runs, and the Triton kernels that it launches.

    A function is also named with its file, as `layers.py:forward`, and from Python 3.11 with its class, as
    `Norm.forward`.
    """
    names = set()

    def record(frame: FrameType) -> None:
        code = frame.f_code
        if "/triton/runtime/" in code.co_filename and code.co_name == "run":
            kernel_function = getattr(frame.f_locals.get("self"), "fn", None)
            names.add(getattr(kernel_function, "__name__", ""))
        elif not _is_in_installed_package(frame):
            names.add(code.co_name)
            names.add(f"{Path(code.co_filename).name}:{code.co_name}")
            names.add(getattr(code, "co_qualname", code.co_name))

    _trace_calls(task, case, record)
    return names


def argument_sizes(task: LoadedTask, case: Case) -> dict[str, dict[str, int]]:
    """For each of the target's functions that runs, returns the values of expressions like `x.shape[0]` and `rows`."""
    sizes_by_function: dict[str, dict[str, int]] = {}

    def record(frame: FrameType) -> None:
        if _is_in_installed_package(frame):
            return
        sizes = sizes_by_function.setdefault(frame.f_code.co_name, {})
        for name, value in frame.f_locals.items():
            if type(value) is int:
                sizes[name] = value
            elif isinstance(value, Tensor):
                for axis, size in enumerate(value.shape):
                    sizes[f"{name}.shape[{axis}]"] = size

    _trace_calls(task, case, record)
    return sizes_by_function


def _is_in_installed_package(frame: FrameType) -> bool:
    return "-packages/" in frame.f_code.co_filename


def _trace_calls(task: LoadedTask, case: Case, on_call: Callable[[FrameType], None]) -> None:
    """Runs the kernel, and passes the frame of each Python function to `on_call` as the function starts."""

    def hook(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            on_call(frame)

    arguments = draw(task, case)
    task.run(arguments)  # compile first, since that would be slow under the hook
    sys.setprofile(hook)
    try:
        task.run(arguments)
    finally:
        sys.setprofile(None)
