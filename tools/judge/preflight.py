"""Runs before any patch: proves that the original works and that its checks can fail, and measures the noise."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.errors import OutOfMemory, Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.execution.built_trees import BuiltTrees
from ratchet.tools.execution.launcher import WorkerLauncher
from ratchet.tools.execution.worker_pool import WorkerPool
from ratchet.tools.execution.workspace import Workspace
from ratchet.tools.source.repository import Repository
from ratchet.tools.source.worktree import Worktree

from . import statistics
from .acceptance import PAIRS_PER_LOOK
from .harness import Harness
from .oracle_client import OracleClient
from .plan import Plan
from .registry import kind_of
from .target_kind import CorrectnessChecker, PairTimer, Probes, TargetKind

T = TypeVar("T")


@dataclass(frozen=True)
class PreparedTarget:
    """A target that has passed preflight, with the components that check, time and probe its commits."""

    kind: TargetKind
    plan: Plan
    original: Incumbent
    detectable_gain: float
    """The smallest gain that can be proved at this machine's level of noise."""
    repository: Repository
    launcher: WorkerLauncher
    harness: Harness
    oracle: OracleClient
    checker: CorrectnessChecker
    timer: PairTimer
    probes: Probes


@contextmanager
def run_preflight(pool: WorkerPool, repository: Repository) -> Iterator[PreparedTarget]:
    """Runs preflight on the repository's original. Its workers and worktrees are removed on exit."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="", dir=pool.folder))
        pool.progress("preflight: checking out the original")
        workspace = Workspace(repository, Path(folder), pool.env, pool.sandbox)
        try:
            with pool.stopwatch.doing("check"):
                prepared = _prepare(WorkerLauncher(pool, workspace), stack)
        except Rejection as rejection:
            config_path = repository.target.config_path
            raise RatchetError(f"{config_path}: preflight fails without any patch: {rejection}") from None
        yield prepared


def _prepare(launcher: WorkerLauncher, stack: ExitStack) -> PreparedTarget:
    config = launcher.target.config
    kind = kind_of(config)
    for caveat in launcher.pool.start_up.caveats:
        launcher.workspace.add_caveat(caveat)
    trees = BuiltTrees(launcher.workspace, launcher.progress)
    original = trees.original

    plan = _build_and_plan(launcher, kind, original)
    volatile_files = original.touched() | plan.result_files
    original.seal()

    launcher.progress("preflight: timing the original against itself")
    oracle = stack.enter_context(closing(OracleClient(launcher, original, plan.reference)))

    def with_room(work: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return work()
            except OutOfMemory:
                oracle.close()  # it may have been the one that failed
                raise

        return launcher.retry_with_room(attempt)

    trial = with_room(partial(kind.choose_clock, launcher, original, plan, oracle))
    plan = replace(plan, clock=trial.clock, allowed_findings=trial.findings)
    timer = kind.make_timer(launcher, plan, oracle)
    pairs = with_room(partial(timer.pairs, original, original, trial.seconds, PAIRS_PER_LOOK))
    timing = statistics.summarise(pairs, plan.shapes, plan.weights)
    volatile_files |= original.touched()
    plan = replace(plan, notes=list(dict.fromkeys([*plan.notes, *launcher.workspace.notes])))  # timing adds some

    harness = stack.enter_context(closing(Harness(launcher, trees, oracle, volatile_files, plan)))
    launcher.pool.restock()
    return PreparedTarget(
        kind=kind,
        plan=plan,
        original=Incumbent(commit=original.commit, seconds=[shape.incumbent_us / 1e6 for shape in timing.shapes]),
        detectable_gain=statistics.detectable_gain(pairs, plan.weights, config.min_gain),
        repository=launcher.workspace.repository,
        launcher=launcher,
        harness=harness,
        oracle=oracle,
        checker=kind.make_checker(launcher, plan, oracle, original),
        timer=timer,
        probes=kind.make_probes(launcher, plan, harness),
    )


def _build_and_plan(launcher: WorkerLauncher, kind: TargetKind, original: Worktree) -> Plan:
    launcher.progress("preflight: building the original")
    with launcher.pool.stopwatch.doing("compile"):
        launcher.workspace.build(original)
    launcher.progress("preflight: testing the original")
    launcher.run_op_test(original)
    plan = kind.make_plan(launcher, original)

    sandbox = launcher.pool.sandbox
    sandbox_notes = [str(sandbox)] if sandbox.problem else []
    return replace(plan, notes=[*sandbox_notes, *launcher.pool.start_up.notes, *launcher.workspace.notes, *plan.notes])
