"""Decides verdicts. `Judge._run_stages` lists the stages, and acceptance.py has the rule for "faster".

A pair is one measurement of both sides: the incumbent in one process, and the candidate in another.
"""

import time
from functools import partial

from ratchet.memory.records import NumericalError, Pair, Reason, Timing, Verdict
from ratchet.tools.common.errors import Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.execution.launcher import PersistentWorker
from ratchet.tools.source.worktree import Worktree

from . import acceptance, statistics
from .explain import explain_verdict, timing_warnings
from .harness import BuiltIncumbent
from .preflight import PreparedTarget
from .slowdowns import slowdown_warnings

FINAL_PAIRS = 6


class Judge:
    """Checks commits, and times them against the incumbent that each call names."""

    def __init__(self, prepared: PreparedTarget) -> None:
        self._kind = prepared.kind
        self._plan = prepared.plan
        self._original = prepared.original
        self._harness = prepared.harness
        self._checker = prepared.checker
        self._timer = prepared.timer
        self._launcher = prepared.launcher
        self._repository = prepared.repository
        self._config = prepared.repository.target.config

    def verdict(self, incumbent: Incumbent, commit: str) -> Verdict:
        """Builds a commit and takes it through the stages. A `Rejection` in any of them becomes the verdict."""
        built = self._harness.build_incumbent(incumbent)
        started = time.monotonic()
        try:
            verdict = self._harness.with_worker(commit, partial(self._run_stages, built), checks_first=True)
        except Rejection as rejection:
            verdict = rejection.verdict
        return verdict.model_copy(update={"seconds": time.monotonic() - started})

    def _run_stages(self, incumbent: BuiltIncumbent, candidate: PersistentWorker) -> Verdict:
        """Runs the stages, cheapest first, and stops as soon as the answer is no."""
        if not self._repository.changed(incumbent.tree.commit, candidate.tree.commit):
            raise Rejection("bad_patch", "the patch changes nothing")

        # 1. Check the task's own shapes, other values on the smallest, and nearby sizes. Run the project's own test.
        numerical_error = self._check_near(candidate, incumbent.seconds)
        if self._plan.interpreted:
            self._checker.check_far(candidate)
            detail = "it passes the checks, but Triton's interpreter cannot tell its speed"
            raise Rejection("inconclusive", detail)

        # 2. Screen in one pair of processes. Most candidates end here.
        screening = self._screen(incumbent, candidate, "screening")
        if not acceptance.is_promising(self.summarise(screening), self._config.min_gain):
            return self._timed_verdict("not_faster", screening, numerical_error, warnings=[])

        # 3. Check other values on the larger shapes, much smaller and much larger sizes, and other layouts.
        warnings = self._checker.check_far(candidate)

        # 4. Confirm in fresh pairs of processes. The acceptance rule is applied here.
        reason, pairs = self._confirm(incumbent, candidate.tree)
        if reason != "faster":
            return self._timed_verdict(reason, pairs, numerical_error, warnings)

        # 5. Check the hidden cases again under the clock, since a kernel could behave differently there.
        timed = self._checker.check_as_timed(candidate)
        time_incumbent = partial(self._checker.time_checks, incumbent.tree)
        warnings += slowdown_warnings(timed, self.summarise(pairs), self._plan.clock, time_incumbent)
        return self._timed_verdict("faster", pairs, numerical_error, warnings)

    def _check_near(self, candidate: PersistentWorker, seconds: list[float]) -> NumericalError:
        error = self._checker.check_near(candidate, seconds)
        self._harness.audit_files()
        if self._config.test:
            self._launcher.progress("running the op test")
            self._launcher.run_op_test(candidate.tree)
        return error

    def _screen(self, incumbent: BuiltIncumbent, candidate: PersistentWorker, activity: str) -> list[Pair]:
        self._launcher.progress(activity)
        return self._timer.screen(incumbent.worker, candidate, incumbent.seconds)

    def _confirm(self, incumbent: BuiltIncumbent, candidate: Worktree) -> tuple[Reason, list[Pair]]:
        """Measures three more pairs at a time, until the acceptance rule gives a verdict.

        The screening pair does not count: it chose this candidate, so it is biased in its favour.
        """
        self._launcher.progress("confirming")
        pairs: list[Pair] = []
        contradicted_before = False
        while True:
            fresh = self._timer.pairs(incumbent.tree, candidate, incumbent.seconds, acceptance.PAIRS_PER_LOOK)
            pairs += fresh
            timing = self.summarise(pairs)

            if acceptance.clock_contradicts(fresh, timing):
                # The clock of Ratchet's own process is noisy, so it must deny the gain twice, if pairs are left.
                if contradicted_before or len(pairs) == acceptance.MAX_PAIRS:
                    detail = f"the worker claims {timing.speedup:.2f}x, which an outside clock denies"
                    raise Rejection("tampered", detail)
                contradicted_before = True
                continue

            reason = acceptance.decide(timing, self._config.min_gain)
            if reason is not None:
                return reason, pairs

    def _timed_verdict(self, reason: Reason, pairs: list[Pair], error: NumericalError, warnings: list[str]) -> Verdict:
        """Fills in the figures and the wording of a verdict whose reason has been decided."""
        plan = self._plan
        timing = self.summarise(pairs)
        # A CPU's caches are not flushed, so its memory's bandwidth is no limit.
        bandwidth = self._harness.bandwidth() if self._launcher.device == "cuda" else None
        return Verdict(
            reason=reason,
            detail=explain_verdict(reason, timing, self._config.min_gain),
            timing=timing,
            samples=pairs,
            error=error if plan.checks else None,
            original_error=plan.original_error if plan.checks else None,
            checks=self._kind.passed_checks(plan, self._config) if reason == "faster" else [],
            warnings=warnings + timing_warnings(timing, plan.sizes, bandwidth),
        )

    def check(self, commit: str) -> tuple[NumericalError, list[str]]:
        """Runs stages 1 and 3 alone. Returns the largest error and any warnings, or raises at the first failure."""

        def run(candidate: PersistentWorker) -> tuple[NumericalError, list[str]]:
            numerical_error = self._check_near(candidate, self._original.seconds)
            warnings = self._checker.check_far(candidate)
            return numerical_error, warnings

        return self._harness.with_worker(commit, run, checks_first=True)

    def screen(self, incumbent: Incumbent, commit: str, activity: str) -> list[Pair]:
        """Runs stage 2 alone: one pair, whose timed calls are verified. It guides a search, and proves nothing."""
        built = self._harness.build_incumbent(incumbent)
        return self._harness.with_worker(commit, partial(self._screen, built, activity=activity))

    def measure_total(self, incumbent: Incumbent) -> list[Pair]:
        """Times the incumbent against the original, in six pairs that had no part in choosing it.

        Batches are sized by the original, as in a re-check: on a CPU, longer ones flatter a short kernel by up to 20%.
        """
        best = self._harness.build_incumbent(incumbent).tree
        original = self._harness.original_tree
        self._launcher.progress("measuring the best against the original")
        pairs: list[Pair] = []
        while len(pairs) < FINAL_PAIRS:
            pairs += self._timer.pairs(original, best, self._original.seconds, acceptance.PAIRS_PER_LOOK)
        return pairs

    def summarise(self, pairs: list[Pair]) -> Timing:
        """Turns pairs into speedups, with the target's shapes and weights."""
        return statistics.summarise(pairs, self._plan.shapes, self._plan.weights)
