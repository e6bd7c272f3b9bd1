"""Has the oracle check a candidate's results."""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ratchet.memory.records import NumericalError
from ratchet.tools.rejection import Rejection
from ratchet.tools.worker.protocol import Case, Clock
from ratchet.tools.workspace import Worktree

from .plan import Check, Plan
from .rig import Rig, blame_oracle
from .worker import Worker

Layouts = dict[str, dict[str, Any]]


def new_seed() -> int:
    return secrets.randbits(62)


class Oracle:
    """One long-lived process on the original tree, started again after any trouble."""

    def __init__(self, rig: Rig, original: Worktree, plan: Plan) -> None:
        self._rig, self._original, self._plan = rig, original, plan
        self._life = ExitStack()
        self._worker: Worker | None = None

    @property
    def worker(self) -> Worker:
        if self._worker is None:
            self._worker = self._life.enter_context(self._rig.worker(self._original, blame_oracle, oracle=True))
        return self._worker

    def verify_call(self, worker: Worker, case: Case) -> NumericalError:
        """Has a worker make one checked call, and judges it."""
        return self._verify(case, lambda: worker.ask("call", Layouts, case=case))

    def verify_timed(self, worker: Worker, case: Case, position: int) -> None:
        """Judges one call of the batch that a worker has just run."""
        self._verify(case, lambda: worker.ask("hand_over", Layouts, position=position))

    def verify_batch(self, worker: Worker, case: Case) -> float:
        """Has a worker run its prepared batch, and judges the first call. Returns the batch's seconds."""
        worker.do("arm", case=case)
        seconds = worker.ask("fire", float)
        self.verify_timed(worker, case, 0)
        return seconds

    def close(self) -> None:
        self._worker = None
        self._life.close()

    def _verify(self, case: Case, put_on_tray: Callable[[], Layouts]) -> NumericalError:
        tolerance = self._rig.target.config.tolerance
        self.worker.send("expect", case=case, reference=self._plan.reference, tolerance=tolerance)
        return self.worker.ask("verify", NumericalError, layouts=put_on_tray())


def run_checks(candidate: Worker, oracle: Oracle, checks: list[Check]) -> NumericalError:
    """Returns the largest error on the visible cases. Raises at the first failure."""
    worst = NumericalError()
    for check, case in _seeded(checks):
        try:
            error = oracle.verify_call(candidate, case)
        except Rejection as rejection:
            raise _placed(rejection, check, survived=candidate.alive) from None
        if check.visible:
            worst = worst.joined(error)
    return worst


def run_as_timed(
    candidate: Worker, oracle: Oracle, checks: list[Check], clock: Clock
) -> tuple[Check, Rejection] | None:
    """Makes the checks the way that timed calls are made, since a kernel can tell the two apart. Returns a failure."""
    prepared = None
    for check, case in _seeded(checks):
        try:
            if prepared != (case.shape, case.resized):
                prepared = (case.shape, case.resized)
                candidate.do("prepare", case=Case(case.shape, new_seed(), case.resized), clock=clock, calls=1)
            oracle.verify_batch(candidate, case)
        except Rejection as rejection:
            timed = replace(check, description=f"{check.description}, called as for timing")
            return check, _placed(rejection, timed, survived=candidate.alive)
    return None


def _seeded(checks: list[Check]) -> Iterator[tuple[Check, Case]]:
    seed = new_seed()
    for check in checks:
        if not check.case.redrawn and check.case.variation != "poke":  # those two amend the call before them
            seed = new_seed()
        yield check, replace(check.case, seed=seed)


def _placed(rejection: Rejection, check: Check, *, survived: bool) -> Rejection:
    reason, detail = rejection.reason, str(rejection)
    if not check.visible and reason in ("crashed", "build_failed"):
        detail = re.sub(
            r"(?<!line )(?<!signal )(?<![\w.])\d[\d.]*", "#", detail
        )  # the kernel's words may quote the case
        reason = "incorrect" if survived else reason  # it raised an error where the original gives a result
    return Rejection(reason, f"{check.description}: {detail}")
