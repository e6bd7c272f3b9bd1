"""Times a candidate against the incumbent, in fresh pairs of processes."""

import random
import time
from contextlib import ExitStack

from ratchet.memory.records import Pair
from ratchet.tools.rejection import Rejection
from ratchet.tools.workspace import Worktree

from .integrity import check_provenance
from .oracle import Oracle
from .plan import Plan
from .rig import Rig, blame_candidate, blame_incumbent
from .rounds import time_shape
from .strangers import Canary
from .worker import Worker

RETAKE_PAUSES = (0, 0, 1, 5, 20)  # seconds before each try


class Timer:
    def __init__(self, rig: Rig, plan: Plan, oracle: Oracle) -> None:
        self._rig, self._plan, self._oracle = rig, plan, oracle
        self.canary = Canary(oracle) if rig.device == "cuda" else None

    def pairs(self, incumbent: Worktree, candidate: Worktree, count: int) -> list[Pair]:
        """Each process keeps its own offset, so only a new pair of processes is a new observation."""
        pairs: list[Pair] = []
        for pause in RETAKE_PAUSES:
            if pause:
                self._rig.progress("waiting for another program to leave the GPU")
                time.sleep(pause)
            pairs += self._undisturbed_pairs(incumbent, candidate, count - len(pairs))
            if len(pairs) == count:
                return pairs
        raise Rejection("inconclusive", "another program kept using the GPU; wait for it, or choose another --device")

    def _undisturbed_pairs(self, incumbent: Worktree, candidate: Worktree, count: int) -> list[Pair]:
        station = self._rig.station
        station.stock(2 * count)
        with ExitStack() as stack:
            with station.hold(alone=False):
                workers = [self._start_pair(stack, incumbent, candidate) for _ in range(count)]
                for worker in (self._oracle.worker, *(worker for pair in workers for worker in pair)):
                    worker.wait()
            station.settle()
            with station.hold(alone=True):
                return [pair for old, new in workers if (pair := self._time_pair(old, new, candidate))]

    def _start_pair(self, stack: ExitStack, incumbent: Worktree, candidate: Worktree) -> tuple[Worker, Worker]:
        sides = list(enumerate([(incumbent, blame_incumbent), (candidate, blame_candidate)]))
        random.shuffle(sides)
        started = {side: stack.enter_context(self._rig.worker(tree, blame)) for side, (tree, blame) in sides}
        return started[0], started[1]

    def _time_pair(self, incumbent: Worker, candidate: Worker, tree: Worktree) -> Pair | None:
        sides = []
        for shape in range(len(self._plan.shapes)):
            if self._disturbed():
                return None
            sides.append(time_shape(incumbent, candidate, self._oracle, self._plan, shape))
        check_provenance(candidate, tree, self._rig.workspace)
        for worker in (incumbent, candidate):
            worker.do("release")  # its memory is needed for the next pair
        return (
            None
            if self._disturbed()
            else Pair(incumbent=[old for old, _ in sides], candidate=[new for _, new in sides])
        )

    def _disturbed(self) -> bool:
        return self.canary is not None and self.canary.disturbed()
