"""What preflight decides about a target, and every later verdict relies on."""

from dataclasses import dataclass, field, replace
from typing import Literal

from ratchet.memory.records import NumericalError, Shape
from ratchet.tools.worker.protocol import Case, Clock, Reference

Stage = Literal["visible", "near", "larger", "far", "untimed"]
"""When a check runs: `visible` and `near` first, and the others only for a promising patch.

A `larger` check repeats a `near` check of hidden values on another of the visible shapes. An `untimed` check, of
strides, extreme values or the backward pass, is not repeated as a timed call.
"""


@dataclass(frozen=True)
class PlannedCheck:
    """One call whose results a candidate has to get right."""

    case: Case
    """Its seed is a placeholder: every use draws a new one."""
    description: str
    """All that a patch's author is told about the check."""
    stage: Stage = "near"

    def with_seed(self, seed: int) -> "PlannedCheck":
        return replace(self, case=replace(self.case, seed=seed))


TimedChecks = list[tuple[PlannedCheck, float]]
"""Checks, each with the seconds that its call took."""


@dataclass(frozen=True)
class Plan:
    """What to check, and how to time it. It never changes after preflight."""

    shapes: list[Shape]
    weights: list[float]
    sizes: list[int]
    """The bytes of each shape's arguments and outputs."""
    max_calls: list[int]
    """How many calls of each shape fit a batch's memory and refill budgets."""
    dtypes: list[str] = field(default_factory=list)
    tensors: list[str] = field(default_factory=list)
    """A description of each tensor argument of the largest shape."""
    reference: Reference = "original"
    original_error: NumericalError = field(default_factory=NumericalError)
    allowed_error: NumericalError = field(default_factory=NumericalError)
    checks: list[PlannedCheck] = field(default_factory=list)
    """Empty if Ratchet cannot compare the target's outputs itself."""
    dropped: list[str] = field(default_factory=list)
    """Hidden cases that the original itself fails, and why."""
    constants: list[str] = field(default_factory=list)
    """What the kernel is given that no case varies, so that a patch could hard-code it."""
    interpreted: bool = False
    """Whether Triton runs under its interpreter, whose times say nothing about a kernel."""
    clock: Clock = "wall"
    allowed_findings: frozenset[str] = frozenset()
    """Suspicious things that the original does too, and that a candidate may therefore do."""
    result_files: frozenset[str] = frozenset()
    """Files in the worktree that measuring writes, so that a change to them is not tampering."""
    notes: list[str] = field(default_factory=list)
    """The protections that this target or machine lacks."""
    is_sample: bool = False
    """Whether the plan has only a table's first shape, since each row is checked on its own sizes."""
    timed_cases: list[Case] = field(default_factory=list)
    """The case for each of `shapes`, if those are not the task's own SHAPES."""

    def timed_case(self, shape: int, seed: int) -> Case:
        """Returns the case for a timed call on the shape with this index."""
        return replace(self.timed_cases[shape], seed=seed) if self.timed_cases else Case(shape, seed)

    def checks_of(self, *stages: Stage) -> list[PlannedCheck]:
        return [check for check in self.checks if check.stage in stages]

    @property
    def timed_checks(self) -> list[PlannedCheck]:
        """The hidden checks that a winner must pass again, called as timed calls are."""
        return self.checks_of("near", "larger", "far")

    @property
    def hidden_checks(self) -> list[PlannedCheck]:
        """The checks that a candidate must pass beyond the visible ones."""
        return [check for check in self.checks if check.stage != "visible"]

    @property
    def varied_keys(self) -> list[str]:
        """The keys of a shape that some check gives another value."""
        keys = [key for check in self.checks for key in check.case.resized]
        return list(dict.fromkeys(keys))
