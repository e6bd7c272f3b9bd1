"""The least time that a shape can take, and which shape has the most to gain by reaching it."""

import math
from collections.abc import Sequence

from ratchet.memory.records import Record

MAX_SHARE_OF_FLOOR = 1.05
"""A floor is measured, so noise lets a call seem this much faster. A call that is faster still proves it wrong."""
AT_FLOOR = 1.1
"""A call that takes at most so many times its floor has little left to gain."""
LAUNCH_BOUND = 2  # a copy that takes less than so many empty launches is mostly the launch
LISTED_SHAPES = 10


class Floor(Record):
    """Three limits on the time of one shape's call. The longest of them is the shape's floor, or roofline."""

    bytes_moved: int
    """The bytes of the outputs, and of the parts of the arguments that the call needs."""
    flops: float
    """The arithmetic of the call's matrix products, attention and convolutions."""
    memory_us: float
    """The time of a plain kernel that moves `bytes_moved`."""
    arithmetic_us: float
    """The time of `flops` at the best rate of the device's matrix units."""
    launch_us: float
    """The time of a call that launches one kernel, which does next to nothing."""

    @property
    def has_tiny_copy(self) -> bool:
        """Whether `memory_us` is mostly a launch and its latency. It is then no limit, as a leaner kernel beats it."""
        return self.memory_us < LAUNCH_BOUND * self.launch_us

    @property
    def microseconds(self) -> float:
        return max(self.arithmetic_us, self.launch_us if self.has_tiny_copy else self.memory_us)

    @property
    def cause(self) -> str:
        """What sets the floor: `arithmetic`, `bytes` or `launch`."""
        if self.arithmetic_us == self.microseconds:
            return "arithmetic"
        return "launch" if self.has_tiny_copy else "bytes"

    def times_over(self, seconds: float) -> float:
        """Returns how many times longer than the floor a call of so many seconds is."""
        return 1e6 * seconds / self.microseconds

    def is_beaten_by(self, seconds: float) -> bool:
        """Tells whether a call is so fast that this floor must be wrong."""
        return self.microseconds > MAX_SHARE_OF_FLOOR * 1e6 * seconds


def is_near_floor(share: float) -> bool:
    """Tells whether a call has about reached its floor, without beating it. `share` is the floor over the time."""
    return 1 / AT_FLOOR <= share <= MAX_SHARE_OF_FLOOR


def by_possible_gain(seconds: Sequence[float], weights: Sequence[float], floors: Sequence[Floor]) -> list[int]:
    """Returns the shapes' indices, starting with the one that would add most to the speedup by reaching its floor.

    The speedup is a weighted geometric mean, so a shape adds its weight times the logarithm of its own speedup.
    Among equals, and if there are no floors, the slowest shape comes first.
    """

    def possible_gain(shape: int) -> tuple[float, float]:
        speedup = max(floors[shape].times_over(seconds[shape]), 1) if floors else 1
        return weights[shape] * math.log(speedup), seconds[shape]

    return sorted(range(len(seconds)), key=possible_gain, reverse=True)


def describe_floors(seconds: Sequence[float], weights: Sequence[float], floors: Sequence[Floor]) -> str:
    """Returns a sentence that sets the incumbent's `seconds` beside each shape's floor."""
    parts = []
    for shape in by_possible_gain(seconds, weights, floors)[:LISTED_SHAPES]:
        floor = floors[shape]
        if floor.is_beaten_by(seconds[shape]):
            parts.append(f"shape {shape} beats its floor, which is therefore wrong")
        else:
            times_over = floor.times_over(seconds[shape])
            parts.append(
                f"shape {shape} takes {times_over:.1f}x its floor of {floor.microseconds:.1f} us ({floor.cause})"
            )
    return f"The incumbent, with the most to gain first: {'; '.join(parts)}."
