"""The controller's end of the oracle: has it judge what another worker computed."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ratchet.memory.records import NumericalError
from ratchet.tools.worker.protocol import Case
from ratchet.tools.workspace import Worktree

from .plan import Plan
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
