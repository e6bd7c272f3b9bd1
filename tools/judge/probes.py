"""Finds out what a task's kernel does when it is called. This guides a proposer, and decides no verdict."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ratchet.tools.common.analysis import OUTSIDE_OPERATORS
from ratchet.tools.common.errors import HarnessError, Rejection
from ratchet.tools.execution.launcher import WorkerLauncher, blame_candidate
from ratchet.tools.execution.worker_client import Worker
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.worker.protocol import WHOLE_CALL, Case

from .harness import Harness
from .oracle_client import new_seed
from .plan import Plan
from .target_kind import KernelRow, SizesByFunction

T = TypeVar("T")


class TaskProbes:
    """Implements `Probes` with fresh workers. Profiles and function names are cached."""

    def __init__(self, launcher: WorkerLauncher, plan: Plan, harness: Harness) -> None:
        self._launcher = launcher
        self._harness = harness
        self._shapes = range(len(plan.shapes))
        self._profiles: dict[tuple[str, int], list[KernelRow]] = {}
        self._functions: dict[str, set[str]] = {}

    def profile(self, commit: str, shape: int) -> list[KernelRow]:
        if (commit, shape) not in self._profiles:
            self._launcher.progress("profiling")
            self._with_worker(commit, partial(self._profile_in, shape))
        return self._profiles[commit, shape]

    def functions_used(self, commit: str) -> set[str]:
        if commit not in self._functions:
            self._with_worker(commit, self._trace_in)
        return self._functions[commit]

    def argument_sizes(self, commit: str) -> list[SizesByFunction]:
        def ask_sizes(tree: Worktree, worker: Worker) -> list[SizesByFunction]:
            return [worker.ask("sizes", SizesByFunction, case=Case(shape, new_seed())) for shape in self._shapes]

        return self._with_worker(commit, ask_sizes)

    def _profile_in(self, shape: int, tree: Worktree, worker: Worker) -> None:
        with self._launcher.pool.lock(exclusive=True):
            rows = worker.ask("profile", list[KernelRow], case=Case(shape, new_seed()))
        self._profiles[tree.commit, shape] = [_labelled(row) for row in rows]
        # A brief or the tuner asks for the functions next, and another worker would cost more than the answer.
        has_run_every_shape = tree.launches_proved
        if has_run_every_shape and tree.commit not in self._functions:
            with suppress(Rejection, HarnessError):
                self._trace_in(tree, worker)

    def _trace_in(self, tree: Worktree, worker: Worker) -> None:
        names_by_shape = [worker.ask("trace", list[str], case=Case(shape, new_seed())) for shape in self._shapes]
        self._functions[tree.commit] = set().union(*names_by_shape)

    def _with_worker(self, commit: str, work: Callable[[Worktree, Worker], T]) -> T:
        launcher = self._launcher

        def run(tree: Worktree) -> T:
            with launcher.pool.lock(exclusive=False), launcher.worker(tree, blame_candidate) as worker:
                worker.wait()
                return work(tree, worker)

        return self._harness.with_tree(commit, run)


def _labelled(row: KernelRow) -> KernelRow:
    """Gives the row of the range around a call a name that tells a reader what it holds."""
    if row.name == WHOLE_CALL:
        return row.model_copy(update={"name": OUTSIDE_OPERATORS})
    return row
