"""Speedup over iterations. Across, places are percentages, so the chart fits any screen without shrinking its text."""

import math
from dataclasses import dataclass
from itertools import count

from ratchet.memory.records import Experiment, Timing

TOP, BOTTOM = 22, 212  # of the plot, in pixels
LOWEST = 0.5  # anything slower is drawn at the bottom, or it would flatten the rest
MAX_MARKS = 600
MAX_TICKS = 6
LEVEL_GAP = 26  # pixels


@dataclass(frozen=True)
class Mark:
    x: float
    y: float | None
    """None for an attempt that was never timed."""
    experiment: Experiment


@dataclass(frozen=True)
class Chart:
    marks: list[Mark]
    stairs: list[tuple[float, float, float, float]]
    """The incumbent's speedup: lines from x and y to x and y."""
    levels: list[tuple[float, float]]
    ticks: list[tuple[float, int]]
    final: tuple[float, float, float] | None
    """The heights of the final measurement, and of its interval's ends."""
    bottom: int = BOTTOM


def chart(experiments: list[Experiment], overall: Timing | None) -> Chart:
    """An attempt was timed against the incumbent of its day, so its height is that ratio times the steps before."""
    best, heights = 1.0, []
    for experiment in experiments:
        heights.append(speedup * best if (speedup := experiment.verdict.speedup) else None)
        best *= speedup if speedup and experiment.verdict.accepted else 1
    known = [1.0, *filter(None, heights), *(overall.interval if overall else ())]
    low, high = max(min(*known, 0.99), LOWEST), max(*known, 1.05)

    def x(number: float) -> float:
        return round(100 * number / (1.03 * len(experiments) + 0.3), 2)

    def y(speedup: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * math.log(max(speedup, low) / low) / math.log(high / low), 1)

    marks = [
        Mark(x(number), y(height) if height else None, experiment)
        for number, (experiment, height) in enumerate(zip(experiments, heights, strict=True), 1)
        if experiment.verdict.accepted or number % math.ceil(len(experiments) / MAX_MARKS) == 0
    ]
    stairs, left, level = [], 0.0, y(1)
    for mark in marks:
        if mark.experiment.verdict.accepted and mark.y:
            stairs += [(left, level, mark.x, level), (mark.x, level, mark.x, mark.y)]
            left, level = mark.x, mark.y
    levels = [1.0]
    for speedup in _round_speedups(low, high):
        if all(abs(y(speedup) - y(other)) >= LEVEL_GAP for other in levels):
            levels.append(speedup)
    step = next(
        size * 10**power for power in count() for size in (1, 2, 5) if MAX_TICKS * size * 10**power >= len(heights)
    )
    return Chart(
        marks=marks,
        stairs=[*stairs, (left, level, 100, level)],
        levels=[(y(speedup), speedup) for speedup in levels],
        ticks=[(x(number), number) for number in range(step, len(experiments) + 1, step)],
        final=(y(overall.speedup), y(overall.interval[0]), y(overall.interval[1])) if overall else None,
    )


def _round_speedups(low: float, high: float) -> list[float]:
    """The roundest first."""
    coarse = [size * 10.0**power for size in (1, 2, 5, 3, 1.5) for power in range(-1, 5)]
    steps = (50, 20, 10) if high / low > 1.4 else (10, 5, 2)
    fine = [hundredths / 100 for step in steps for hundredths in range(step, 300, step)]
    return [speedup for speedup in coarse + fine if low <= speedup <= high]
