"""What the controller and the workers say to each other. Both sides import this, so it must not import torch."""

from dataclasses import dataclass, field
from typing import Any, Literal

FLUSH_BYTES = 512 << 20  # twice the MI300's Infinity Cache, the largest last-level cache that we know of
OUTSIDE_OPERATORS = "(outside torch operators: native code and Python)"

Clock = Literal["graph", "events", "wall", "command"]
Reference = Literal["fp64", "native", "original"]
Variation = Literal["plain", "poke", "shrink", "grow", "swell", "negate", "raise", "lower", "roughen", "pad"]
Layouts = dict[str, dict[str, Any]]
FaultKind = Literal["build_failed", "crashed", "timeout", "incorrect", "tampered", "task", "harness"]


@dataclass(frozen=True)
class Case:
    """A recipe for one call's arguments. Every process makes the same values from it."""

    shape: int
    """An index into the task's SHAPES followed by its HIDDEN_SHAPES."""
    seed: int = 0
    resized: dict[str, int] = field(default_factory=dict)
    """Keys of the shape that take another value."""
    redrawn: int = 0
    """This many float arguments, counted from the first, come from a second draw."""
    variation: Variation = "plain"


class Fault(Exception):
    """Ends a request. `task` blames the task file, `harness` blames Ratchet, and the rest blame the kernel."""

    def __init__(self, kind: FaultKind, detail: str) -> None:
        super().__init__(detail)
        self.kind: FaultKind = kind
