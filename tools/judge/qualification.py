"""Sorts the hidden checks into those that the original passes, which count, and those that are dropped."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Protocol

from ratchet.tools.common.errors import OutOfMemory
from ratchet.tools.worker.protocol import Fault

from .oracle_client import new_seed
from .plan import PlannedCheck
from .task_facts import OriginalOutcome

HIDDEN_HEADROOM = 4  # times the allowed error, which the original may reach on a hidden case
MAX_FAULT_CHARACTERS = 120
MAX_ARGUMENTS_TRIED_ALONE = 5
BEYOND_PADDING = ("distant", "transposed", "permuted", "strided")  # these need more of a kernel than padded rows do

Tried = tuple[PlannedCheck, OriginalOutcome]


class TryOriginal(Protocol):
    def __call__(self, check: PlannedCheck, *, explain: bool = False) -> OriginalOutcome:
        """Runs the original on a check, with the seed that its case has. Raises `Fault` if the original fails.

        With `explain`, it takes the time to find out whether rounding explains an error beyond the floor.
        """


class Qualifier:
    """Tries the original on hidden checks. Afterwards, `kept` and `dropped` hold the result."""

    def __init__(
        self,
        try_original: TryOriginal,
        visible: list[OriginalOutcome],
        compile_ahead: Callable[[list[PlannedCheck]], None] = lambda _: None,
    ) -> None:
        """`compile_ahead` is given the checks that come up while others are tried, and that may each need a compile."""
        self._try_original = try_original
        self._compile_ahead = compile_ahead
        self._visible = visible
        self._usual = list(visible)
        """The outcomes of the visible checks, and of the nearby ones that were kept."""
        self._needs_dense_rows: set[tuple[int, int]] = set()
        """The shape and position of each argument whose rows the original cannot take padded."""
        self.kept: list[PlannedCheck] = []
        self.dropped: list[str] = []
        """A line for each check that cannot count, which says why."""

    def qualify(self, hidden: list[PlannedCheck]) -> None:
        passed: list[Tried] = []
        for check in hidden:
            tried = self._try_values(check) if check.case.placement == "as_drawn" else self._try_placement(check)
            if isinstance(tried, str):
                self.dropped.append(f"{check.description}: {tried}")
                continue
            passed.append(tried)
            if check.stage in ("near", "larger"):
                self._usual.append(tried[1])

        linked_axes = self._find_linked_axes(passed)
        for check, outcome in passed:
            if check.case.resized and self._arguments_disagree(check.case.shape, outcome, linked_axes):
                self.dropped.append(f"{check.description}: its arguments disagree on a size that they otherwise share")
            else:
                self.kept.append(check)

    def _try(self, check: PlannedCheck) -> Tried | str:
        """Returns the check with the original's outcome, or the reason why it cannot count."""
        seeded = check.with_seed(new_seed())
        try:
            outcome = self._try_original(seeded)
            return self._find_flaw(seeded, outcome) or (check, outcome)
        except OutOfMemory:
            return "it runs out of memory, even with the device to itself"
        except Fault as fault:
            last_line = str(fault).strip().splitlines()[-1]
            return f"the original fails ({last_line[:MAX_FAULT_CHARACTERS]})"

    def _try_values(self, check: PlannedCheck) -> Tried | str:
        """Tries a check. If the original cannot bear a change to all floats, the largest that it can bear is changed.

        A probability, for example, cannot be scaled, but the logits beside it can.
        """
        together = self._try(check)
        if not isinstance(together, str):
            return together
        for position in _to_try_alone(check.case.changed):
            tried = self._try(_changing(check, [position]))
            if not isinstance(tried, str):
                return tried
        return together

    def _try_placement(self, check: PlannedCheck) -> Tried | str:
        """Tries a check on strides, and narrows it to the arguments for which the original handles them."""
        case = check.case
        positions = case.changed
        if case.placement in BEYOND_PADDING:
            positions = [position for position in positions if (case.shape, position) not in self._needs_dense_rows]
        if not positions:
            return "the original fails on padded rows already"

        together = self._try(_changing(check, positions))
        if not isinstance(together, str):
            return together

        narrowed = {position: _changing(check, [position]) for position in _to_try_alone(positions)}
        self._compile_ahead(list(narrowed.values()))
        alone: dict[int, Tried] = {}
        for position, narrowed_check in narrowed.items():
            tried = self._try(narrowed_check)
            if not isinstance(tried, str):
                alone[position] = tried
        if case.placement == "padded":
            self._needs_dense_rows |= {(case.shape, position) for position in positions if position not in alone}

        if 1 < len(alone) < len(positions):
            tried = self._try(_changing(check, list(alone)))
            if not isinstance(tried, str):
                return tried
        return next(iter(alone.values()), together)

    def _find_flaw(self, check: PlannedCheck, outcome: OriginalOutcome) -> str | None:
        if not outcome.finite and all(other.finite for other in self._usual):
            return "the original's result is not finite"
        if not outcome.repeatable:
            return "the original is not repeatable"
        if self._is_imprecise(outcome) and not self._try_original(check, explain=True).well_rounded:
            return "the original is imprecise"
        if check.stage == "far" and _shrinks_a_fixed_axis(outcome, self._usual):
            return "the original's result shrinks along an axis that is otherwise fixed"
        return None

    def _is_imprecise(self, outcome: OriginalOutcome) -> bool:
        """Compares the original's error with what is allowed on the visible shapes whose results have the same type."""
        allowed = outcome.floor
        for visible in self._visible:
            if visible.floor == outcome.floor:
                allowed = allowed.joined(visible.bound)
        error = outcome.error
        return error.element > HIDDEN_HEADROOM * allowed.element or error.norm > HIDDEN_HEADROOM * allowed.norm

    def _arguments_disagree(
        self, shape: int, outcome: OriginalOutcome, linked_axes: dict[int, set[tuple[int, int]]]
    ) -> bool:
        """Tests whether two linked axes differ. A key that adds arguments, such as layers, moves the axes' places."""
        extents = outcome.argument_extents
        if shape not in linked_axes or len(extents) != len(self._visible[shape].argument_extents):
            return False
        return any(extents[first] != extents[second] for first, second in linked_axes[shape])

    def _find_linked_axes(self, passed: list[Tried]) -> dict[int, set[tuple[int, int]]]:
        """Returns, for each visible shape, the pairs of the arguments' axes that stand for the same size.

        They are equal in that shape, and both follow one of its keys to an odd value, which no coincidence explains.
        """
        linked: dict[int, set[tuple[int, int]]] = {}
        for check, outcome in passed:
            if check.stage != "near" or len(check.case.resized) != 1 or check.case.shape >= len(self._visible):
                continue
            (size,) = check.case.resized.values()
            before = self._visible[check.case.shape].argument_extents
            if size % 2 == 0 or len(before) != len(outcome.argument_extents):
                continue
            followers = [axis for axis, extent in enumerate(outcome.argument_extents) if extent == size != before[axis]]
            pairs = {(first, second) for first, second in combinations(followers, 2) if before[first] == before[second]}
            linked.setdefault(check.case.shape, set()).update(pairs)
        return linked


def _to_try_alone(positions: list[int]) -> list[int]:
    return positions[:MAX_ARGUMENTS_TRIED_ALONE] if len(positions) > 1 else []


def _changing(check: PlannedCheck, positions: list[int]) -> PlannedCheck:
    return replace(check, case=replace(check.case, changed=positions))


def _shrinks_a_fixed_axis(outcome: OriginalOutcome, usual: list[OriginalOutcome]) -> bool:
    """Tests for a shape outside what the operator means, as when the top 8 are taken of a single column."""
    usual_by_axis = zip(*(other.extents for other in usual), strict=False)
    for extent, usual_extents in zip(outcome.extents, usual_by_axis, strict=False):
        is_fixed = len(set(usual_extents)) == 1
        if is_fixed and extent < usual_extents[0]:
            return True
    return False
