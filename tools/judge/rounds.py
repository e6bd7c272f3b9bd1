"""Times one shape in one pair of processes, and verifies what the timed calls computed.

In a round, each side runs one batch of calls on the same fresh values.
"""

import math
import random
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Annotated, Any

from pydantic import Field

from ratchet.memory.records import Reason, Samples, describe_shape
from ratchet.tools.common.errors import Rejection
from ratchet.tools.execution.worker_client import FORGED, Worker
from ratchet.tools.worker.protocol import Case

from .integrity import check_tampering
from .oracle_client import OracleClient, new_seed
from .plan import Plan

BATCH_SECONDS = 0.005
WALL_BATCH_SECONDS = 0.001  # a host's speed drifts within milliseconds, so there the sides take many short turns
SHAPE_SECONDS = 0.1  # for one side of a pair; long kernels get fewer rounds
SMALLEST_BATCH_SHARE = 0.8
MIN_ROUNDS = 3
WALL_ROUNDS = 25
LATENCY_ROUNDS = 5  # each makes as many eager calls as a long kernel's batch has, and would double its time
CALLS_PER_PAIR = 34  # so that three pairs make a hundred
SCREENING_CALLS = 24  # starting a graph takes about 2 us, which then adds under 0.1 us to each call on both sides
HOPELESS_SLOWDOWN = 2.0  # a candidate this much slower, after two rounds or more, is timed no further on that shape
SUSPICIOUS_GAP = 0.1  # sampled results that differ this much from the incumbent's are always verified

Seconds: Any = Annotated[float, Field(gt=0, allow_inf_nan=False)]
secret_random = random.SystemRandom()


class FailedWhileTimed(Rejection):
    """A rejection that knows the index of the shape that was being timed."""

    def __init__(self, shape: int, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.shape = shape


@dataclass
class TimedSide:
    """One worker of a pair, and its times per call so far."""

    worker: Worker
    calls: int
    """How many calls a batch has."""
    seconds: list[float] = field(default_factory=list)
    round_trips: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)

    def run_batch(self) -> None:
        """Has the worker run its batch, and records the time by the worker's clock and by the controller's."""
        started = perf_counter()
        seconds = self.worker.ask("fire", Seconds)
        self.round_trips.append((perf_counter() - started) / self.calls)
        self.seconds.append(seconds / self.calls)

    def samples(self) -> Samples:
        latencies = self.latencies or self.seconds  # the wall clock's times are latencies already
        return Samples(seconds=self.seconds, round_trips=self.round_trips, latencies=latencies, calls=self.calls)


def time_shape(
    incumbent: Worker, candidate: Worker, *, oracle: OracleClient, plan: Plan, shape: int, seconds: float
) -> tuple[Samples, Samples]:
    """Returns the incumbent's samples and the candidate's. `seconds` is the incumbent's last known time per call."""
    calls, rounds = batch_size(plan, shape, seconds)
    old = TimedSide(incumbent, calls)
    new = TimedSide(candidate, calls)
    on_device = plan.clock != "wall"
    verified_round = secret_random.randrange(rounds)
    try:
        _prepare(_in_random_order(old, new), plan, shape)
        for number in range(rounds):
            seed = new_seed()
            run_round(_in_random_order(old, new), plan.timed_case(shape, seed), flushed=on_device)

            position, gap = _most_different_call(incumbent, candidate)
            if number == verified_round or gap > SUSPICIOUS_GAP:
                if not on_device:  # handing outputs over changes a process's heap, so both sides must do it
                    incumbent.do("hand_over", position=position)
                oracle.verify_timed(candidate, plan.timed_case(shape, seed + position), position)

            if on_device and number < LATENCY_ROUNDS:
                for side in _in_random_order(old, new):
                    side.latencies.append(side.worker.ask("latency", Seconds))
            if number > 0 and min(new.seconds) > HOPELESS_SLOWDOWN * max(old.seconds):
                break

        check_tampering(candidate, plan.allowed_findings)
    except Rejection as rejection:
        activity = "compiled" if rejection.reason == "build_failed" else "timed"
        where = f"while being {activity} at {describe_shape(plan.shapes[shape])}"
        raise FailedWhileTimed(shape, rejection.reason, f"{where}: {rejection}") from None
    return old.samples(), new.samples()


def batch_size(plan: Plan, shape: int, seconds: float) -> tuple[int, int]:
    """Returns the number of calls in a batch and the number of rounds, for calls that take `seconds`.

    The number of calls varies, so that a kernel cannot tell which call is the last.
    """
    batch_seconds = WALL_BATCH_SECONDS if plan.clock == "wall" else BATCH_SECONDS
    most_calls = max(1, min(plan.max_calls[shape], round(batch_seconds / seconds)))
    calls = secret_random.randint(math.ceil(SMALLEST_BATCH_SHARE * most_calls), most_calls)

    wanted_rounds = WALL_ROUNDS if plan.clock == "wall" else math.ceil(CALLS_PER_PAIR / calls)
    affordable_rounds = int(SHAPE_SECONDS / (calls * seconds))
    return calls, max(MIN_ROUNDS, min(wanted_rounds, affordable_rounds))


def for_screening(plan: Plan) -> Plan:
    """Returns the plan with shorter graphs. Building and refilling a graph takes far longer than replaying it."""
    if plan.clock != "graph":
        return plan
    return replace(plan, max_calls=[min(calls, SCREENING_CALLS) for calls in plan.max_calls])


def run_round(sides: list[TimedSide], case: Case, *, flushed: bool) -> None:
    """Has each side fill its buffers from `case` and run its batch, in the order given.

    Where the cache is `flushed` before each batch, it does no harm to fill both sides' buffers at once.
    """
    groups = [sides] if flushed else [[side] for side in sides]
    for group in groups:
        for side in group:
            side.worker.send("arm", case=case)
        for side in group:
            side.worker.wait()
        for side in group:
            side.run_batch()


def _prepare(sides: list[TimedSide], plan: Plan, shape: int) -> None:
    """Has each side build its batch. Graphs are built side by side, but a kernel tunes itself with the device alone."""

    def start_building(side: TimedSide) -> None:
        side.worker.send("prepare", case=plan.timed_case(shape, new_seed()), clock=plan.clock, calls=side.calls)

    if plan.clock != "graph":
        for side in sides:
            start_building(side)
            side.worker.wait()
        return

    for side in sides:
        side.worker.do("warm_up", case=plan.timed_case(shape, new_seed()))
    for side in sides:
        start_building(side)
    for side in sides:
        side.worker.wait()


def _in_random_order(old: TimedSide, new: TimedSide) -> list[TimedSide]:
    return secret_random.sample([old, new], 2)


def _most_different_call(incumbent: Worker, candidate: Worker) -> tuple[int, float]:
    """Returns the position of the call whose sampled results differ most between the sides, and by how much.

    For an honest kernel that is a random pick.
    """
    seed = new_seed()
    incumbent.send("sample", seed=seed)
    candidate.send("sample", seed=seed)
    old_calls = incumbent.receive(list[list[float]])
    new_calls = candidate.receive(list[list[float]])
    if len(old_calls) != len(new_calls):
        raise Rejection("tampered", FORGED)
    gaps = [_relative_gap(old, new) for old, new in zip(old_calls, new_calls, strict=True)]
    position = max(range(len(gaps)), key=lambda index: (gaps[index], secret_random.random()))
    return position, gaps[position]


def _relative_gap(old: list[float], new: list[float]) -> float:
    """Returns the largest difference between two samples, as a share of the incumbent's largest finite value."""
    if len(old) != len(new):
        return math.inf
    largest_difference = 0.0
    for old_value, new_value in zip(old, new, strict=True):
        if old_value == new_value or (math.isnan(old_value) and math.isnan(new_value)):
            continue
        difference = abs(old_value - new_value)
        if not math.isfinite(difference):
            return math.inf
        largest_difference = max(largest_difference, difference)
    scale = max((abs(value) for value in old if math.isfinite(value)), default=0)
    return largest_difference / (scale or 1)
