"""Takes a commit through build, correctness, screening and confirmation, and stops as soon as the answer is no."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from ratchet.memory.records import NumericalError, Pair, Reason, Setting, Timing, Verdict
from ratchet.tools.rejection import HarnessError, Rejection
from ratchet.tools.repository import Repository
from ratchet.tools.target import Target
from ratchet.tools.worker.protocol import Case
from ratchet.tools.workspace import Workspace, Worktree

from . import preflight, rule
from .correctness import Oracle, new_seed, run_as_timed, run_checks
from .explain import explain, warnings
from .integrity import check_conduct, check_provenance
from .plan import Check
from .rig import Rig, blame_candidate
from .station import Progress, Station, open_station
from .timing import Timer

T = TypeVar("T")
SPARES = 3  # between verdicts: enough for a checker and a screening pair


class KernelRow(BaseModel):
    name: str
    launches: float
    seconds: float


@contextmanager
def open_judge(target: Target, device: str | None, progress: Progress) -> Iterator["Judge"]:
    with (
        open_station(target.python, device or target.config.device, target.config.env, progress) as station,
        judge_at(station, target) as judge,
    ):
        yield judge


@contextmanager
def judge_at(station: Station, target: Target) -> Iterator["Judge"]:
    """Snapshots the target and runs preflight. Everything is removed afterwards."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="", dir=station.folder)))
        station.progress("preflight: taking a snapshot")
        workspace = Workspace(Repository(target, folder / "repository"), folder, station.env)
        with preflight.original_must_pass(target):
            judge = Judge(Rig(station, workspace), stack)
        yield judge


class Judge:
    """Compares candidates with the incumbent, which is the original until `promote` names another."""

    def __init__(self, rig: Rig, stack: ExitStack) -> None:
        self._rig, self._workspace = rig, rig.workspace
        self.repository, self.target, self.hardware = rig.workspace.repository, rig.target, rig.station.hardware
        self._original = self._incumbent = rig.workspace.check_out(self.repository.original)
        self._candidate: Worktree | None = None
        self._profiles: dict[tuple[str, int], list[KernelRow]] = {}
        self.plan = preflight.prepare(rig, self._original)
        self._oracle = stack.enter_context(closing(Oracle(rig, self._original, self.plan)))
        self._timer = Timer(rig, self.plan, self._oracle)
        preflight.calibrate(rig, self._original, self.plan, self._oracle, self._timer)
        self.setting = Setting(
            operator=self.target.name,
            languages=self.repository.languages(),
            dtypes=self.plan.dtypes,
            shapes=self.plan.shapes,
            hardware=self.hardware,
            clock=self.plan.clock,
        )
        rig.station.stock(SPARES)

    @property
    def incumbent(self) -> str:
        return self._incumbent.commit

    def verdict(self, patch: Callable[[Repository], str]) -> Verdict:
        """`patch` makes the candidate's commit. A patch that is refused gets a verdict too."""
        started = time.monotonic()
        try:
            verdict = self._with_candidate(patch(self.repository), self._judge)
        except Rejection as rejection:
            verdict = Verdict(reason=rejection.reason, detail=str(rejection))
        return verdict.model_copy(update={"seconds": time.monotonic() - started})

    def test(self, commit: str) -> NumericalError:
        """Every correctness check of a verdict. Raises a Rejection at the first failure."""
        return self._with_candidate(commit, self._check)

    def bench(self, commit: str, activity: str = "timing") -> Timing:
        """One screening pair, whose timed calls are verified. It guides a search, and proves nothing."""
        return self._summarise(self._with_candidate(commit, lambda tree: self._pairs(tree, 1, activity)))

    def profile(self, commit: str, shape: int) -> list[KernelRow]:
        def run(tree: Worktree) -> list[KernelRow]:
            self._rig.progress("profiling")
            with self._rig.station.hold(alone=True), self._rig.worker(tree, blame_candidate) as worker:
                return worker.ask("profile", list[KernelRow], case=Case(shape, new_seed()))

        if (commit, shape) not in self._profiles:
            self._profiles[commit, shape] = self._with_candidate(commit, run)
        return self._profiles[commit, shape]

    def names_in_use(self, commit: str) -> set[str]:
        """The Python functions and Triton kernels that run for any shape."""

        def run(tree: Worktree) -> set[str]:
            with self._rig.station.hold(alone=False), self._rig.worker(tree, blame_candidate) as worker:
                cases = [Case(shape, new_seed()) for shape in range(len(self.plan.shapes))]
                return {name for case in cases for name in worker.ask("trace", list[str], case=case)}

        return self._with_candidate(commit, run)

    def promote(self, commit: str, timing: Timing) -> None:
        """Makes an accepted commit the incumbent."""
        former, self._incumbent, self._candidate = self._incumbent, self._built(commit), None
        self._incumbent.seal()
        if former is not self._original:
            self._workspace.release(former)
        self.plan.seconds = [shape.candidate_us / 1e6 for shape in timing.shapes]

    def overall(self) -> tuple[Timing, list[Pair]]:
        """The incumbent against the original, in six pairs that had no part in choosing it."""
        self._rig.progress("measuring the best against the original")
        pairs = [pair for _ in range(2) for pair in self._timer.pairs(self._original, self._incumbent, 3)]
        return self._summarise(pairs), pairs

    def take_log(self) -> str:
        return self._workspace.take_log()

    def _judge(self, tree: Worktree) -> Verdict:
        if not self.repository.changed(self.incumbent, tree.commit):
            raise Rejection("bad_patch", "the patch changes nothing")
        error, min_gain = self._check(tree), self.target.config.min_gain
        pairs = screen = self._pairs(tree, 1, "screening")
        timing = self._summarise(screen)
        reason: Reason | None = None if rule.is_promising(timing, min_gain) else "not_faster"
        if reason is None:
            pairs = []  # the screen chose this candidate, so it is biased in its favour
        while reason is None:
            pairs += self._pairs(tree, rule.PAIRS_PER_LOOK, "confirming")
            timing = self._summarise(pairs)
            if rule.clock_contradicts(screen + pairs, timing):
                raise Rejection("tampered", f"the worker claims {timing.speedup:.2f}x, which an outside clock denies")
            reason = rule.decide(timing, min_gain)
        if reason == "faster":
            self._check_as_timed(tree)
        return Verdict(
            reason=reason,
            detail=explain(reason, timing, min_gain),
            timing=timing,
            samples=pairs,
            error=error,
            original_error=self.plan.original_error,
            warnings=warnings(timing, self.plan, self._timer.canary.bandwidth if self._timer.canary else None),
        )

    def _check(self, tree: Worktree) -> NumericalError:
        self._rig.progress("checking correctness")
        with self._rig.station.hold(alone=False):
            with self._rig.worker(tree, blame_candidate) as worker:
                check_conduct(worker, self.plan.habits)
                error = run_checks(worker, self._oracle, self.plan.checks)
                check_conduct(worker, self.plan.habits)
                check_provenance(worker, tree, self._workspace)
            self._audit_files()
            if self.target.config.test:
                self._rig.progress("running the op test")
                self._workspace.test(tree)
        return error

    def _check_as_timed(self, tree: Worktree) -> None:
        """A case that the original itself fails in this way, such as by not being capturable there, does not count."""

        def failure(of: Worktree, checks: list[Check]) -> tuple[Check, Rejection] | None:
            with self._rig.station.hold(alone=False), self._rig.worker(of, blame_candidate) as worker:
                return run_as_timed(worker, self._oracle, checks, self.plan.clock)

        self._rig.progress("checking the hidden cases once more")
        checks = [check for check in self.plan.checks if not check.visible]
        while failed := failure(tree, checks):
            if not failure(self._original, [failed[0]]):
                raise failed[1]
            checks.remove(failed[0])

    def _pairs(self, tree: Worktree, count: int, activity: str) -> list[Pair]:
        self._rig.progress(activity)
        return self._timer.pairs(self._incumbent, tree, count)

    def _summarise(self, pairs: list[Pair]) -> Timing:
        return rule.summarise(pairs, self.plan.shapes, self.plan.weights)

    def _with_candidate(self, commit: str, work: Callable[[Worktree], T]) -> T:
        """Trouble that is not the candidate's gets one more try, with a new oracle."""
        try:
            return self._attempt(commit, work)
        except HarnessError:
            self._oracle.close()
            return self._attempt(commit, work)

    def _attempt(self, commit: str, work: Callable[[Worktree], T]) -> T:
        try:
            return work(self._built(commit))
        except Rejection as rejection:
            raise Rejection(rejection.reason, self._workspace.without_paths(str(rejection))) from None
        finally:
            self._audit_files()
            self._rig.station.stock(SPARES)

    def _built(self, commit: str) -> Worktree:
        """The last candidate stays built, since a draft is usually tested, timed and then submitted."""
        for tree in (self._incumbent, self._candidate):
            if tree and tree.commit == commit:
                return tree
        self._drop_candidate()
        if self.target.config.build:
            self._rig.progress("building")
        tree = self._candidate = self._workspace.check_out(commit, warm_from=self._incumbent)
        try:
            self._workspace.build(tree)
        except BaseException:
            self._drop_candidate()
            raise
        return tree

    def _drop_candidate(self) -> None:
        if self._candidate:
            self._workspace.release(self._candidate)
            self._candidate = None

    def _audit_files(self) -> None:
        """A candidate that rewrites files while it runs is rejected, and whatever it touched is restored."""
        trees = filter(None, (self._candidate, self._incumbent, self._original))
        spoiled = [(tree, paths) for tree in trees if (paths := tree.touched() - self.plan.volatile_files)]
        if not spoiled:
            return
        self._drop_candidate()
        self._oracle.close()
        for tree in (self._incumbent, self._original):
            if tree.touched() - self.plan.volatile_files:
                self._workspace.restore(tree)
        raise Rejection("tampered", f"the candidate changed {min(spoiled[0][1])} while it was built or run")
