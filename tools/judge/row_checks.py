"""Checks a table's row for correctness, on every size that will be timed for it."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

from ratchet.memory.records import describe_shape
from ratchet.tools.common.errors import HarnessError, Rejection
from ratchet.tools.common.process import last_lines
from ratchet.tools.execution.launcher import PersistentWorker, blame_nobody
from ratchet.tools.tables.coverage import shape_key
from ratchet.tools.tables.rows import Sizes
from ratchet.tools.worker.protocol import Fault, Variation

from .batch_limits import survey_for_timing
from .cases import VARIATIONS
from .correctness import CheckFailed, with_fresh_seeds
from .plan import PlannedCheck
from .plan_builder import FP64_ROOM, MAX_ORIGINAL_ERROR
from .preflight import PreparedTarget
from .qualification import Qualifier
from .table_probes import case_for
from .task_facts import OriginalOutcome, ShapeSurvey

T = TypeVar("T")

MAX_ROW_CALLS = 12  # in a timed batch; each draws its own matrices, and three rounds are as many as a pair wants
ROW_VARIATIONS: tuple[Variation, ...] = ("raise", "shrink")  # a long sum of one sign shows a narrower accumulator


class OriginalFails(Exception):
    """The original gives no right result on a size, so that no row can be compared with it there."""

    def __init__(self, shape: Sizes, problem: str, *, is_wrong: bool = False) -> None:
        super().__init__(f"at {describe_shape(dict(shape))}, the project as it is {problem}")
        self.is_wrong = is_wrong


class RowChecker:
    """Tries the original on each size once, and then has the oracle verify a candidate's calls."""

    def __init__(self, prepared: PreparedTarget) -> None:
        self._prepared = prepared
        self._launcher = prepared.launcher
        self._original = PersistentWorker(prepared.launcher, prepared.harness.original_tree, blame_nobody, "oracle")
        self._qualified: dict[object, tuple[ShapeSurvey, OriginalOutcome]] = {}

    def close(self) -> None:
        """Ends the worker that tries the original. It starts again when it is needed."""
        self._original.close()

    def survey(self, shape: Sizes) -> ShapeSurvey:
        """Describes a size's arguments. Raises `OriginalFails` unless the original is right on them."""
        return self._qualify(shape)[0]

    def check(self, candidate: PersistentWorker, sizes: list[Sizes]) -> None:
        """Checks each size on plain values, and the first on other values too. Raises `Rejection` at a failure."""
        plain = [_visible_check(size) for size in sizes]
        survey, outcome = self._qualify(sizes[0])
        first = plain[0]
        varied = [
            PlannedCheck(
                replace(first.case, variation=variation, changed=survey.floats),
                f"{first.description}, {VARIATIONS[variation]}",
            )
            for variation in ROW_VARIATIONS
        ]
        with self._launcher.pool.lock(exclusive=False):
            qualifier = Qualifier(self._try_original, [outcome])
            qualifier.qualify(varied if survey.floats else [])
            with candidate.in_use() as worker:
                for check, case in with_fresh_seeds(plain + qualifier.kept):
                    try:
                        self._prepared.oracle.verify_call(worker, case)
                    except Rejection as cause:
                        raise CheckFailed(check, cause, worker_survived=worker.alive) from None
                worker.do("release")

    def _qualify(self, shape: Sizes) -> tuple[ShapeSurvey, OriginalOutcome]:
        key = shape_key(shape)
        if key not in self._qualified:
            pool = self._launcher.pool
            try:
                take_survey = partial(self._ask, "survey", ShapeSurvey, case=case_for(shape))
                survey = survey_for_timing(self._launcher, take_survey, MAX_ROW_CALLS)
                pool.turns.memory = max(pool.turns.memory, FP64_ROOM * survey.size)
                outcome = self._try_original(_visible_check(shape))
            except (Fault, HarnessError) as error:
                raise OriginalFails(shape, f"fails: {last_lines(str(error), 1)}") from None
            limit = max(MAX_ORIGINAL_ERROR, self._launcher.target.config.tolerance or 0)
            if not outcome.error.norm <= limit:
                raise OriginalFails(shape, f"is wrong, by {outcome.error.norm:.3g} in norm", is_wrong=True)
            self._qualified[key] = (survey, outcome)
        return self._qualified[key]

    def _try_original(self, check: PlannedCheck, *, explain: bool = False) -> OriginalOutcome:
        return self._ask(
            "qualify",
            OriginalOutcome,
            case=check.case,
            reference=self._prepared.plan.reference,
            tolerance=self._launcher.target.config.tolerance,
            probe=False,
            explain=explain,
        )

    def _ask(self, verb: str, kind: type[T], **arguments: object) -> T:
        def attempt() -> T:
            with self._launcher.pool.lock(exclusive=False), self._original.in_use() as oracle:
                return oracle.ask(verb, kind, **arguments)

        return self._launcher.retry_with_room(attempt)


def _visible_check(size: Sizes) -> PlannedCheck:
    return PlannedCheck(case_for(size), f"at {describe_shape(dict(size))}", "visible")
