"""Makes a task's plan: tries the original on every case, and keeps the cases that it handles."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pydantic import ValidationError

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import NumericalError
from ratchet.tools.common.errors import OutOfMemory, needing_memory
from ratchet.tools.execution.launcher import PersistentWorker, WorkerLauncher, blame_nobody
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.target.config import explain_mistakes
from ratchet.tools.worker.protocol import ALL_STALE, Case, Fault, Reference

from .batch_limits import max_calls, survey_for_timing
from .cases import hidden_checks, smallest_of_each_variant, visible_checks
from .compile_ahead import AheadCompiler
from .integrity import LoadedFiles
from .oracle_client import new_seed
from .plan import Plan, PlannedCheck
from .qualification import Qualifier
from .task_facts import Declarations, OriginalOutcome, ShapeSurvey

T = TypeVar("T")

MAX_ORIGINAL_ERROR = 0.05  # in norm: beyond this, the original and the reference compute different things
FP64_ROOM = 12  # times a call's bytes, for the oracle with fp64 copies and two workers beside it


def build_plan(launcher: WorkerLauncher, original: Worktree, *, first_shape_only: bool = False) -> Plan:
    """Makes the plan in an oracle of its own, which the original may crash. Raises if the task cannot be judged.

    With `first_shape_only`, the plan has no other shape, and no hidden case.
    """
    with (
        closing(PersistentWorker(launcher, original, blame_nobody, role="oracle")) as oracle,
        closing(AheadCompiler(launcher, original)) as compiler,
    ):
        return PlanBuilder(launcher, oracle, compiler).build(first_shape_only=first_shape_only)


class PlanBuilder:
    """Asks an oracle about a task and its original. The oracle restarts after any fault."""

    def __init__(self, launcher: WorkerLauncher, oracle: PersistentWorker, compiler: AheadCompiler) -> None:
        self._compiler = compiler
        self._launcher = launcher
        self._oracle = oracle
        self._target = launcher.target

    def build(self, *, first_shape_only: bool = False) -> Plan:
        pool = self._launcher.pool
        with pool.lock(exclusive=False):
            pool.stock(2 if self._compiler.active else 1)
            self._compiler.start()
            task = self._read_declarations()
        if first_shape_only:
            task = task.model_copy(update={"shapes": task.shapes[:1], "hidden_shapes": [], "weights": None})
        visible = visible_checks(task.shapes)
        self._compile_ahead(visible)

        with pool.lock(exclusive=False):
            surveys = [survey_for_timing(self._launcher, partial(self._survey, check)) for check in visible]
            sizes = [survey.size for survey in surveys]
            modules = list(self._oracle.worker.ask("loaded", LoadedFiles).modules)
            pool.preload(modules)
            if self._launcher.device == "cuda":
                pool.preload(["triton"])  # a patch is likely to need it, even if the original does not
        pool.turns.memory = FP64_ROOM * max(sizes)

        with pool.lock(exclusive=False):
            reference, outcomes = self._choose_reference(task, visible, surveys)
        original_error = NumericalError()
        allowed_error = NumericalError()
        for check, outcome in zip(visible, outcomes, strict=True):
            self._require_meaningful(check, outcome)
            original_error = original_error.joined(outcome.error)
            allowed_error = allowed_error.joined(outcome.bound)

        blind_spots = []
        with pool.lock(exclusive=False):
            for index in smallest_of_each_variant(task.shapes, surveys):
                blind_spots += self._find_blind_spots(visible[index], reference)

        self._launcher.progress("preflight: qualifying hidden cases")
        hidden = [] if first_shape_only else hidden_checks(task, surveys, self._target.config, self._original_runs)
        if hidden and self._launcher.device == "cuda":
            pool.restock()  # the workers that will time the original can start meanwhile
        self._compile_ahead(hidden)
        qualifier = Qualifier(partial(self._try_original, reference=reference), outcomes, self._compile_ahead)
        with pool.lock(exclusive=False):
            qualifier.qualify(hidden)
            constants = self._find_constants(task, surveys)

        device = self._launcher.device
        return Plan(
            shapes=task.shapes,
            weights=task.weights or [1.0] * len(task.shapes),
            sizes=sizes,
            max_calls=[max_calls(survey, device) for survey in surveys],
            dtypes=sorted({dtype for survey in surveys for dtype in survey.dtypes}),
            tensors=max(surveys, key=lambda survey: survey.size).tensors,
            reference=reference,
            original_error=original_error,
            allowed_error=allowed_error,
            checks=visible + qualifier.kept,
            dropped=qualifier.dropped,
            notes=blind_spots,
            constants=constants,
            interpreted=device == "cpu" and "triton.runtime.interpreter" in modules,
        )

    def _compile_ahead(self, checks: list[PlannedCheck]) -> None:
        if checks:
            self._compiler.find(check.case for check in checks)
            self._compiler.compile()

    def _read_declarations(self) -> Declarations:
        target = self._target
        try:
            task = Declarations.model_validate(self._oracle.worker.ask("declarations", dict[str, object]))
        except Fault as fault:
            raise RatchetError(f"{target.task_path} does not load:\n{fault}") from None
        except ValidationError as error:
            raise RatchetError(explain_mistakes(target.task_path, error, Declarations)) from None

        keys = dict.fromkeys(key for shape in task.shapes for key in shape)
        for key in target.config.fixed:
            if key not in keys and not any(key in shape for shape in task.hidden_shapes):
                raise RatchetError(f"{target.config_path}: `fixed` names {key}; SHAPES has only {', '.join(keys)}")
        return task

    def _survey(self, check: PlannedCheck) -> ShapeSurvey:
        try:
            with needing_memory(check.description):
                return self._ask("survey", ShapeSurvey, case=replace(check.case, seed=new_seed()))
        except Fault as fault:
            culprit = "" if fault.kind == "task" else "the original fails "
            raise RatchetError(f"{self._target.task_path}: {culprit}{check.description}: {fault}") from None

    def _choose_reference(
        self, task: Declarations, visible: list[PlannedCheck], surveys: list[ShapeSurvey]
    ) -> tuple[Reference, list[OriginalOutcome]]:
        """Returns the most exact reference that works and that the original agrees with, and the outcomes by it."""
        limit = max(MAX_ORIGINAL_ERROR, self._target.config.tolerance or 0)
        for reference in self._possible_references(task, surveys):
            try:
                outcomes = [self._try_original(check.with_seed(new_seed()), reference) for check in visible]
            except OutOfMemory:
                if reference != "fp64":  # the native types need less
                    raise
                continue
            except Fault as fault:
                problem = str(fault)
                continue
            worst = max(outcome.error.norm for outcome in outcomes)
            if worst <= limit:
                return reference, outcomes
            problem = f"their relative error in norm is {worst:.3g}"
        hint = "Fix one of them; if both are right, as with results in any order, define `canonical` or `compare`."
        raise RatchetError(f"{self._target.task_path}: the original does not match `reference`: {problem}\n{hint}")

    def _possible_references(self, task: Declarations, surveys: list[ShapeSurvey]) -> list[Reference]:
        if not task.reference:
            return ["original"]
        if any(survey.random for survey in surveys):
            return ["native"]  # in fp64, it could draw other numbers
        largest_size = max(survey.size for survey in surveys)
        gpu_memory = self._launcher.pool.hardware.memory  # 0 on a CPU
        if 0 < gpu_memory < FP64_ROOM * largest_size:
            return ["native"]
        return ["fp64", "native"]

    def _require_meaningful(self, check: PlannedCheck, outcome: OriginalOutcome) -> None:
        """Refuses a task on which a visible check could not tell right from wrong."""
        where = f"{self._target.task_path}: {check.description}"
        if not outcome.repeatable:
            raise RatchetError(
                f"{where}, the original gives different results for the same inputs. "
                "Draw any random numbers with torch's own generator, "
                "or allow for the difference with `reference`, `tolerance`, `canonical` or `compare`."
            )
        if outcome.fooled_by:
            raise RatchetError(
                f"{where}, an output of {outcome.fooled_by[0]} would pass, so a kernel that does nothing could win. "
                "Choose inputs that give varied, finite results, or a tighter `tolerance` or `compare`."
            )

    def _find_blind_spots(self, check: PlannedCheck, reference: Reference) -> list[str]:
        """Plants errors in the original's results, and says which go unseen. It refuses a task that stale ones pass."""
        where = f"{self._target.task_path}: {check.description}"
        case = replace(check.case, seed=new_seed())
        tolerance = self._target.config.tolerance
        try:
            unseen = self._ask("plant", dict[str, list[str]], case=case, reference=reference, tolerance=tolerance)
        except OutOfMemory:
            return [f"No errors were planted {check.description}, for lack of memory."]
        except Fault as fault:
            raise RatchetError(f"{where}, the checks fail on a wrong result, instead of refusing it: {fault}") from None
        if ALL_STALE in unseen:
            raise RatchetError(
                f"{where}, the results of an earlier call would pass, so a kernel that ignores its inputs could win. "
                "Choose inputs that give varied results, or a tighter `tolerance` or `compare`."
            )
        return [f"The checks {check.description} miss {kind} in {', '.join(names)}." for kind, names in unseen.items()]

    def _original_runs(self, case: Case) -> bool:
        with self._launcher.pool.lock(exclusive=False):
            return self._try_survey(case) is not None

    def _try_survey(self, case: Case) -> ShapeSurvey | None:
        """Surveys a case with a fresh seed. Returns None if the original fails on it, or runs out of memory."""
        try:
            return self._ask("survey", ShapeSurvey, case=replace(case, seed=new_seed()))
        except (Fault, OutOfMemory):
            return None

    def _find_constants(self, task: Declarations, surveys: list[ShapeSurvey]) -> list[str]:
        """Names the values that are the same for every seed and every shape, hidden ones included."""
        constants = surveys[0].constants
        others = surveys[1:]
        for index in task.hidden_shape_indices:
            survey = self._try_survey(Case(index))
            if survey is not None:  # otherwise the shape has been dropped, and reported
                others.append(survey)
        return [name for name in constants if all(name in other.constants for other in others)]

    def _try_original(self, check: PlannedCheck, reference: Reference, *, explain: bool = False) -> OriginalOutcome:
        with needing_memory(check.description):
            return self._ask(
                "qualify",
                OriginalOutcome,
                case=check.case,
                reference=reference,
                tolerance=self._target.config.tolerance,
                probe=check.stage == "visible",
                explain=explain,
            )

    def _ask(self, verb: str, kind: type[T], **arguments: object) -> T:
        def attempt() -> T:
            with self._oracle.in_use() as oracle:
                return oracle.ask(verb, kind, **arguments)

        return self._launcher.retry_with_room(attempt)
