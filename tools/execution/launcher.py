"""Starts workers on one target's worktrees, and decides who is to blame when a worker fails."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeVar

from ratchet.tools.common.errors import HarnessError, OutOfMemory, Rejection
from ratchet.tools.common.process import last_lines
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.worker.compiler_errors import has_compiler_error
from ratchet.tools.worker.protocol import Fault, Role

from .watchdog import Blame, Pace, RequestPolicy
from .worker_client import Worker
from .worker_pool import WorkerPool
from .workspace import Workspace

T = TypeVar("T")

MAX_IDLE_BYTES = 4 << 30
IDLE_FRACTION = 16  # a worker's unused cache may take a sixteenth of its run's share of the memory


def blame_candidate(fault: Fault) -> Exception:
    """Rejects a candidate for its worker's fault, unless that was a lack of memory."""
    if fault.kind == "harness" or fault.is_out_of_memory:
        return _out_of_memory(fault, in_candidate=fault.kind != "harness")
    if fault.kind == "task":
        return Rejection("crashed", str(fault))
    return Rejection(fault.kind, str(fault))


def blame_incumbent(fault: Fault) -> Exception:
    """Blames the machine for a fault in the incumbent's worker, since that code has passed before."""
    if fault.is_out_of_memory:
        return _out_of_memory(fault)
    return HarnessError(f"the incumbent failed ({fault.kind}): {fault}")


def blame_oracle(fault: Fault) -> Exception:
    """Rejects the candidate if the oracle found its results wrong, and blames the machine for any other fault."""
    if fault.kind == "incorrect":
        return Rejection("incorrect", str(fault))
    if fault.is_out_of_memory:
        return _out_of_memory(fault)
    return HarnessError(f"the oracle failed: {fault}")


def blame_nobody(fault: Fault) -> Exception:
    """Leaves a fault as it is, to be read as a fact about the original. A lack of memory is no such fact."""
    return _out_of_memory(fault) if fault.is_out_of_memory else fault


def _out_of_memory(fault: Fault, *, in_candidate: bool = False) -> OutOfMemory:
    return OutOfMemory(last_lines(str(fault), 1), in_candidate=in_candidate)


class WorkerLauncher:
    """Takes workers from a pool, and has them load the worktrees of one workspace."""

    def __init__(self, pool: WorkerPool, workspace: Workspace) -> None:
        self.pool = pool
        self.workspace = workspace
        self.target = workspace.target
        self.device = pool.hardware.device
        self.progress = pool.progress
        self.longest_compile = 0.0
        """The most seconds that compiling ahead has taken for the original or for a draft."""
        self._pace = Pace()
        self._printed_errors: set[str] = set()
        workspace.on_poll = pool.interleave_command

    @contextmanager
    def worker(self, tree: Worktree, blame: Blame, role: Role = "runner") -> Iterator[Worker]:
        """Yields a fresh worker for `tree`, and ends it afterwards.

        On a GPU, the worker may still be loading. A failure to load is then raised by the first request that waits.
        """
        with self.workspace.using(tree), ExitStack() as cleanup:
            with self.pool.lock(exclusive=False):
                worker = self.pool.take()
                cleanup.callback(self._retire, worker, tree)
                worker.policy = self._policy(tree, blame, role)
                self._load(worker, tree, role)
            yield worker

    def printed_new_error(self, commit: str) -> bool:
        """Tells whether a commit's workers have printed a compiler's error, although the original's have not."""
        return commit in self._printed_errors and self.workspace.repository.original not in self._printed_errors

    def run_op_test(self, tree: Worktree) -> None:
        """Runs the target's `test` command, which may take minutes, and pauses it whenever others need the device."""
        if self.target.config.test:
            with self.pool.lock(exclusive=False):
                self.workspace.test(tree)

    def retry_with_room(self, work: Callable[[], T]) -> T:
        """Does `work`. If memory runs out, it does it once more, while no other run is working on the device."""
        try:
            return work()
        except OutOfMemory:
            self.progress("out of memory, so trying again with the device alone")
        with self.pool.lock(exclusive=True):
            self.pool.settle()
            return work()

    def _policy(self, tree: Worktree, blame: Blame, role: Role) -> RequestPolicy:
        def blame_with_short_paths(fault: Fault) -> Exception:
            detail = self.workspace.without_paths(str(fault))
            return blame(Fault(fault.kind, detail))

        config = self.target.config
        is_candidate = blame is blame_candidate and tree.commit != self.workspace.repository.original
        user_set_timeout = "timeout" in config.model_fields_set
        return RequestPolicy(
            blame=blame_with_short_paths,
            timeout=config.timeout,
            build_timeout=config.build_timeout,
            caches=tree.caches,
            pace=self._pace,
            sets_pace=role == "oracle" or blame is blame_incumbent,
            keeps_pace=role in ("precompiler", "trials") or (is_candidate and not user_set_timeout),
        )

    def _load(self, worker: Worker, tree: Worktree, role: Role) -> None:
        pool = self.pool
        confinement = {"folder": str(pool.folder), "writable": [str(tree.root), str(tree.caches)]}
        worker.send(
            "load",
            role=role,
            root=str(tree.root),
            task_path=str(self.target.task_in(tree.root)),
            task_source=self.target.task_source,
            env=tree.env,
            device=self.device,
            core=pool.core if role in ("runner", "trials") else pool.named_core,
            confinement=None if pool.sandbox.problem else confinement,
            max_idle_bytes=min(MAX_IDLE_BYTES, pool.memory_share // IDLE_FRACTION),
        )
        if self.device == "cpu":
            # CPU workers share a core anyway, and a task that compiles while loading must not race with itself.
            worker.wait()

    def _retire(self, worker: Worker, tree: Worktree) -> None:
        if worker.alive:
            worker.collect_output()
        output = str(worker.output).strip()
        if output:
            self.workspace.log.append(output)
        if has_compiler_error(output):
            self._printed_errors.add(tree.commit)
        self.pool.retire(worker)


class PersistentWorker:
    """Keeps one worker for many requests. It starts the worker on first use, and a fresh one after a failure."""

    def __init__(self, launcher: WorkerLauncher, tree: Worktree, blame: Blame, role: Role = "runner") -> None:
        self.tree = tree
        self._launch = partial(launcher.worker, tree, blame, role)
        self._cleanup = ExitStack()
        self._worker: Worker | None = None

    @property
    def started(self) -> bool:
        return self._worker is not None

    @property
    def worker(self) -> Worker:
        """The current worker, which is started if there is none."""
        return self.start()

    def start(self) -> Worker:
        """Returns the current worker, or starts one. On a GPU, it does not wait for the worker to load."""
        if self._worker is None:
            self._worker = self._cleanup.enter_context(self._launch())
        return self._worker

    @contextmanager
    def in_use(self) -> Iterator[Worker]:
        """Yields the worker, and ends it if the block raises, since its memory or GPU context may be corrupt."""
        try:
            yield self.worker
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Ends the current worker, if there is one. The next use starts another."""
        self._worker = None
        self._cleanup.close()
