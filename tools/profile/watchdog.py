"""Decides when to give up on a profiler, which has the GPU to itself for as long as it runs."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ratchet.memory.errors import RatchetError

# rocprofv3 prints this when the process under it aborts, and its signal handler may then never return.
CAUGHT_SIGNAL = re.compile(r"caught signal( \d+)?", re.IGNORECASE)


class ProfilerHung(RatchetError):
    """The profiler had to be killed. It would probably hang again, so a run does not try it a second time."""


class Watchdog:
    """Watches one run of a profiler, which may start its replay several times. Each start begins a pass."""

    def __init__(self, pass_seconds: float, pass_log: Path) -> None:
        """`pass_log` is a file that grows whenever the replay starts."""
        self.problem = ""
        """Why the profiler should be killed. It is empty while all is well."""
        self._pass_seconds = pass_seconds
        self._pass_log = pass_log
        self._passes = 0
        self._pass_started = time.monotonic()

    def read(self, line: str) -> None:
        """Looks at a line of the profiler's output."""
        caught = CAUGHT_SIGNAL.search(line)
        if caught:
            self.problem = f'reported "{caught[0]}", as it does when it and torch load different copies of ROCm'

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the block's time out of the current pass."""
        started = time.monotonic()
        yield
        self._pass_started += time.monotonic() - started

    def should_kill(self) -> bool:
        now = time.monotonic()
        passes = self._pass_log.stat().st_size if self._pass_log.exists() else 0
        if passes != self._passes:
            self._passes = passes
            self._pass_started = now
        if not self.problem and now - self._pass_started > self._pass_seconds:
            self.problem = f"spent over {self._pass_seconds:g} s on one pass"
        return bool(self.problem)
