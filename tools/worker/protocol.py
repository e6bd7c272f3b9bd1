"""The types and constants that the controller and the workers share.

The controller imports this module too, so it must not import torch.
"""

import signal
from dataclasses import dataclass, field
from typing import Any, Literal

FLUSH_BYTES = 512 << 20
"""How much is written to flush a GPU's caches: twice the MI300's Infinity Cache, the largest that we know of."""

PATIENCE = 8  # times the usual compile; a kernel that takes longer has mostly run out of registers
MIN_PATIENCE_SECONDS = 10

REDRAW_GROUPS = 17
"""Float arguments are dealt into this many groups, which are redrawn in turn. A network can have hundreds of weights.

Neighbours, such as a weight and its bias, never share a group. With a prime, neither do those of successive layers.
"""

STACK_SIGNAL = signal.SIGUSR1
"""Makes a worker print its Python stack, which tells a compile that hangs from a kernel that does."""

Role = Literal["runner", "oracle", "precompiler", "trials"]
"""What a worker is for: calling a kernel, verifying others' results, compiling ahead, or trying a table's settings."""

WHOLE_CALL = "ratchet_call"
"""The profiler's range around a call. On a CPU, its own time is what no torch operator accounts for."""

ALL_STALE = "stale results throughout"
"""The planted error that no task may miss: every result is that of an earlier call."""

Clock = Literal["graph", "events", "wall", "command"]
"""How calls are timed: by a graph replay, device events, the host's clock, or the project's own benchmark."""

Reference = Literal["fp64", "native", "original"]
"""What outputs are compared with: the task's `reference` in fp64 or in the inputs' types, or the original kernel."""

Variation = Literal[
    "plain",
    "poke",
    "nudge",
    "nudge_front",
    "skew",
    "shrink",
    "grow",
    "swell",
    "negate",
    "raise",
    "lower",
    "displace",
    "roughen",
    "backward",
]
"""How a call differs from a plain one on freshly drawn arguments.

- `poke` changes one float element.
- `nudge` and `nudge_front` exchange a few of the random numbers that the arguments are made from, integers included.
- `skew` sorts those numbers, so that, for example, every token goes to the same expert.
- `shrink`, `grow`, `swell` and `negate` scale the floats.
- `raise` and `lower` shift their mean a little. `displace` shifts it far, in types of 32 bits or more.
- `roughen` gives uneven values to a float tensor that was constant.
- `backward` adds the arguments' gradients to the results.
"""

Placement = Literal["as_drawn", "offset", "misaligned", "padded", "distant", "transposed", "permuted", "strided"]
"""Where an argument's elements lie in memory.

- `offset` and `misaligned` start inside their storage, at an aligned address or one element past it.
- `padded` is a slice of a wider tensor. `distant` has its last row over 2^31 elements from its first.
- `transposed` has its last two axes exchanged in memory, and `permuted` the two before the last.
- `strided` takes every other element.
"""

Layouts = dict[str, dict[str, Any]]
"""The shape, dtype, device and other observable properties of each result of a call, by the result's name."""

FaultKind = Literal["build_failed", "crashed", "timeout", "incorrect", "tampered", "task", "harness"]
"""Why a request failed. `task` blames the task file, `harness` blames Ratchet, and the rest blame the kernel."""


@dataclass(frozen=True)
class Case:
    """Describes one call's arguments. Every process makes the same values from the same case."""

    shape: int
    """An index into the task's SHAPES followed by its HIDDEN_SHAPES."""
    seed: int = 0
    resized: dict[str, int] = field(default_factory=dict)
    """New values for some of the shape's keys."""
    redrawn: int = 0
    """How many groups of float arguments come from a second draw. With one more than there are, all arguments do."""
    variation: Variation = "plain"
    placement: Placement = "as_drawn"
    changed: list[int] = field(default_factory=list)
    """Which tensor arguments get the `placement`, or which float ones the `variation`, by position. Empty means all."""
    fixed_sizes: bool = False
    """Whether sizes that depend on drawn lengths are the same for every seed, as the buffers of timed calls need."""


class Fault(Exception):
    """Ends a request with a failure, which the worker reports to the controller."""

    def __init__(self, kind: FaultKind, detail: str) -> None:
        super().__init__(detail)
        self.kind: FaultKind = kind

    @property
    def is_out_of_memory(self) -> bool:
        """Whether the message is torch's for a failed allocation, on a GPU or on a CPU."""
        return "out of memory" in str(self) or "can't allocate" in str(self)


def compile_patience(usual_seconds: float) -> float:
    """Returns how long a tuner waits for one setting to compile, if others have taken `usual_seconds`."""
    return max(MIN_PATIENCE_SECONDS, PATIENCE * usual_seconds)
