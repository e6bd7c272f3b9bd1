"""Screens many settings of one draft together. This guides the tuner, and decides no verdict."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from ratchet.tools.common.errors import HarnessError, Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.execution.launcher import PersistentWorker, blame_candidate
from ratchet.tools.judge import statistics
from ratchet.tools.judge.compile_ahead import AheadCompiler, SlowCompile
from ratchet.tools.judge.harness import BuiltIncumbent
from ratchet.tools.judge.oracle_client import new_seed
from ratchet.tools.judge.preflight import PreparedTarget
from ratchet.tools.judge.rounds import Seconds
from ratchet.tools.judge.timing import TaskTimer
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.worker.protocol import Case

from .interface import Comparison, TrialOutcome
from .screening import Screener

FEW_CALLS = 4
CLEAR_LOSS = 0.85  # of the best speedup so far, on every shape


class BatchScreener:
    """Compiles a batch side by side. Settings of Python code are timed in one worker, and any others in turn."""

    def __init__(self, prepared: PreparedTarget, screener: Screener) -> None:
        self._prepared = prepared
        self._screener = screener
        self._harness = prepared.harness
        self._repository = prepared.repository

    def run(self, incumbent: Incumbent, commits: list[str], best: list[float]) -> list[TrialOutcome]:
        """Returns an outcome for each commit. `best` has each shape's best speedup so far."""
        built = self._harness.build_incumbent(incumbent)
        outcomes = []
        # A search begins with its draft alone. That may take long to compile, and has often just been screened.
        is_draft = len(commits) == 1 and not any(best)
        if not is_draft and self._differ_only_in_python(commits):
            # Whatever goes wrong here, the commits that are left get a screening of their own.
            with suppress(Rejection, HarnessError), self._harness.scratch_tree(commits[0]) as tree:
                for outcome in OneWorkerBatch(self._prepared, built, tree, best).screen(commits):
                    outcomes.append(outcome)

        remaining = commits[len(outcomes) :]
        with self._harness.building_together(remaining):
            return outcomes + [self._screen_alone(incumbent, commit) for commit in remaining]

    def _differ_only_in_python(self, commits: list[str]) -> bool:
        if self._prepared.kind.no_call_reason or self._repository.target.config.build:
            return False
        changed = {path for commit in commits for path in self._repository.changed(commits[0], commit)}
        return all(path.endswith(".py") for path in changed)

    def _screen_alone(self, incumbent: Incumbent, commit: str) -> TrialOutcome:
        try:
            return TrialOutcome(comparison=self._screener.latest(incumbent, commit, "tuning"))
        except Rejection as rejection:
            return TrialOutcome(rejection=rejection.verdict)


class OneWorkerBatch:
    """Writes each setting in turn into one worktree, whose worker imports it afresh. Starting a worker costs more."""

    def __init__(self, prepared: PreparedTarget, incumbent: BuiltIncumbent, tree: Worktree, best: list[float]) -> None:
        self._launcher = prepared.launcher
        self._plan = prepared.plan
        self._timer = TaskTimer(prepared.launcher, prepared.plan, prepared.oracle)
        self._incumbent = incumbent
        self._tree = tree
        self._best = best
        self._shapes = range(len(prepared.plan.shapes))

    def screen(self, commits: list[str]) -> Iterator[TrialOutcome]:
        """Yields the commits' outcomes in order. It stops early if the code cannot be imported a second time."""
        too_slow = {commit: slow for slow in self._compile(commits) for commit in slow.labels}
        candidate = PersistentWorker(self._launcher, self._tree, blame_candidate)
        # A setting takes a fraction of a slice, so one turn serves several.
        with closing(candidate), self._launcher.pool.lock(exclusive=True):
            incumbent_seconds = self._time_few_calls(self._incumbent.worker)
            for number, commit in enumerate(commits, start=1):
                if commit in too_slow:
                    yield TrialOutcome(rejection=too_slow[commit].rejection().verdict)
                    continue
                self._launcher.progress(f"tuning: setting {number} of {len(commits)}")
                self._launcher.workspace.switch(self._tree, commit)
                try:
                    if not self._import_again(candidate):
                        return
                    outcome = self._screen_setting(candidate, incumbent_seconds)
                except Rejection as rejection:
                    outcome = TrialOutcome(rejection=rejection.verdict)
                yield outcome

    def _compile(self, commits: list[str]) -> list[SlowCompile]:
        with closing(AheadCompiler(self._launcher, self._tree)) as compiler:
            if not compiler.active:
                return []
            with self._launcher.pool.lock(exclusive=False):
                self._launcher.pool.stock(2)  # the second is the one that will time the settings
                for commit in commits:
                    if commit != self._tree.commit:
                        self._launcher.workspace.switch(self._tree, commit)
                        compiler.reload()
                    compiler.find(Case(shape) for shape in self._shapes)
            return compiler.compile_knob_settings()

    def _import_again(self, candidate: PersistentWorker) -> bool:
        if not candidate.started:
            return True  # a new worker imports the files as they are now
        with candidate.in_use() as worker:
            return worker.ask("reload", bool)

    def _screen_setting(self, candidate: PersistentWorker, incumbent_seconds: list[float]) -> TrialOutcome:
        seconds = self._time_few_calls(candidate)
        estimate = [incumbent_seconds[shape] / seconds[shape] for shape in self._shapes]
        if all(estimate[shape] < CLEAR_LOSS * self._best[shape] for shape in self._shapes):
            return TrialOutcome(estimate=estimate)

        pairs = self._timer.screen_in(self._incumbent.worker, candidate, self._incumbent.seconds)
        timing = statistics.summarise(pairs, self._plan.shapes, self._plan.weights)
        self._best = [max(best, shape.speedup) for best, shape in zip(self._best, timing.shapes, strict=True)]
        return TrialOutcome(comparison=Comparison(timing=timing, pairs=pairs))

    def _time_few_calls(self, persistent: PersistentWorker) -> list[float]:
        """Returns a rough time for each shape. Nothing is verified."""

        def time_shape(shape: int) -> float:
            calls = min(FEW_CALLS, self._plan.max_calls[shape])
            worker.do("prepare", case=Case(shape, new_seed()), clock=self._plan.clock, calls=calls)
            times: list[float] = []
            for _ in range(2):  # the better of two, since one may meet a hiccup
                worker.do("arm", case=Case(shape, new_seed()))
                times.append(worker.ask("fire", Seconds))
            worker.do("release")  # another run may have the next turn
            return min(times)

        with persistent.in_use() as worker:
            worker.wait()
            return [self._launcher.pool.measure(partial(time_shape, shape)) for shape in self._shapes]
