"""Coordinate descent over knobs, as a function of a measurement."""

from collections.abc import Callable, Iterable

from .knobs import Knob, Setting

Measure = Callable[[Setting], float | None]
"""A setting's speedup: 0 if it fails, and None once no more can be measured."""

PATIENCE = 2  # steps without a gain, since one may be noise or a plateau
CLEARLY_WORSE = 0.9


def descend(knobs: list[Knob], measure: Measure, margin: float, start: Setting | None = None) -> Setting:
    """Walks each knob up, or else down, while that gains more than `margin`, and repeats until nothing does."""
    best = {knob: knob.current for knob in knobs} | (start or {})
    score = measure(best) or 0.0

    def walk(knob: Knob, values: Iterable[int]) -> bool:
        nonlocal best, score
        misses, moved = 0, False
        for value in values:
            if (speedup := measure(best | {knob: value})) is None:
                break
            if speedup > score * (1 + margin):
                best, score, misses, moved = best | {knob: value}, speedup, 0, True
            elif not knob.declared and ((misses := misses + 1) == PATIENCE or speedup < score * CLEARLY_WORSE):
                break
        return moved

    def improve(knob: Knob) -> bool:
        above = [value for value in knob.values if value > best[knob]]
        below = [value for value in reversed(knob.values) if value < best[knob]]
        return walk(knob, above + below) if knob.declared else walk(knob, above) or walk(knob, below)

    while sum(map(improve, knobs)):
        pass
    return best
