"""Finds where a process's time goes, by looking at each thread's stack every few milliseconds from a thread of its own.

A sample weighs as much as the CPU time that its thread has used since the last one, so waiting counts for nothing.
Samples are added up in short slices of time. Each slice goes into the journal as it ends, and is then forgotten.
"""

import atexit
import gc
import os
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from .journal import CallJournal
from .naming import frames_of, is_import, is_imported, is_in_torch, is_setup, is_waiting, may_be_setup, name_of
from .schedule import WindowSchedule

SAMPLE_SECONDS = 0.002
SLICE_SECONDS = 0.05
SLICE_GROWTH = 0.01  # a slice lasts at least this share of the time so far, so a long run's journal stays small
MIN_REPEATED_SHARE = 0.2  # of a slice, for it to be steady
MAX_STACKS = 2000  # in a slice
MAX_DEPTH = 64


@dataclass
class TimeSlice:
    """The samples of a short stretch of time, in seconds."""

    stacks: dict[tuple[str, ...], float] = field(default_factory=lambda: defaultdict(float))
    repeated: dict[tuple[int, str], float] = field(default_factory=lambda: defaultdict(float))
    """The time inside functions that had been called before, by the thread and the innermost one outside torch.

    It includes the time in which their callers may have waited for their kernels.
    """
    setup: float = 0.0

    @property
    def is_steady(self) -> bool:
        work = sum(self.stacks.values())
        return sum(self.repeated.values()) > MIN_REPEATED_SHARE * work and work > self.setup


class StackSampler:
    """Samples one process."""

    def __init__(self, folder: Path) -> None:
        self._journal = CallJournal(folder, "")
        self.windows = WindowSchedule(self._journal, folder)
        self._slice = TimeSlice()
        self._cpu_seconds: dict[int, float] = {}
        self._sampled_calls: Counter[str] = Counter()
        self._last_repeated: dict[int, tuple[tuple[str, ...], str]] = {}
        """For each thread, the latest stack that had a repeated function, and that function."""
        self._traced_thread: int | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ratchet-sampler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=1)
        self.windows.close()

    def _run(self) -> None:
        started = time.monotonic()
        slice_started = started
        jitter = random.Random(0)  # or the samples could follow a loop's rhythm
        while not self._stopping.wait(SAMPLE_SECONDS * jitter.uniform(0.5, 1.5)) and not self._journal.has_failed:
            self._sample()
            now = time.monotonic()
            if now - slice_started > max(SLICE_SECONDS, SLICE_GROWTH * (now - started)):
                self._end_slice()
                slice_started = now
        self._end_slice()

    def _sample(self) -> None:
        stacks = _stacks_of_other_threads()
        earlier = self._cpu_seconds
        self._cpu_seconds = _cpu_seconds_of_threads()
        # Tracing slows small operators down, so time that touches a window would distort the shares.
        left_out = (self._traced_thread, self.windows.traced_thread)
        self._traced_thread = self.windows.traced_thread
        # One thread may wait in `from_pretrained` while others do its loading.
        codes = [frame.f_code for frames in stacks.values() for frame in frames]
        is_setting_up = any(is_setup(code.co_filename, code.co_name) for code in codes)

        for thread, frames in stacks.items():
            if thread in left_out or thread not in earlier or thread not in self._cpu_seconds:
                continue
            seconds = self._cpu_seconds[thread] - earlier[thread]
            if seconds <= 0:
                continue
            if is_setting_up or any(is_import(frame.f_code.co_filename) for frame in frames):
                self._slice.setup += seconds
            elif is_waiting(frames[-1].f_code.co_filename, frames[-1].f_lineno):
                self._cpu_seconds[thread] = earlier[thread]  # its work goes to the next sample that finds it working
            else:
                self._add(thread, self._names_of(frames), seconds)

    def _names_of(self, frames: list[FrameType]) -> list[str]:
        """Names a stack's functions, and counts each call that no earlier sample has seen."""
        names = []
        for frame in frames:
            name = name_of(frame)
            if not name:
                continue
            names.append(name)
            if frame.f_trace is None:
                frame.f_trace = _mark_of_a_sampled_call
                self._sampled_calls[name] += 1
                if self._sampled_calls[name] == 2:
                    self._journal.write("repeated", function=name)
        return names

    def _add(self, thread: int, names: list[str], seconds: float) -> None:
        stack = tuple(names[-MAX_DEPTH:])
        if stack in self._slice.stacks or len(self._slice.stacks) < MAX_STACKS:
            self._slice.stacks[stack] += seconds
        if any(self._sampled_calls[name] == 1 and may_be_setup(name) for name in names):
            return
        repeated = [name for name in names if self._sampled_calls[name] > 1]
        if repeated:
            editable = [name for name in repeated if not is_in_torch(name)]
            self._last_repeated[thread] = (stack, (editable or repeated)[-1])
        if repeated or self._may_wait_for_gpu(thread, stack):
            _, function = self._last_repeated[thread]
            self._slice.repeated[thread, function] += seconds

    def _may_wait_for_gpu(self, thread: int, stack: tuple[str, ...]) -> bool:
        """Says whether a thread is back in a caller of its last repeated function, in a process that uses a GPU.

        That function may return long before its kernels end. The loop around it then spends their time, as in
        `loss.item()`.
        """
        if thread not in self._last_repeated or not is_imported("torch"):
            return False
        last_stack, _ = self._last_repeated[thread]
        return last_stack[: len(stack)] == stack and bool(sys.modules["torch"].cuda.is_initialized())

    def _end_slice(self) -> None:
        ended = self._slice
        self._slice = TimeSlice()
        self.windows.cancel_if_waiting()
        if ended.stacks:
            self._journal.write("steady" if ended.is_steady else "unsteady", stacks=list(ended.stacks.items()))
        if ended.is_steady and not self._stopping.is_set():
            self.windows.open_if_due(ended.repeated)


def _stacks_of_other_threads() -> dict[int, list[FrameType]]:
    """Returns each thread's frames, from the outermost.

    Before Python 3.12, making a frame object can start a garbage collection. If that lets the frame's own thread run
    on, the process crashes. So the collector is off meanwhile.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        innermost = sys._current_frames()
        del innermost[threading.get_ident()]  # or this frame would hold itself, and keep the program's tensors alive
        return {thread: frames_of(frame) for thread, frame in innermost.items()}
    finally:
        if was_enabled:
            gc.enable()


def _mark_of_a_sampled_call(*_: object) -> None:
    """Does nothing. As a frame's trace function, it tells a call that was sampled before from a new one."""


def _cpu_seconds_of_threads() -> dict[int, float]:
    seconds = {}
    for thread in threading.enumerate():
        if thread.ident and thread.native_id:
            # This is how Linux numbers a thread's clock. `pthread_getcpuclockid` may crash if the thread has ended.
            clock = ~thread.native_id << 3 | 6
            with suppress(OSError):
                seconds[thread.ident] = time.clock_gettime(clock)
    return seconds


class TorchImportWatcher:
    """Starts a sampler when torch is imported, so that a command's other Python processes get no extra thread."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sampler: StackSampler | None = None
        os.register_at_fork(before=self._close_window, after_in_child=self._restart)
        atexit.register(self._stop)

    def find_spec(self, name: str, *_: object) -> None:
        if name == "torch" and self._sampler is None:
            self._sampler = StackSampler(self._folder)

    def _close_window(self) -> None:
        if self._sampler:
            self._sampler.windows.close()

    def _restart(self) -> None:
        if self._sampler:
            self._sampler = StackSampler(self._folder)

    def _stop(self) -> None:
        if self._sampler:
            self._sampler.stop()


def start(folder: Path) -> None:
    """Profiles this process from when it imports torch, with its journal in `folder`."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or torch.profiler announces each window on standard error
    sys.meta_path.insert(0, TorchImportWatcher(folder))
