"""Asks a table's project what it looks up and launches, and tries settings without writing them into the table."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.errors import HarnessError, Rejection
from ratchet.tools.common.process import last_lines
from ratchet.tools.execution.launcher import PersistentWorker, WorkerLauncher, blame_candidate
from ratchet.tools.execution.worker_client import Worker
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.tables.rows import Setting, Sizes
from ratchet.tools.tables.trials import Choice, TableFacts, TrialRequest, TrialTime
from ratchet.tools.worker.protocol import Case

from .compile_ahead import AheadCompiler
from .oracle_client import new_seed

GIVE_UP_RATIO = 1.25  # a setting that takes this much longer than the best gets no more calls
SLOW_COMPILE = TrialTime(error="it takes too long to compile")


def case_for(shape: Sizes) -> Case:
    """Returns a case with a fresh seed, for any sizes that the task can make."""
    return Case(0, new_seed(), resized=shape)


class TableProbes:
    """Owns a worktree of the original for trials. No verdict uses that tree, or the kernels that are compiled in it."""

    def __init__(self, launcher: WorkerLauncher) -> None:
        self._launcher = launcher
        self._pool = launcher.pool
        self._cleanup = ExitStack()
        self._slow_to_compile: set[str] = set()

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def facts(self) -> TableFacts:
        try:
            with self._pool.lock(exclusive=False), self._worker.in_use() as worker:
                return TableFacts.model_validate(worker.ask("table_facts", dict[str, object]))
        except (Rejection, ValueError) as error:
            raise RatchetError(f"{self._launcher.target.task_path} does not describe a table: {error}") from None

    def listed_settings(self, shape: Sizes) -> list[Setting]:
        with self._pool.lock(exclusive=False), self._worker.in_use() as worker:
            return worker.ask("settings", list[Setting], shape=shape)

    def look_up(self, tree: Worktree, shapes: list[Sizes]) -> list[Setting | None]:
        """Returns what the project's own look-up finds for each shape, in a fresh process."""
        with self.fresh_worker(tree) as persistent, persistent.in_use() as worker:
            return worker.ask("look_up", list[Setting | None], shapes=shapes)

    @contextmanager
    def fresh_worker(self, tree: Worktree | None = None) -> Iterator[PersistentWorker]:
        """Yields a worker for questions, by default on the trials' tree. A profiler would slow the trials' own."""
        worker = PersistentWorker(self._launcher, tree or self._tree, blame_candidate, role="trials")
        with self._pool.lock(exclusive=False), closing(worker):
            yield worker

    def try_choices(self, requests: list[TrialRequest]) -> list[list[TrialTime]]:
        """Compiles all that the requests need side by side, and then times each choice."""
        self._compile(requests)
        with self._pool.stopwatch.doing("timing"):
            results = [self._try_request(request) for request in requests]
        if self._worker.started:
            with self._pool.lock(exclusive=False):
                self._worker.worker.do("release")
        if self._pool.has_few_queues:
            self._compiler.close()
        return results

    def _compile(self, requests: list[TrialRequest]) -> None:
        for request in requests:
            self._compiler.find_choices(case_for(request.shape), {repr(choice): choice for choice in request.choices})
        only_settings = all(isinstance(choice, dict) for request in requests for choice in request.choices)
        too_slow = self._compiler.compile_table_settings() if only_settings else self._compiler.compile()
        for slow in too_slow:
            self._slow_to_compile.update(slow.labels)
        self._compiler.active = self._compiler.applies  # a shape that has failed says nothing about the next

    def _try_request(self, request: TrialRequest) -> list[TrialTime]:
        best = request.best_seconds
        times = []
        is_loaded = False
        with self._pool.lock(exclusive=False):
            self._worker.start()
        with self._pool.lock(exclusive=True):
            for choice in request.choices:
                if repr(choice) in self._slow_to_compile:
                    times.append(SLOW_COMPILE)
                    continue
                try:
                    with self._worker.in_use() as worker:
                        if not is_loaded:
                            worker.do("load_shape", case=case_for(request.shape))
                            is_loaded = True
                        time = self._pool.measure(partial(_try_choice, worker, choice, request.calls, best))
                except (Rejection, HarnessError) as error:
                    time = TrialTime(error=last_lines(str(error), 1))
                    if not is_loaded:  # the project's own choice fails, so nothing can be compared with it
                        return times + [time] * (len(request.choices) - len(times))
                    is_loaded = False
                if best and time.seconds:
                    best = min(best, time.seconds)
                times.append(time)
        return times

    @cached_property
    def _tree(self) -> Worktree:
        workspace = self._launcher.workspace
        tree = workspace.check_out(workspace.repository.original)
        self._cleanup.callback(workspace.release, tree)
        tree.env["TRITON_STORE_BINARY_ONLY"] = "1"  # thousands of kernels' intermediate code would fill the disk
        workspace.build(tree)
        return tree

    @cached_property
    def _worker(self) -> PersistentWorker:
        worker = PersistentWorker(self._launcher, self._tree, blame_candidate, role="trials")
        return self._cleanup.enter_context(closing(worker))

    @cached_property
    def _compiler(self) -> AheadCompiler:
        return self._cleanup.enter_context(closing(AheadCompiler(self._launcher, self._tree)))


def _try_choice(worker: Worker, choice: Choice, calls: int, best_seconds: float | None) -> TrialTime:
    give_up_above = GIVE_UP_RATIO * best_seconds if best_seconds else None
    return worker.ask("try_choice", TrialTime, choice=choice, calls=calls, give_up_above=give_up_above)
