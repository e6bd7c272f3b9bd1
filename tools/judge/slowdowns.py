"""Finds a hidden shape, near a visible one, that a patch has made slow. It warns, and decides nothing."""

from collections.abc import Callable

from ratchet.memory.records import Timing
from ratchet.tools.worker.protocol import Clock

from .plan import Check

OVER_VISIBLE = 2.5
OVER_INCUMBENT = 1.25
SMALL_KEY = 8  # below this, a neighbouring size is a problem of quite another size
LONE_CALL_US = {"graph": 10, "events": 100, "wall": 100}  # what a batch of one call costs beyond the call

Timed = list[tuple[Check, float]]
"""Cases with their seconds."""


def slowdown_warnings(
    timed: Timed, timing: Timing, clock: Clock, time_incumbent: Callable[[list[Check]], Timed]
) -> list[str]:
    """An odd size can be slow for the incumbent too. That is not the patch's doing, so it gets no warning."""
    suspects = [(check, seconds) for check, seconds in timed if _looks_slow(check, seconds, timing, clock)]
    if not suspects:
        return []
    if not (before := time_incumbent([check for check, _ in suspects])):
        check, seconds = suspects[0]
        return [_warning(check, seconds, f"{timing.shapes[check.case.shape].incumbent_us:.0f} us on the visible one")]
    return [
        _warning(check, seconds, f"{1e6 * usual:.0f} us there")
        for (check, seconds), (_, usual) in zip(suspects, before, strict=True)
        if seconds > OVER_INCUMBENT * usual
    ][:1]


def _looks_slow(check: Check, seconds: float, timing: Timing, clock: Clock) -> bool:
    nearby = check.stage == "near" and min(check.case.resized.values(), default=0) > SMALL_KEY
    return nearby and 1e6 * seconds > OVER_VISIBLE * timing.shapes[check.case.shape].incumbent_us + LONE_CALL_US[clock]


def _warning(check: Check, seconds: float, incumbent_time: str) -> str:
    return f"Slow {check.description}: {1e6 * seconds:.0f} us, and the incumbent takes {incumbent_time}."
