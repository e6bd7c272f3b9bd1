"""Times a candidate against the incumbent, in fresh pairs of processes."""

import math
import random
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Annotated, Any

from pydantic import Field

from ratchet.memory.records import Pair, Samples, describe_shape
from ratchet.tools.rejection import Rejection
from ratchet.tools.worker.protocol import Case
from ratchet.tools.workspace import Worktree

from .correctness import Layouts, Oracle, new_seed
from .integrity import Loaded, check_conduct, check_provenance
from .plan import Plan
from .rig import Rig, blame_candidate, blame_incumbent
from .workers import Worker

BATCH_SECONDS = 0.005
SHAPE_SECONDS = 0.2  # for one side of a pair; long kernels get fewer rounds
MIN_ROUNDS = 3
WALL_ROUNDS = 11  # the host's clock is noisy within a process too
CALLS_PER_PAIR = 34  # so that three pairs make a hundred
HOPELESS = 2.0  # a candidate this much slower, twice running, is timed no further on that shape
SUSPICIOUS = 0.1  # sampled outputs that differ this much from the incumbent's are always verified

Seconds: Any = Annotated[float, Field(gt=0, allow_inf_nan=False)]
chance = random.SystemRandom()


@dataclass
class Side:
    worker: Worker
    calls: int
    seconds: list[float] = field(default_factory=list)
    round_trips: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)

    def run_batch(self, seed: int) -> list[list[float]]:
        """Returns a few elements of each call's results."""
        self.worker.do("arm", seed=seed)
        started = perf_counter()
        seconds = self.worker.ask("fire", Seconds)
        self.round_trips.append((perf_counter() - started) / self.calls)
        self.seconds.append(seconds / self.calls)
        return self.worker.ask("sample", list[list[float]], seed=seed)

    def samples(self) -> Samples:
        latencies = self.latencies or self.seconds
        return Samples(seconds=self.seconds, round_trips=self.round_trips, latencies=latencies, calls=self.calls)


class Timer:
    def __init__(self, rig: Rig, plan: Plan, oracle: Oracle) -> None:
        self._rig, self._plan, self._oracle = rig, plan, oracle

    def pairs(self, incumbent: Worktree, candidate: Worktree, count: int) -> list[Pair]:
        """Each process keeps its own offset, so only a new pair of processes is a new observation."""
        rig = self._rig
        rig.stock(2 * count)
        with ExitStack() as stack:
            workers = [self._start_pair(stack, incumbent, candidate) for _ in range(count)]
            for worker in (worker for pair in workers for worker in pair):
                worker.wait()
            self._oracle.worker.wait()
            rig.pool.settle()
            pairs = []
            for old, new in workers:
                sides = [self._time_shape(old, new, shape) for shape in range(len(self._plan.shapes))]
                check_provenance(new.ask("loaded", Loaded), candidate, rig.workspace)
                pairs.append(Pair(incumbent=[side for side, _ in sides], candidate=[side for _, side in sides]))
                old.close()  # its memory is needed for the next pair
                new.close()
        return pairs

    def _start_pair(self, stack: ExitStack, incumbent: Worktree, candidate: Worktree) -> tuple[Worker, Worker]:
        sides = list(enumerate([(incumbent, blame_incumbent), (candidate, blame_candidate)]))
        chance.shuffle(sides)
        started = {side: stack.enter_context(self._rig.worker(tree, blame)) for side, (tree, blame) in sides}
        return started[0], started[1]

    def _time_shape(self, incumbent: Worker, candidate: Worker, shape: int) -> tuple[Samples, Samples]:
        plan = self._plan
        calls, rounds = self._size(shape)
        old, new = sides = [Side(incumbent, calls), Side(candidate, calls)]
        verified_round = chance.randrange(rounds)
        try:
            for side in chance.sample(sides, 2):
                side.worker.do("prepare", case=Case(shape, new_seed()), clock=plan.clock, calls=calls)
            for round_ in range(rounds):
                seed = new_seed()
                sampled = {side.worker: side.run_batch(seed) for side in chance.sample(sides, 2)}
                position, gap = _most_different(sampled[incumbent], sampled[candidate])
                if round_ == verified_round or gap > SUSPICIOUS:
                    self.verify(candidate, Case(shape, seed), position)
                if plan.clock != "wall":
                    for side in chance.sample(sides, 2):
                        side.latencies.append(side.worker.ask("latency", Seconds))
                if round_ and min(new.seconds) > HOPELESS * max(old.seconds):
                    break
            check_conduct(candidate, plan.habits)
        except Rejection as rejection:
            where = f"while being timed at {describe_shape(plan.shapes[shape])}"
            raise Rejection(rejection.reason, f"{where}: {rejection}") from None
        return old.samples(), new.samples()

    def verify(self, worker: Worker, batch: Case, position: int) -> None:
        """Checks one call of the batch that a worker has just run."""
        layouts = worker.ask("hand_over", Layouts, position=position)
        self._oracle.verify(replace(batch, seed=batch.seed + position), layouts)

    def _size(self, shape: int) -> tuple[int, int]:
        """Calls in a batch, and rounds. The count varies, so that a kernel cannot tell which call is the last."""
        plan = self._plan
        seconds = plan.seconds[shape]
        most = max(1, min(plan.max_calls[shape], round(BATCH_SECONDS / seconds)))
        calls = chance.randint(math.ceil(0.8 * most), most)
        wanted = WALL_ROUNDS if plan.clock == "wall" else math.ceil(CALLS_PER_PAIR / calls)
        return calls, max(MIN_ROUNDS, min(wanted, int(SHAPE_SECONDS / (calls * seconds))))


def _most_different(incumbent: list[list[float]], candidate: list[list[float]]) -> tuple[int, float]:
    """The call whose sampled results differ most. For an honest kernel that is a random pick."""
    if len(incumbent) != len(candidate):
        raise Rejection("tampered", "the worker's reply was forged")

    def gap(old: list[float], new: list[float]) -> float:
        differences = [abs(a - b) for a, b in zip(old, new, strict=False) if str(a) != str(b)]
        scale = max((abs(value) for value in old if math.isfinite(value)), default=0) or 1
        return max(differences, default=0) / scale if all(map(math.isfinite, differences)) else math.inf

    gaps = [gap(old, new) for old, new in zip(incumbent, candidate, strict=True)]
    position = max(range(len(gaps)), key=lambda at: (gaps[at], chance.random()))
    return position, gaps[position]
