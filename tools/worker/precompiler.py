"""The role of a worker that fills a worktree's Triton cache, so that no other worker has to wait for the compiler.

Triton compiles a kernel at its first launch, for that launch's types, constants and alignments. This worker calls the
task with every launch skipped, which is quick and shows what would be compiled. It then compiles all of that at once,
without the device. Skipped launches leave garbage behind, so the worker is of no use for anything else.
"""

import multiprocessing
import multiprocessing.connection
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.process import BaseProcess
from statistics import median
from typing import Any, NamedTuple

from .hardware import synchronize
from .inputs import draw
from .protocol import Case, Fault, compile_patience
from .task import LoadedTask
from .trials import Choice, function_for

LOWEST_PRIORITY = 19  # so that compiling does not slow the host's side of another run's measurement
POLL_SECONDS = 0.1


class CompileJob(NamedTuple):
    """One call of Triton's `compile`, with its arguments."""

    source: Any
    options: dict[str, Any]
    labels: set[str]
    """The label of each `find_kernels` request that needs this kernel."""


class SkippedKernel:
    """Takes the place of a compiled kernel. Launching it does nothing."""

    function = None
    packed_metadata = None

    def launch_metadata(self, *arguments: object) -> None: ...

    def run(self, *arguments: object) -> None: ...


class Precompiler:
    """Each public method is a request that the controller can send. Creating it changes Triton for good."""

    def __init__(self, task: LoadedTask) -> None:
        self.task = task
        self._jobs: dict[str, CompileJob] = {}
        self._label = ""
        self._compile: Callable[..., Any] | None = None

    def find_kernels(self, case: Case, label: str) -> None:
        """Notes the kernels that a case would compile. If the call fails, it keeps those that came before."""
        self._label = label
        if self._compile is None:
            self._intercept_triton()
        with suppress(Fault):
            self.task.run(draw(self.task, case))
        synchronize(self.task.device)

    def find_choice_kernels(self, case: Case, choices: dict[str, Choice]) -> None:
        """Notes the kernels that each of a table's settings would compile for a case. `choices` has them by label."""
        if self._compile is None:
            self._intercept_triton()
        inputs = draw(self.task, case)
        for label, choice in choices.items():
            self._label = label
            with suppress(Exception):
                function_for(self.task, choice)(*inputs)
        synchronize(self.task.device)

    def compile_kernels(self, processes: int, timeout: float, impatient: bool) -> list[dict[str, Any]]:
        """Compiles what was found, each kernel in a process of its own. Lists those that took too long.

        If `impatient`, a kernel also takes too long once it is far behind most others. Other failures are ignored: the
        worker that really launches the kernel meets them again, and reports them.
        """
        waiting = deque(self._jobs.values())
        total = len(waiting)
        self._jobs.clear()
        running: dict[BaseProcess, tuple[CompileJob, float]] = {}
        durations: list[float] = []
        given_up = []
        while waiting or running:
            while waiting and len(running) < processes:
                job = waiting.popleft()
                running[self._start(job)] = (job, time.monotonic())
            multiprocessing.connection.wait([process.sentinel for process in running], POLL_SECONDS)

            limit = timeout
            if impatient and len(durations) >= total / 2:
                limit = min(timeout, compile_patience(median(durations)))
            for process, (job, started) in list(running.items()):
                seconds = time.monotonic() - started
                if not process.is_alive():
                    durations.append(seconds)
                elif seconds > limit:
                    given_up.append({"name": str(job.source.name), "seconds": limit, "labels": sorted(job.labels)})
                    process.kill()
                else:
                    continue
                process.join()
                del running[process]
        return given_up

    def _start(self, job: CompileJob) -> BaseProcess:
        process = multiprocessing.get_context("fork").Process(target=self._compile_in_child, args=(job,))
        process.start()
        return process

    def _intercept_triton(self) -> None:
        import triton.compiler
        import triton.runtime.autotuner
        import triton.testing

        self._compile = triton.compiler.compile
        triton.compiler.compile = self._record
        # An autotuner should launch each of its configurations once, and must not store the times that it is given.
        triton.testing.do_bench = _call_once
        triton.runtime.autotuner.Autotuner.check_disk_cache = lambda _self, _key, _configs, benchmark: benchmark()

    def _record(self, source: Any, **options: Any) -> SkippedKernel:
        job = self._jobs.setdefault(f"{source.hash()} {options}", CompileJob(source, options, set()))
        job.labels.add(self._label)
        return SkippedKernel()

    def _compile_in_child(self, job: CompileJob) -> None:
        """Compiles a kernel and the C code that launches it. A forked process must not touch the GPU."""
        import triton.runtime

        assert self._compile
        os.nice(LOWEST_PRIORITY)
        with suppress(Exception):
            kernel = self._compile(job.source, **job.options)
            triton.runtime.driver.active.launcher_cls(job.source, kernel.metadata)


def _call_once(
    function: Callable[[], object], *_: object, quantiles: Sequence[float] | None = None, **__: object
) -> float | list[float]:
    function()
    return [1.0] * len(quantiles) if quantiles else 1.0
