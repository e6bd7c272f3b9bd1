"""Pure functions that read a run's prospects from its experiments."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from ratchet.memory.records import Experiment, Verdict
from ratchet.tools.profile.floor import is_near_floor

CORRECT_BUT_REJECTED = ("not_faster", "inconclusive", "regression")
MAX_NEAR_MISSES = 6
RESTRUCTURING_ITERATIONS = 3
STALL_ITERATIONS = 3
TRIES_PER_DIRECTION = 3
MAX_DESIGNS = 3
ITERATIONS_PER_DESIGN = 3  # so that most of a run is left to refine the best one
DIRECTIONS = ("memory traffic", "parallelism", "algorithm", "data layout", "instructions", "launch overhead")
MIN_ROOFLINE_SHARE = 0.95
MIN_CPU_BYTES = 4 << 20  # below this, a copy on a CPU times only its caches and Python


def shows_gain(verdict: Verdict, min_gain: float) -> bool:
    """Whether a rejected patch probably gains something, but too little or too unsteadily to be proved alone."""
    timing = verdict.timing
    contradicted = verdict.cross_check and not verdict.cross_check.agrees
    if timing is None or contradicted:
        return False
    if verdict.reason == "inconclusive":
        return timing.speedup > 1
    return verdict.reason == "not_faster" and timing.interval[0] > 1 and timing.speedup > 1 + min_gain / 4


def near_misses(
    experiments: Sequence[Experiment], min_gain: float, remembered: Sequence[Experiment] = ()
) -> list[Experiment]:
    """Returns the rejected experiments that show a gain, best first. `remembered` are those of earlier runs.

    Only the last timing of a change counts, and a change that a later win contains is dropped.
    """
    misses: dict[tuple[str, ...], Experiment] = {}
    for experiment in [*remembered, *experiments]:
        verdict = experiment.verdict
        if verdict.accepted:
            accepted_lines = set(experiment.changed_lines)
            misses = {change: miss for change, miss in misses.items() if not accepted_lines.issuperset(change)}
        elif experiment.repairs:  # it was timed against an earlier incumbent
            continue
        elif experiment.origin != "near_misses" and shows_gain(verdict, min_gain):
            is_repetition = verdict.recalled and experiment.changed_lines in misses
            if not is_repetition:
                misses[experiment.changed_lines] = experiment
        elif misses and verdict.timing:
            misses.pop(experiment.changed_lines, None)
    best_first = sorted(misses.values(), key=lambda miss: -(miss.verdict.speedup or 1))
    return best_first[:MAX_NEAR_MISSES]


def overlap(first: Experiment, second: Experiment) -> bool:
    """Whether one change contains the other, so that together they are nothing new."""
    first_lines = set(first.changed_lines)
    second_lines = set(second.changed_lines)
    return first_lines <= second_lines or second_lines <= first_lines


def joint_gain(experiments: Sequence[Experiment]) -> float:
    """Returns what the experiments would gain together if their speedups multiplied, such as 0.02 for 2%."""
    return math.prod(experiment.verdict.speedup or 1 for experiment in experiments) - 1


def restructuring(experiments: Sequence[Experiment]) -> tuple[Experiment | None, int]:
    """Returns the restructuring to continue from, if there is one, and how many iterations it has left.

    A step that is incorrect or does not build uses up an iteration, and falls back on the step before.
    """
    source = None
    iterations_left = 0
    for experiment in experiments:
        continues = experiment.restructuring and experiment.verdict.reason in CORRECT_BUT_REJECTED
        if experiment.origin != "restructuring":
            if continues and iterations_left <= 0:
                source = experiment
                iterations_left = RESTRUCTURING_ITERATIONS
        elif continues:
            source = experiment
            iterations_left -= 1
        elif experiment.verdict.timing:  # it was accepted, or its proposer gave the restructuring up
            iterations_left = 0
        else:
            iterations_left -= 1
    if iterations_left <= 0:
        return None, 0
    return source, iterations_left


def stalled_for(experiments: Sequence[Experiment]) -> int:
    """Counts the proposer's iterations since the last win."""
    count = 0
    for experiment in experiments:
        if experiment.verdict.accepted:
            count = 0
        elif not experiment.automatic:
            count += 1
    return count


def opening_designs(iterations: int) -> int:
    """Returns how many different designs a run of this length opens with. A short run has no room to compare any."""
    designs = min(MAX_DESIGNS, iterations // ITERATIONS_PER_DESIGN)
    return designs if designs > 1 else 0


def next_design(experiments: Sequence[Experiment], taken: Sequence[int], designs: int) -> int:
    """Returns the number of the opening design to try next, or 0 if the opening is over.

    A design counts as tried once it has been timed, so one that did not work yet gets another try. `taken` are the
    designs of the iterations under way.
    """
    attempts = [experiment for experiment in experiments if experiment.origin == "incumbent" and not experiment.repairs]
    if len(attempts) >= 2 * designs or stalled_for(experiments) >= STALL_ITERATIONS:
        return 0
    tried = sum(attempt.verdict.timing is not None for attempt in attempts)
    number = tried + sum(map(bool, taken)) + 1
    return number if number <= designs else 0


def tries_on_plateau(experiments: Sequence[Experiment]) -> int:
    """Counts the iterations that have started from the incumbent since the run last stalled."""
    stalled = 0
    tries = 0
    for experiment in experiments:
        if experiment.verdict.accepted:
            stalled = 0
            tries = 0
        elif not experiment.automatic:
            if stalled >= STALL_ITERATIONS and experiment.origin == "incumbent":
                tries += 1
            stalled += 1
    return tries


def is_restart(experiments: Sequence[Experiment]) -> bool:
    """Whether the run has stalled, and the next iteration is the first in a new direction."""
    return stalled_for(experiments) >= STALL_ITERATIONS and tries_on_plateau(experiments) % TRIES_PER_DIRECTION == 0


def direction(experiments: Sequence[Experiment], taken: Sequence[str]) -> str:
    """Returns where the next iteration should look, or an empty string to leave that to the proposer.

    On a plateau, a direction gets several tries before the next one does. Each conversation beside the first gets a
    direction of its own. `taken` are the directions of the iterations under way.
    """
    is_stalled = stalled_for(experiments) >= STALL_ITERATIONS
    if not is_stalled and "" not in taken:
        return ""
    wins = sum(experiment.verdict.accepted for experiment in experiments)  # so that each plateau begins elsewhere
    first = (wins + tries_on_plateau(experiments) // TRIES_PER_DIRECTION) % len(DIRECTIONS)
    rotated = DIRECTIONS[first:] + DIRECTIONS[:first]
    return min(rotated, key=taken.count)


def share_of_roofline(
    seconds: Sequence[float], rooflines_us: Sequence[float | None], cpu_bytes: Sequence[int] | None
) -> float | None:
    """Returns the worst shape's share of its roofline if the shapes have reached theirs, and otherwise None.

    On a CPU, `cpu_bytes` gives the size of each shape's arguments and outputs.
    """
    if not rooflines_us or (cpu_bytes and min(cpu_bytes) < MIN_CPU_BYTES):
        return None
    shares = [(roofline_us or 0) / (1e6 * time) for roofline_us, time in zip(rooflines_us, seconds, strict=True)]
    if all(map(is_near_floor, shares)) and geometric_mean(shares) >= MIN_ROOFLINE_SHARE:
        return min(shares)
    return None
