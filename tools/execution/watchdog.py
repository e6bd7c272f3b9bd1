"""Decides when a worker has taken too long over a request, and whether its kernel or a compiler is the cause."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ratchet.tools.common.errors import HarnessError
from ratchet.tools.worker.protocol import Fault

Blame = Callable[[Fault], Exception]
"""Turns a worker's fault into the error to raise, which depends on whose code the worker runs."""

START_SECONDS = 600  # torch imports slowly from a cold network disk
MIN_HANG_SECONDS = 5  # a first call may load a library, and a busy machine adds delays of its own
HANG_FACTOR = 5  # times the original's longest request

KERNEL_VERBS = {
    "call",
    "reuses_outputs",
    "find_kernels",
    "try_choice",
    "warm_up",
    "prepare",
    "arm",
    "fire",
    "sample",
    "hand_over",
    "latency",
}
"""The requests in which a worker does little but run the kernel, or wait for it."""
ORACLE_VERBS = {"qualify", "expect"}
"""The requests in which the oracle runs the original and the reference."""

# The frames, as faulthandler prints them, in which Python compiles or autotunes without a child process.
COMPILING_FRAME = re.compile(
    r' in _?(do_)?compile\w*$|_dynamo/convert_frame|importlib\._bootstrap|/autotuner\.py", line \d+ in _bench',
    re.MULTILINE,
)


class Pace:
    """Remembers the longest request that trusted code has needed, which shows when a candidate hangs."""

    def __init__(self) -> None:
        self._longest = 0.0

    def note(self, seconds: float) -> None:
        self._longest = max(self._longest, seconds)

    @property
    def hang_seconds(self) -> float:
        return max(MIN_HANG_SECONDS, HANG_FACTOR * self._longest)


@dataclass(frozen=True)
class RequestPolicy:
    """How long a worker's requests may take, and who is blamed when one fails."""

    blame: Blame
    timeout: float
    """The seconds that a request may take after the last sign of a build's progress."""
    build_timeout: float
    """The seconds that a request may take in all."""
    caches: Path | None = None
    """A folder in which new files are a sign of a build's progress."""
    pace: Pace = field(default_factory=Pace)
    sets_pace: bool = False
    """Whether the worker runs the original or the incumbent, so that its requests show what is normal."""
    keeps_pace: bool = False
    """Whether its kernel counts as hung once it falls far behind `pace`, without waiting for `timeout`."""


def _blame_start_up(fault: Fault) -> Exception:
    return HarnessError(f"a worker did not start: {fault}")


START_UP_POLICY = RequestPolicy(_blame_start_up, timeout=START_SECONDS, build_timeout=START_SECONDS)


class RequestWatchdog:
    """Follows one request. `read_stack` returns the worker's Python stack, and is used only when time is up."""

    def __init__(self, policy: RequestPolicy, verb: str, read_stack: Callable[[], str]) -> None:
        self._policy = policy
        self._verb = verb
        self._read_stack = read_stack
        self.seen_in_compiler = False
        """Whether the worker's stack showed a compile when it was last read, and nothing has been built since."""
        self._total = 0.0
        self._since_progress = 0.0
        self._since_compiling = 0.0

    def tick(self, seconds: float, *, building: bool) -> None:
        """Counts more time, and raises a `Fault` if there is none left. `building` is whether a build has advanced."""
        policy = self._policy
        self._total += seconds
        if building:
            self.seen_in_compiler = False
        self._since_progress = 0.0 if building else self._since_progress + seconds
        self._since_compiling = 0.0 if building else self._since_compiling + seconds

        if self._total > max(policy.build_timeout, policy.timeout):
            raise Fault("timeout", f"still compiling or tuning after {policy.build_timeout:g} s (`build_timeout`)")
        limit = self._kernel_limit()
        no_progress = self._since_progress > policy.timeout
        if self._since_compiling <= limit and not no_progress:
            return
        if not COMPILING_FRAME.search(self._read_stack()):
            raise Fault("timeout", f"no answer within {limit:.3g} s: the kernel hangs, or is far too slow")
        if no_progress:
            raise Fault("timeout", f"a compile, an autotuner or an import hangs: no progress in {policy.timeout:g} s")
        self.seen_in_compiler = True
        self._since_compiling = 0.0

    def finish(self, seconds: float) -> None:
        """Notes that the answer came, `seconds` after the last tick."""
        if self._policy.sets_pace and self._verb in KERNEL_VERBS | ORACLE_VERBS:
            self._policy.pace.note(self._since_compiling + seconds)

    def _kernel_limit(self) -> float:
        policy = self._policy
        if policy.keeps_pace and self._verb in KERNEL_VERBS:
            return min(policy.pace.hang_seconds, policy.timeout)
        return policy.timeout
