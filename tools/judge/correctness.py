"""Has the oracle check a candidate's results."""

import secrets
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ratchet.memory.records import NumericalError
from ratchet.tools.rejection import Rejection
from ratchet.tools.worker.protocol import Case
from ratchet.tools.workspace import Worktree

from .plan import Check, Plan
from .rig import Rig, blame_oracle
from .workers import Worker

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

    def verify(self, case: Case, layouts: Layouts) -> NumericalError:
        """Judges the results that a worker has just put on the tray."""
        settings = {"reference": self._plan.reference, "tolerance": self._rig.target.config.tolerance}
        return self.worker.ask("verify", NumericalError, case=case, layouts=layouts, **settings)

    def close(self) -> None:
        self._worker = None
        self._life.close()


def run_checks(candidate: Worker, oracle: Oracle, checks: list[Check]) -> NumericalError:
    """Returns the largest error on the visible cases. Raises at the first failure."""
    worst, seed = NumericalError(), new_seed()
    for check in checks:
        if not check.case.redrawn and check.case.variation != "poke":  # those two amend the call before them
            seed = new_seed()
        case = replace(check.case, seed=seed)
        try:
            error = oracle.verify(case, candidate.ask("call", Layouts, case=case))
        except Rejection as rejection:
            # A kernel that refuses a case which the original handles is wrong, however politely it refuses.
            refused = not check.visible and rejection.reason in ("crashed", "build_failed") and candidate.alive
            raise Rejection("incorrect" if refused else rejection.reason, f"{check.description}: {rejection}") from None
        if check.visible:
            worst = worst.joined(error)
    return worst
