"""Takes a task's candidate through the planned checks."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from ratchet.memory.records import NumericalError
from ratchet.tools.common.errors import OutOfMemory, Rejection
from ratchet.tools.execution.launcher import PersistentWorker, WorkerLauncher, blame_candidate
from ratchet.tools.execution.worker_client import Worker
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.worker.protocol import Case

from .integrity import REUSES_OUTPUTS, check_provenance, check_tampering, reuses_outputs
from .oracle_client import OracleClient, new_seed
from .plan import Plan, PlannedCheck, TimedChecks

# Any number but that of a source line or a signal, or one inside a name.
NUMBER = re.compile(r"(?<!line )(?<!signal )(?<![\w.])\d[\d.]*")


class CheckFailed(Rejection):
    """A rejection that names the check that failed, and gives no hidden size or value away."""

    def __init__(self, check: PlannedCheck, cause: Rejection, *, worker_survived: bool, how: str = "") -> None:
        reason = cause.reason
        detail = str(cause)
        if check.stage != "visible" and reason in ("crashed", "build_failed"):
            detail = NUMBER.sub("#", detail)  # the kernel's own message may quote the hidden case
            if worker_survived:
                reason = "incorrect"  # it raised an error where the original gives a result
        super().__init__(reason, f"{check.description}{how}: {detail}")
        self.check = check


class TaskChecker:
    """Implements `CorrectnessChecker` by having the oracle verify a candidate's calls."""

    def __init__(self, launcher: WorkerLauncher, plan: Plan, oracle: OracleClient, original: Worktree) -> None:
        self._launcher = launcher
        self._plan = plan
        self._oracle = oracle
        self._original = original

    def check_near(self, candidate: PersistentWorker, seconds: list[float]) -> NumericalError:
        plan = self._plan
        self._launcher.progress("checking correctness")
        with self._using(candidate) as worker:
            check_tampering(worker, plan.allowed_findings)
            error = self._run(worker, plan.checks_of("visible"))
            self._run(worker, plan.checks_of("near"))
            check_tampering(worker, plan.allowed_findings)
            if REUSES_OUTPUTS not in plan.allowed_findings and reuses_outputs(worker, plan.sizes, seconds):
                raise Rejection("incorrect", "an output lies where an earlier one still does; each call needs its own")
            check_provenance(worker, candidate.tree, self._launcher.workspace)
        return error

    def check_far(self, candidate: PersistentWorker) -> list[str]:
        """Runs the checks that `check_near` has left. It warns of one for which there is no memory now."""
        self._launcher.progress("checking the other hidden cases")
        checks = self._plan.checks_of("far", "untimed")
        huge = [check for check in checks if check.case.placement == "distant"]
        with self._using(candidate) as worker:
            self._run(worker, self._plan.checks_of("larger"))
            check_tampering(worker, self._plan.allowed_findings)
            self._run(worker, [check for check in checks if check not in huge])
        unchecked = [check for check in huge if not self._run_if_it_fits(candidate, check)]
        return [f"Not checked {check.description}: too little of the GPU's memory was free." for check in unchecked]

    def check_as_timed(self, candidate: PersistentWorker) -> TimedChecks:
        """Checks the hidden cases as timed calls.

        A case does not count if the original fails it in this way too, such as by not being capturable there.
        """
        self._launcher.progress("checking the hidden cases as timed calls")
        checks = self._plan.timed_checks
        while True:
            try:
                return self._run_as_timed(candidate, checks)
            except CheckFailed as failure:
                original_passes = bool(self.time_checks(self._original, [failure.check]))
                if original_passes:
                    raise
                checks.remove(failure.check)

    def time_checks(self, tree: Worktree, checks: list[PlannedCheck]) -> TimedChecks:
        try:
            with closing(PersistentWorker(self._launcher, tree, blame_candidate)) as persistent:
                return self._run_as_timed(persistent, checks)
        except CheckFailed:
            return []

    def _run(self, worker: Worker, checks: list[PlannedCheck]) -> NumericalError:
        """Verifies an ordinary call for each check, and returns the largest error."""
        worst = NumericalError()
        for check, case in with_fresh_seeds(checks):
            try:
                error = self._oracle.verify_call(worker, case)
            except Rejection as cause:
                raise CheckFailed(check, cause, worker_survived=worker.alive) from None
            worst = worst.joined(error)
        return worst

    def _run_if_it_fits(self, candidate: PersistentWorker, check: PlannedCheck) -> bool:
        """Runs a check that needs tens of gigabytes, which other runs may have taken since preflight."""
        try:
            with self._launcher.pool.lock(exclusive=True), self._using(candidate) as worker:
                self._run(worker, [check])
                self._oracle.worker.do("release")
        except OutOfMemory:
            self._oracle.close()
            return False
        return True

    def _run_as_timed(self, persistent: PersistentWorker, checks: list[PlannedCheck]) -> TimedChecks:
        """Verifies a timed batch of one call for each check."""
        timed = []
        prepared_shape = None
        with self._using(persistent) as worker:
            for check, case in with_fresh_seeds(checks):
                shape = Case(case.shape, resized=case.resized)
                try:
                    if shape != prepared_shape:
                        worker.do("prepare", case=replace(shape, seed=new_seed()), clock=self._plan.clock, calls=1)
                        prepared_shape = shape
                    seconds = self._oracle.verify_batch(worker, case)
                    if case.resized:  # its time may lead to a warning, so take the better of two
                        seconds = min(seconds, self._oracle.verify_batch(worker, case))
                except Rejection as cause:
                    how = ", called as for timing"
                    raise CheckFailed(check, cause, worker_survived=worker.alive, how=how) from None
                timed.append((check, seconds))
        return timed

    @contextmanager
    def _using(self, persistent: PersistentWorker) -> Iterator[Worker]:
        """Shares the device's lock while the worker is in use, and has the worker free its memory afterwards."""
        with self._launcher.pool.lock(exclusive=False), persistent.in_use() as worker:
            yield worker
            worker.do("release")


def with_fresh_seeds(checks: list[PlannedCheck]) -> Iterator[tuple[PlannedCheck, Case]]:
    """Gives each check's case a new secret seed, unless it changes the previous call's arguments in place."""
    seed = new_seed()
    for check in checks:
        changes_previous_call = check.case.redrawn > 0 or check.case.variation == "poke"
        if not changes_previous_call:
            seed = new_seed()
        yield check, replace(check.case, seed=seed)
