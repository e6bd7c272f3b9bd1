"""The role of a worker that runs one worktree's kernel."""

import runpy
import sys
import traceback
from dataclasses import replace
from typing import Any

import torch

from .caller import CheckedCaller
from .clock_probe import probe_clock
from .hardware import synchronize
from .inputs import draw
from .peak_memory import peak_bytes
from .profiling import argument_sizes, functions_called, kernel_table
from .protocol import Case, Clock, Layouts
from .tamper_check import TamperMonitor, loaded_code
from .task import LoadedTask
from .tensor_buffer import TensorBuffer
from .timers import BATCH_FOR_CLOCK, Batch, GraphBatch


class Runner:
    """Calls and times a kernel. It reports raw results and times, and decides nothing.

    Each public method is a request that the controller can send. To time a shape, the controller sends `prepare` once,
    then `arm` and `fire` for each round, and `release` at the end.
    """

    loaded = staticmethod(loaded_code)

    def __init__(self, task: LoadedTask, buffer: TensorBuffer, monitor: TamperMonitor) -> None:
        self._task = task
        self._buffer = buffer
        self._monitor = monitor
        self._caller = CheckedCaller(task)
        self._prepared: Batch | None = None

    @property
    def allocates_while_timed(self) -> bool:
        """Whether a batch is prepared whose timed calls allocate memory. A graph's replay allocates none."""
        return self._prepared is not None and not isinstance(self._prepared, GraphBatch)

    def call(self, case: Case) -> Layouts:
        """Makes one checked call, and puts its results in the shared buffer for the oracle."""
        results = self._caller.call(case, draw(self._task, case)).results
        return self._buffer.write(results)

    def reuses_outputs(self, case: Case, calls: int) -> bool:
        """Tells whether any two of so many calls return the same memory."""
        return self._caller.reuses_outputs(case, calls)

    def warm_up(self, case: Case) -> None:
        """Makes one unchecked call, in which a kernel may compile and tune itself."""
        self._prepared = None  # its memory may be needed
        self._task.run(draw(self._task, replace(case, fixed_sizes=True)))
        synchronize(self._task.device)

    def prepare(self, case: Case, clock: Clock, calls: int) -> None:
        """Allocates and warms up a batch of calls to time, in place of the previous batch."""
        self.release()
        self._prepared = BATCH_FOR_CLOCK[clock](self._task, case, calls)

    def release(self) -> None:
        """Frees the batch and all other buffers, so that another process can have the memory."""
        self._prepared = None
        self._caller = CheckedCaller(self._task)
        self._buffer.release_exported()
        if self._task.device == "cuda":
            torch.cuda.empty_cache()

    def arm(self, case: Case) -> None:
        """Gives the batch new input values. This is not timed."""
        self._batch.arm(case)

    def fire(self) -> float:
        """Runs the batch, and returns the seconds that all its calls took."""
        return self._batch.fire()

    def sample(self, seed: int) -> list[list[float]]:
        """Returns a few elements of the results of each call in the last batch."""
        return self._batch.sample(seed)

    def hand_over(self, position: int) -> Layouts:
        """Puts the results of one call of the last batch in the shared buffer for the oracle."""
        return self._buffer.write(self._batch.results(position))

    def latency(self) -> float:
        """Returns the seconds that one call costs a caller who waits for it."""
        return self._batch.latency()

    def probe_clock(self, case: Case, clock: Clock, calls: int) -> dict[str, Any]:
        """Measures whether the GPU behaves as the clock assumes."""
        self.release()
        return probe_clock(self._task, case, clock, calls)

    def profile(self, case: Case) -> list[dict[str, Any]]:
        """Lists the kernels or operators that a call launches, slowest first."""
        return kernel_table(self._task, case)

    def trace(self, case: Case) -> list[str]:
        """Names the Python functions and Triton kernels that a call runs."""
        return sorted(functions_called(self._task, case))

    def sizes(self, case: Case) -> dict[str, dict[str, int]]:
        """Reports the integer arguments and tensor sizes of each function that a call runs."""
        return argument_sizes(self._task, case)

    def run_program(self, path: str, arguments: list[str]) -> None:
        """Runs a Python file as a program, which spares it the seconds that importing torch takes."""
        sys.argv = [path, *arguments]
        runpy.run_path(path, run_name="__main__")

    def peak_memory(self, case: Case) -> int | None:
        """Returns the most bytes that a call holds at once beyond its arguments, or None if they cannot be counted."""
        self.release()
        try:
            return peak_bytes(self._task, case)
        except Exception:
            traceback.print_exc()
            return None

    def tampering(self) -> list[str]:
        """Lists what target code has changed in this process since it was loaded."""
        return self._monitor.findings()

    @property
    def _batch(self) -> Batch:
        assert self._prepared is not None, "no batch is prepared"
        return self._prepared
