"""Runs work on built commits: it retries what is not the candidate's fault, and looks for changed files afterwards."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.errors import HarnessError, OutOfMemory, Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.execution.built_trees import BuiltTrees
from ratchet.tools.execution.launcher import PersistentWorker, WorkerLauncher, blame_candidate, blame_incumbent
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.worker.protocol import Case

from .compile_ahead import AheadCompiler
from .oracle_client import OracleClient
from .plan import Plan

T = TypeVar("T")


@dataclass(frozen=True)
class BuiltIncumbent:
    """An incumbent that is ready to be timed. It is valid until another one is built."""

    tree: Worktree
    worker: PersistentWorker
    """A worker on `tree` that lives on between screenings."""
    seconds: list[float]
    """The time per call for each shape, which sizes batches."""


class Harness:
    """Holds what is costly to make and so outlives a call: built worktrees, the oracle and an incumbent's worker."""

    def __init__(
        self,
        launcher: WorkerLauncher,
        trees: BuiltTrees,
        oracle: OracleClient,
        volatile_files: set[str],
        plan: Plan,
    ) -> None:
        """`volatile_files` are those that the original's own build or run rewrites, so that a candidate may too."""
        self._cases = [check.case for check in plan.checks]
        self._timed_cases = [check.case for check in plan.checks_of("visible")]
        self._compiled_tree: Worktree | None = None
        self._compiled_cases: list[Case] = []
        self._launcher = launcher
        self._trees = trees
        self._oracle = oracle
        self._volatile_files = volatile_files
        self._incumbent_worker = PersistentWorker(launcher, trees.incumbent, blame_incumbent)
        self._bandwidth: float | None = None

    @property
    def original_tree(self) -> Worktree:
        return self._trees.original

    def build_incumbent(self, incumbent: Incumbent) -> BuiltIncumbent:
        """Returns the incumbent's worktree and worker, and builds it unless it is cached.

        Call this before building a candidate. A new incumbent is usually the last candidate, which is still built.
        """
        if incumbent.commit != self._trees.incumbent.commit:
            self._incumbent_worker.close()
            try:
                self._trees.switch_incumbent(incumbent.commit)
            except Rejection as rejection:
                raise RatchetError(f"the accepted patches no longer build; fix the toolchain: {rejection}") from None
            self._incumbent_worker = PersistentWorker(self._launcher, self._trees.incumbent, blame_incumbent)
        return BuiltIncumbent(self._trees.incumbent, self._incumbent_worker, incumbent.seconds)

    def with_tree(self, commit: str, work: Callable[[Worktree], T]) -> T:
        """Does `work` on a commit's built worktree. A failure that is not the commit's fault gets one retry."""
        attempt = partial(self._attempt, commit, work)
        try:
            return self._launcher.retry_with_room(attempt)
        except OutOfMemory as error:
            if error.in_candidate:  # torch's message is left out, since it tells the size of a hidden case
                raise Rejection("crashed", "it runs out of memory, even with the device to itself") from None
            raise
        except HarnessError:
            return attempt()

    def with_worker(self, commit: str, work: Callable[[PersistentWorker], T], *, checks_first: bool = False) -> T:
        """Does as `with_tree`, but gives `work` a new worker. Starting a GPU is slow, so one serves all checks.

        Unless the work `checks_first`, it only times, and so needs the kernels of no hidden case.
        """
        cases = self._cases if checks_first else self._timed_cases

        def run(tree: Worktree) -> T:
            with closing(PersistentWorker(self._launcher, tree, blame_candidate)) as worker:
                self._compile_ahead(worker, cases)
                if checks_first and worker.started:
                    self._launcher.pool.restock()  # workers can start during the checks, without delaying anything
                return work(worker)

        return self.with_tree(commit, run)

    @contextmanager
    def scratch_tree(self, commit: str) -> Iterator[Worktree]:
        """Yields an unbuilt worktree that the caller may edit. No verdict ever uses it, or its caches."""
        workspace = self._launcher.workspace
        tree = workspace.check_out(commit, warm_from=self._trees.incumbent)
        try:
            with self._cleaning_up():
                yield tree
        finally:
            workspace.release(tree)

    @contextmanager
    def building_together(self, commits: list[str]) -> Iterator[None]:
        """Builds commits side by side, so that work on them during the block need not wait for each."""
        with ExitStack() as stack:
            with self._launcher.pool.stopwatch.doing("compile"):
                stack.enter_context(self._trees.building_together(commits))
            yield

    def audit_files(self) -> None:
        """Rejects the candidate if a file has changed in any worktree, and undoes the change."""
        changed = self._trees.repair(self._volatile_files)
        if changed:
            self._reset_workers()
            raise Rejection("tampered", f"the candidate changed {changed} while it was built or run")

    def bandwidth(self) -> float:
        """Returns the bandwidth of the device's memory, in bytes per second. It is measured once."""
        if self._bandwidth is None:
            self._bandwidth = self._launcher.pool.measure(lambda: self._oracle.worker.ask("bandwidth", float))
        return self._bandwidth

    def close(self) -> None:
        """Ends the incumbent's worker. The oracle belongs to the caller."""
        self._incumbent_worker.close()

    def _reset_workers(self) -> None:
        """Ends the oracle and the incumbent's worker. Each starts afresh when it is next needed."""
        self._oracle.close()
        self._incumbent_worker.close()

    def _compile_ahead(self, candidate: PersistentWorker, cases: list[Case]) -> None:
        """Compiles a candidate's kernels for the cases that are new to it. Its own worker loads meanwhile."""
        tree = candidate.tree
        done = self._compiled_cases if tree is self._compiled_tree else []
        missing = [case for case in cases if case not in done]
        if not missing or tree is self._trees.incumbent:
            return
        with closing(AheadCompiler(self._launcher, tree)) as compiler:
            if compiler.active:
                with self._launcher.pool.lock(exclusive=False):
                    self._launcher.pool.stock(2)
                    compiler.start()
                    candidate.start()
                    compiler.find(missing)
                for slow in compiler.compile():
                    raise slow.rejection()  # the checks would only wait for it again
        self._compiled_tree = tree
        self._compiled_cases = done + missing

    def _attempt(self, commit: str, work: Callable[[Worktree], T]) -> T:
        with self._cleaning_up():
            with self._launcher.pool.stopwatch.doing("compile"):
                tree = self._trees.built(commit)
            return work(tree)

    @contextmanager
    def _cleaning_up(self) -> Iterator[None]:
        try:
            yield
        except HarnessError:
            self._reset_workers()
            raise
        finally:
            if self._launcher.pool.has_few_queues:
                self._incumbent_worker.close()
            self.audit_files()
            self._launcher.pool.restock()
