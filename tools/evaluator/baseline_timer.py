"""Times a variant of the task in turns with the incumbent, in a fresh pair of processes, as a candidate is timed."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from ratchet.tools.execution.launcher import WorkerLauncher, blame_candidate
from ratchet.tools.execution.worker_client import Worker
from ratchet.tools.judge.harness import BuiltIncumbent
from ratchet.tools.judge.oracle_client import new_seed
from ratchet.tools.judge.plan import Plan
from ratchet.tools.judge.rounds import TimedSide, batch_size, run_round
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.worker.protocol import Case

MAX_ROUNDS = 9
MAX_COMPILE_SECONDS = 300
MAX_NOTE_CHARACTERS = 200


@dataclass(frozen=True)
class WorkerPair:
    """A worker that runs the incumbent, and one that runs a baseline."""

    incumbent: Worker
    baseline: Worker


class BaselineTimer:
    """Times baselines beside one incumbent. Absolute times drift, so each is measured as a ratio to the incumbent's.

    Batches are sized by `original_seconds`, as in the final measurement, since longer ones flatter a short kernel.
    """

    def __init__(
        self,
        launcher: WorkerLauncher,
        plan: Plan,
        original: Worktree,
        original_seconds: Sequence[float],
        incumbent: BuiltIncumbent,
    ) -> None:
        self.launcher = launcher
        self.plan = plan
        self._original = original
        self._original_seconds = original_seconds
        self.shapes = range(len(plan.shapes))
        self._incumbent = incumbent
        self._incumbent_samples: list[list[float]] = [[] for _ in self.shapes]

    @property
    def incumbent_is_original(self) -> bool:
        return self._incumbent.tree.commit == self._original.commit

    def incumbent_us(self, shape: int) -> float:
        """Returns the incumbent's median time beside all baselines so far, or else its last known time."""
        samples = self._incumbent_samples[shape]
        return 1e6 * (median(samples) if samples else self._incumbent.seconds[shape])

    @contextmanager
    def pair(self, setup_call: str) -> Iterator[WorkerPair]:
        """Starts two workers. The baseline's task ends with `setup_call` into tools/worker/baselines.py."""
        launcher = self.launcher
        with ExitStack() as stack:
            with launcher.pool.lock(exclusive=False):
                launcher.pool.stock(2)
                incumbent = stack.enter_context(launcher.worker(self._incumbent.tree, blame_candidate))
                baseline = stack.enter_context(self._baseline_worker(setup_call))
                incumbent.wait()
                baseline.wait()
            yield WorkerPair(incumbent, baseline)

    def ratios(self, pair: WorkerPair) -> list[float]:
        """Returns the baseline's time over the incumbent's, for each shape."""
        pool = self.launcher.pool
        with pool.lock(exclusive=True):
            return [pool.measure(partial(self._time_shape, pair, shape)) for shape in self.shapes]

    def best_us(self, worker: Worker, shape: int, calls: int) -> float:
        """Times one worker alone, in batches of so many calls. Returns its shortest time per call."""

        def shortest_seconds() -> float:
            side = TimedSide(worker, calls)
            worker.do("prepare", case=Case(shape, new_seed()), clock=self.plan.clock, calls=calls)
            for _ in range(MAX_ROUNDS):
                run_round([side], Case(shape, new_seed()), flushed=self.plan.clock != "wall")
            worker.do("release")
            return min(side.seconds)

        return 1e6 * self.launcher.pool.measure(shortest_seconds)

    def _time_shape(self, pair: WorkerPair, shape: int) -> float:
        clock = self.plan.clock
        calls, rounds = batch_size(self.plan, shape, self._original_seconds[shape])
        incumbent = TimedSide(pair.incumbent, calls)
        baseline = TimedSide(pair.baseline, calls)
        sides = [incumbent, baseline]
        for side in sides:
            side.worker.do("prepare", case=Case(shape, new_seed()), clock=clock, calls=calls)
        for _ in range(min(rounds, MAX_ROUNDS)):
            run_round(sides, Case(shape, new_seed()), flushed=clock != "wall")
            sides.reverse()
        for side in sides:
            side.worker.do("release")  # another run may have the next turn

        self._incumbent_samples[shape] += incumbent.seconds
        rounds_seconds = zip(incumbent.seconds, baseline.seconds, strict=True)
        return math.exp(median(math.log(theirs / ours) for ours, theirs in rounds_seconds))

    @contextmanager
    def _baseline_worker(self, setup_call: str) -> Iterator[Worker]:
        target = self.launcher.target
        ending = f"import ratchet_worker.baselines\nratchet_worker.baselines.{setup_call}\n"
        launcher = copy.copy(self.launcher)
        launcher.target = replace(
            target,
            task_source=f"{target.task_source}\n{ending}",
            config=target.config.model_copy(update={"build_timeout": MAX_COMPILE_SECONDS}),
        )
        with launcher.worker(self._original, blame_candidate) as worker:
            yield worker


def cause_of(error: Exception) -> str:
    """Returns the last line of an error, shortened to fit in a note."""
    return str(error).strip().rpartition("\n")[2][:MAX_NOTE_CHARACTERS]
