"""Has a worktree's Triton kernels compiled for all cases at once, on all cores, and outside the device's queue.

This only fills a cache. Whatever it misses is compiled when it is first launched, and no check relies on it.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from pydantic import BaseModel

from ratchet.tools.common.errors import HarnessError, Rejection
from ratchet.tools.execution.launcher import PersistentWorker, WorkerLauncher, blame_candidate
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.tables.trials import Choice
from ratchet.tools.worker.protocol import Case, compile_patience

from .cases import VARIATIONS
from .oracle_client import new_seed

DEVICES = ("cuda",)  # on a CPU, Triton only interprets
VALUE_VARIATIONS = ("plain", "poke", "displace", *VARIATIONS)


class SlowCompile(BaseModel):
    """A kernel on which the compiler was stopped."""

    name: str
    seconds: float
    labels: list[str]
    """The commits, or a table's settings, that launch it."""

    def rejection(self) -> Rejection:
        return Rejection("timeout", f"the compiler hangs, or is very slow: {self.name} took over {self.seconds:.0f} s")


class AheadCompiler:
    """Drives one worker in the role of worker/precompiler.py. Call `find` for the cases, and then `compile`."""

    def __init__(self, launcher: WorkerLauncher, tree: Worktree) -> None:
        self._launcher = launcher
        self._worker = PersistentWorker(launcher, tree, blame_candidate, role="precompiler")
        self.applies = launcher.device in DEVICES and _launches_triton(launcher, tree.commit)
        self.active = self.applies
        """False if there is nothing to compile, or if the worker has failed. Every method then does nothing."""

    def start(self) -> None:
        """Has the worker load the worktree, without waiting for it."""
        if self.active:
            self._worker.start()

    def find(self, cases: Iterable[Case]) -> None:
        """Finds the kernels that the cases launch. Raises `Rejection` if the worktree's import hangs."""
        if not self.active:
            return
        with self._launcher.pool.stopwatch.doing("compile"), self._launcher.pool.lock(exclusive=False):
            with self._giving_up_on_failure(raise_timeout=True):
                self._worker.worker.wait()
            commit = self._worker.tree.commit
            for case in distinct_launches(cases):
                if self.active and case.placement != "distant":  # that one needs the memory of the whole device
                    # A call may wait for a result of a launch that was skipped, so even a timeout says nothing.
                    with self._giving_up_on_failure(raise_timeout=False):
                        self._worker.worker.do("find_kernels", case=replace(case, seed=new_seed()), label=commit)

    def find_choices(self, case: Case, choices: Mapping[str, Choice]) -> None:
        """Finds the kernels that a table's settings launch on a case. `choices` has them by label."""
        if not self.active:
            return
        pool = self._launcher.pool
        with (
            pool.stopwatch.doing("compile"),
            pool.lock(exclusive=False),
            self._giving_up_on_failure(raise_timeout=False),
        ):
            self._worker.worker.do("find_choice_kernels", case=case, choices=choices)

    def reload(self) -> None:
        """Has the worker import the worktree's files again, and keep the kernels that it has found so far."""
        if self.active:
            with self._launcher.pool.lock(exclusive=False), self._giving_up_on_failure(raise_timeout=False):
                self.active = self._worker.worker.ask("reload", bool)

    def compile(self) -> list[SlowCompile]:
        """Compiles the kernels that were found, and returns those that took longer than the target's `timeout`."""
        started = time.monotonic()
        too_slow = self._compile(self._launcher.target.config.timeout, impatient=False)
        if not too_slow:
            self._launcher.longest_compile = max(self._launcher.longest_compile, time.monotonic() - started)
        return too_slow

    def compile_table_settings(self) -> list[SlowCompile]:
        """Does as `compile`, but also gives up on a kernel that takes many times as long as most others."""
        return self._compile(self._launcher.target.config.timeout, impatient=True)

    def compile_knob_settings(self) -> list[SlowCompile]:
        """Does as `compile`, but gives up on a kernel that takes many times as long as most others, or as any draft.

        The second limit also holds for a setting that has no others beside it.
        """
        timeout = min(self._launcher.target.config.timeout, compile_patience(self._launcher.longest_compile))
        return self._compile(timeout, impatient=True)

    def close(self) -> None:
        self._worker.close()

    def _compile(self, timeout: float, *, impatient: bool) -> list[SlowCompile]:
        if not self.active:
            return []
        self._launcher.progress("compiling")
        with self._launcher.pool.stopwatch.doing("compile"), self._giving_up_on_failure(raise_timeout=False):
            return self._worker.worker.ask(
                "compile_kernels", list[SlowCompile], processes=usable_cores(), timeout=timeout, impatient=impatient
            )
        return []

    @contextmanager
    def _giving_up_on_failure(self, *, raise_timeout: bool) -> Iterator[None]:
        try:
            yield
        except (Rejection, HarnessError) as error:
            self.active = False
            self._worker.close()
            if raise_timeout and isinstance(error, Rejection) and error.reason == "timeout":
                raise


def distinct_launches(cases: Iterable[Case]) -> list[Case]:
    """Leaves out each case that differs from an earlier one only in its values, which seldom choose a kernel."""
    distinct: list[Case] = []
    for case in cases:
        changes_only_values = case.variation in VALUE_VARIATIONS and case.placement == "as_drawn"
        plain = Case(case.shape, resized=case.resized) if changes_only_values else replace(case, seed=0)
        if plain not in distinct:
            distinct.append(plain)
    return distinct


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def _launches_triton(launcher: WorkerLauncher, commit: str) -> bool:
    """Tells whether the editable code uses Triton itself. torch.compile would cache what skipped launches teach it."""
    target = launcher.target
    is_table = target.config.table is not None  # a table is no code, so its task must tell
    sources = [target.task_source] if is_table else list(launcher.workspace.repository.editable(commit).values())
    return any("triton" in source for source in sources) and not any("torch.compile" in source for source in sources)
