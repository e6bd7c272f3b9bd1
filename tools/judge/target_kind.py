"""What the judge needs from a kind of target. A new kind implements `TargetKind`, and is listed in registry.py."""

from dataclasses import dataclass, field
from typing import Protocol

from pydantic import BaseModel

from ratchet.memory.records import NumericalError, Pair
from ratchet.tools.execution.launcher import PersistentWorker, WorkerLauncher
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.target.config import Config
from ratchet.tools.worker.protocol import Clock

from .harness import Harness
from .oracle_client import OracleClient
from .plan import Plan, PlannedCheck, TimedChecks

SizesByFunction = dict[str, dict[str, int]]
"""For each function that runs, the values of size expressions on its arguments, such as `x.shape[0]`."""


class KernelRow(BaseModel):
    """One kernel or operator that torch.profiler saw, with its launches and its total time per call."""

    name: str
    launches: float
    seconds: float
    seconds_by_position: dict[int, float] = {}
    """The time of each launch, by its place among all the call's launches. It is empty if that is not known."""


@dataclass(frozen=True)
class ClockTrial:
    """A clock that works for the original, and what was learnt by trying it."""

    clock: Clock
    seconds: list[float] = field(default_factory=list)
    """A rough time per call for each shape, to size the first batches. Empty if the timer makes no batches."""
    findings: frozenset[str] = frozenset()
    """The suspicious things that the original did."""


class CorrectnessChecker(Protocol):
    """Checks a candidate's outputs. The `check` methods raise `Rejection` at the first failure."""

    def check_near(self, candidate: PersistentWorker, seconds: list[float]) -> NumericalError:
        """Checks the visible cases and the hidden ones near them. Returns the largest error on the visible ones.

        `seconds` is about how long a call takes on each shape.
        """

    def check_far(self, candidate: PersistentWorker) -> list[str]:
        """Checks the other hidden cases, such as distant shapes. Returns warnings for a reviewer."""

    def check_as_timed(self, candidate: PersistentWorker) -> TimedChecks:
        """Checks the hidden cases again, called as timed calls are, since a kernel can tell the two ways apart."""

    def time_checks(self, tree: Worktree, checks: list[PlannedCheck]) -> TimedChecks:
        """Times checks on the original or the incumbent. Returns no times at all if it fails one."""


class PairTimer(Protocol):
    """Times two trees side by side. `seconds` is the incumbent's time per call on each shape, and sizes batches."""

    def pairs(self, incumbent: Worktree, candidate: Worktree, seconds: list[float], count: int) -> list[Pair]:
        """Measures `count` pairs of fresh processes. A process keeps an offset, so only a new one is new evidence."""

    def screen(self, incumbent: PersistentWorker, candidate: PersistentWorker, seconds: list[float]) -> list[Pair]:
        """Measures one pair, which proves nothing, and may therefore use the workers that are given."""


class Probes(Protocol):
    """Finds out what a commit does when it is called. This guides a proposer, and decides no verdict."""

    def profile(self, commit: str, shape: int) -> list[KernelRow]:
        """Lists the kernels or operators of one call, by torch.profiler."""

    def functions_used(self, commit: str) -> set[str]:
        """Names the Python functions and Triton kernels that run for any shape."""

    def argument_sizes(self, commit: str) -> list[SizesByFunction]:
        """For each shape, reports the sizes that the running functions could branch on."""


class TargetKind(Protocol):
    """How targets of one kind are planned, checked and timed. All kinds share the stages and the acceptance rule."""

    @property
    def no_call_reason(self) -> str | None:
        """Why there is no single call to profile or to set beside PyTorch's, or None if there is one."""

    def matches(self, config: Config) -> bool:
        """Tests whether a ratchet.toml describes a target of this kind."""

    def make_plan(self, launcher: WorkerLauncher, original: Worktree) -> Plan:
        """Finds the shapes and the checks. The original has been built and tested.

        Preflight adds the clock and the allowed findings, from `choose_clock`.
        """

    def choose_clock(
        self, launcher: WorkerLauncher, original: Worktree, plan: Plan, oracle: OracleClient
    ) -> ClockTrial:
        """Finds the best clock that can time the original."""

    def make_checker(
        self, launcher: WorkerLauncher, plan: Plan, oracle: OracleClient, original: Worktree
    ) -> CorrectnessChecker: ...

    def make_timer(self, launcher: WorkerLauncher, plan: Plan, oracle: OracleClient) -> PairTimer: ...

    def make_probes(self, launcher: WorkerLauncher, plan: Plan, harness: Harness) -> Probes: ...

    def passed_checks(self, plan: Plan, config: Config) -> list[str]:
        """Tells a reviewer what an accepted patch has been through, one check to a line."""
