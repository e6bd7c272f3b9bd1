"""Times a task's candidate against the incumbent, in pairs of processes."""

import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from ratchet.memory.records import Pair, Samples, describe_shape
from ratchet.tools.common.errors import Rejection, needing_memory
from ratchet.tools.execution.launcher import PersistentWorker, WorkerLauncher, blame_candidate, blame_incumbent
from ratchet.tools.execution.worker_client import Worker
from ratchet.tools.source.worktree import Worktree

from .contention import ContentionDetector
from .integrity import check_provenance
from .launches import check_launches
from .oracle_client import OracleClient
from .plan import Plan
from .rounds import for_screening, time_shape

RETRY_PAUSES = (0, 0, 1, 5, 20)  # seconds before each try

WorkerPair = tuple[Worker, Worker]
"""The incumbent's worker and the candidate's."""
StartWorkers = Callable[[ExitStack, int], list[WorkerPair]]
"""Gets the given number of pairs of workers, for as long as the stack lasts."""


class TaskTimer:
    """Implements `PairTimer` with workers."""

    def __init__(self, launcher: WorkerLauncher, plan: Plan, oracle: OracleClient) -> None:
        self._launcher = launcher
        self._plan = plan
        contention = ContentionDetector(oracle) if launcher.device == "cuda" else None
        self._meter = PairMeter(launcher, plan, oracle, contention)
        self._screening_meter = PairMeter(launcher, for_screening(plan), oracle, contention)

    def pairs(self, incumbent: Worktree, candidate: Worktree, seconds: list[float], count: int) -> list[Pair]:
        def start_fresh(stack: ExitStack, missing: int) -> list[WorkerPair]:
            self._launcher.pool.stock(2 * missing)
            return [self._start_pair(stack, incumbent, candidate) for _ in range(missing)]

        if self._launcher.pool.has_few_queues:  # each pair ends before the next one starts
            return [pair for _ in range(count) for pair in self._meter.measure(start_fresh, candidate, seconds, 1)]
        return self._meter.measure(start_fresh, candidate, seconds, count)

    def screen(self, incumbent: PersistentWorker, candidate: PersistentWorker, seconds: list[float]) -> list[Pair]:
        """Measures one pair. Graph replays hardly differ between processes, so that clock reuses the given workers."""
        if self._plan.clock != "graph":
            return self.pairs(incumbent.tree, candidate.tree, seconds, count=1)
        try:
            return self.screen_in(incumbent, candidate, seconds)
        finally:
            if self._launcher.pool.has_few_queues:
                incumbent.close()

    def screen_in(self, incumbent: PersistentWorker, candidate: PersistentWorker, seconds: list[float]) -> list[Pair]:
        """Measures one pair in the workers that are given."""

        def reuse(stack: ExitStack, missing: int) -> list[WorkerPair]:
            return [(stack.enter_context(incumbent.in_use()), stack.enter_context(candidate.in_use()))]

        return self._screening_meter.measure(reuse, candidate.tree, seconds, count=1)

    def _start_pair(self, stack: ExitStack, incumbent: Worktree, candidate: Worktree) -> WorkerPair:
        """Starts two workers in random order, so that neither side gains from being first."""
        sides = [("incumbent", incumbent, blame_incumbent), ("candidate", candidate, blame_candidate)]
        random.shuffle(sides)
        workers = {}
        for side, tree, blame in sides:
            workers[side] = stack.enter_context(self._launcher.worker(tree, blame))
        return workers["incumbent"], workers["candidate"]


class PairMeter:
    """Measures pairs of workers by one plan. A pair that another program on the GPU disturbed is measured again."""

    def __init__(
        self, launcher: WorkerLauncher, plan: Plan, oracle: OracleClient, contention: ContentionDetector | None
    ) -> None:
        self._launcher = launcher
        self._plan = plan
        self._oracle = oracle
        self._contention = contention

    def measure(self, start: StartWorkers, candidate: Worktree, seconds: list[float], count: int) -> list[Pair]:
        """Retries until it has `count` pairs that were not disturbed."""
        pairs: list[Pair] = []
        for pause in RETRY_PAUSES:
            if pause:
                self._launcher.progress("waiting for another program to leave the GPU")
                time.sleep(pause)
            pairs += self._measure_once(start, candidate, seconds, count - len(pairs))
            if len(pairs) == count:
                return pairs
        raise Rejection("inconclusive", "another program kept using the GPU; wait for it, or choose another --device")

    def _measure_once(self, start: StartWorkers, candidate: Worktree, seconds: list[float], count: int) -> list[Pair]:
        """Measures `count` pairs, and returns those that were not disturbed."""
        pool = self._launcher.pool
        with pool.stopwatch.doing("timing"), ExitStack() as stack, pool.lock(exclusive=False):
            worker_pairs = start(stack, count)
            self._oracle.worker.wait()
            for old, new in worker_pairs:
                old.wait()
                new.wait()
            with pool.lock(exclusive=True):
                pairs = [self._time_pair(old, new, seconds) for old, new in worker_pairs]
            for _, new in worker_pairs:  # each must have run the code in its own worktree
                check_provenance(new, candidate, self._launcher.workspace)
                check_launches(new, candidate, self._launcher.workspace, self._plan.shapes)
        return [pair for pair in pairs if pair is not None]

    def _time_pair(self, incumbent: Worker, candidate: Worker, seconds: list[float]) -> Pair | None:
        """Times every shape, and returns None if disturbed. Other runs may have their turns between two shapes."""
        incumbent_samples = []
        candidate_samples = []
        for shape in range(len(self._plan.shapes)):
            measure = partial(self._time_shape, incumbent, candidate, shape, seconds[shape])
            samples = self._launcher.pool.measure(measure)
            if samples is None:
                return None
            incumbent_samples.append(samples[0])
            candidate_samples.append(samples[1])
        if self._disturbed():
            return None
        return Pair(incumbent=incumbent_samples, candidate=candidate_samples)

    def _time_shape(self, old: Worker, new: Worker, shape: int, seconds: float) -> tuple[Samples, Samples] | None:
        if self._disturbed():
            return None
        with needing_memory(f"while timing {describe_shape(self._plan.shapes[shape])}"):
            samples = time_shape(old, new, oracle=self._oracle, plan=self._plan, shape=shape, seconds=seconds)
        for worker in (old, new):
            worker.do("release")  # the next pair, or another run, may need the memory
        # Usually the test before the next shape covers the end of this one, but not if another run comes between.
        if self._launcher.pool.turns.is_overdue() and self._disturbed():
            return None
        return samples

    def _disturbed(self) -> bool:
        return self._contention is not None and self._contention.disturbed()
