"""Supplies worker processes for one device under one interpreter, and shares that device with other Ratchets."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Hardware
from ratchet.tools.common.errors import HarnessError
from ratchet.tools.common.process import paused
from ratchet.tools.common.progress import Progress
from ratchet.tools.common.scratch import scratch_folder
from ratchet.tools.common.stopwatch import Stopwatch
from ratchet.tools.devices.queue import DeviceQueue
from ratchet.tools.devices.reserve import named_core, parse_device, reserve, torch_vendor
from ratchet.tools.target.environment import base_environment

from .fork_server_client import ForkServer
from .ignored_files import IgnoredFiles
from .sandbox import Sandbox, make_sandbox, no_sandbox
from .spares import Spares
from .start_up import StartUp, probe_start_up
from .turns import TurnTaker
from .worker_client import StartMethod, Worker

T = TypeVar("T")

PRELOADABLE_PREFIXES = ("torch.", "triton")
MAX_SPARES = 8  # accepting a patch takes a worker to compile, one for the checks, and three pairs to confirm its speed
GPU_BYTES_PER_SPARE = 4 << 30  # of a run's share of the memory; a spare itself uses about a sixth of this


@contextmanager
def open_worker_pool(
    python: Path,
    device: str | None,
    env: Mapping[str, str],
    progress: Progress,
    shown: Iterable[Path] = (),
    ignored: IgnoredFiles | None = None,
) -> Iterator["WorkerPool"]:
    """Reserves a device, and starts a pool on it.

    Without a `device`, it takes an idle GPU if there is one. The sandbox never hides the folders in `shown`.
    """
    device = parse_device(device)
    core = named_core(device)
    if core is not None:
        device = "cpu"
    with reserve(device, python, env, progress) as reserved, scratch_folder() as folder:
        worker_env = base_environment(env, reserved)
        sandbox = make_sandbox(python, worker_env, folder, shown, ignored)
        with closing(WorkerPool(python, device, worker_env, sandbox, folder, progress, named_core=core)) as pool:
            yield pool


class WorkerPool:
    """Hands out fresh workers on one device. Several targets can share a pool, but only one thread at a time.

    Workers may use the device only inside `lock` or `measure`.
    """

    def __init__(
        self,
        python: Path,
        device: str | None,
        env: dict[str, str],
        sandbox: Sandbox,
        folder: Path,
        progress: Progress,
        named_core: int | None = None,
    ) -> None:
        self.python = python
        self.env = env
        self.folder = folder
        """The scratch folder that holds every worktree. Sandboxed code can read it."""
        self.progress = progress
        self.stopwatch = Stopwatch()
        self.named_core = named_core
        """The core that the user chose as the device, if any. All workers then stay on it."""
        self._requested_device = device
        self._sandbox = sandbox
        self._in_use: set[Worker] = set()
        self._spares: Spares | None = None
        self._cancelled = False
        self._cleanup = ExitStack()
        self._start_fork_server()

    @cached_property
    def hardware(self) -> Hardware:
        """The device as a worker sees it. The first use waits for torch, and drops a sandbox that hides the GPU."""
        hardware = self._describe_hardware()
        if self._sandbox_hides_gpu(hardware):
            self._sandbox = no_sandbox("torch sees no GPU from inside one")
            self._restart_fork_server()
            hardware = self._describe_hardware()
        requested = self._requested_device
        if requested and not requested.startswith(hardware.device):
            torch = f"torch {hardware.toolchain['torch']} in {self.python}"
            raise RatchetError(
                f"the device is {requested}, but {torch} sees no such GPU; check the driver and `python`"
            )
        return hardware

    @property
    def sandbox(self) -> Sandbox:
        _ = self.hardware  # this finds out whether the GPU works inside the sandbox
        return self._sandbox

    @cached_property
    def core(self) -> int | None:
        """The core that CPU kernels are pinned to, or None on a GPU."""
        if self.hardware.device != "cpu":
            return None
        return max(os.sched_getaffinity(0)) if self.named_core is None else self.named_core

    @property
    def has_few_queues(self) -> bool:
        """Whether the device slows down when many processes are alive. AMD's have 24 queues, and each takes 3 or 4."""
        return "hip" in self.hardware.toolchain

    @property
    def memory_share(self) -> int:
        """This pool's equal share of the GPU's memory among all Ratchets on it, in bytes. It is 0 on a CPU."""
        return self.hardware.memory // max(1, self._queue.members())

    @cached_property
    def start_up(self) -> StartUp:
        """How workers are run on this machine."""
        with self.lock(exclusive=False):
            self._has_dying_workers = True
            return probe_start_up(self._new_worker, self.hardware.device, try_profiler=self.has_few_queues)

    @cached_property
    def turns(self) -> TurnTaker:
        def announce_wait() -> None:
            self.progress(f"waiting for another Ratchet on {self.hardware.name}")

        return TurnTaker(self._queue, self, self.stopwatch, announce_wait)

    def lock(self, *, exclusive: bool) -> AbstractContextManager[None]:
        """Takes a turn on the device. Checks share theirs, and an exclusive one has the device alone."""
        if exclusive and (self.has_few_queues or self._has_dying_workers):
            self.settle()
        return self.turns.turn(exclusive=exclusive)

    def measure(self, work: Callable[[], T]) -> T:
        """Does `work` with the device alone, and repeats it if this process was suspended meanwhile."""
        with self.lock(exclusive=True):
            return self.turns.measure(work)

    def interleave_command(self, pid: int) -> None:
        """Pauses a running command for as long as it takes to let others have their turns, unless it is timed."""
        self.check_open()
        if self.turns.is_sharing and self.turns.is_overdue():
            with paused(pid):
                self.turns.give_way()

    def take(self) -> Worker:
        """Returns a worker that has run no target code. The caller must hold a turn, and `retire` the worker."""
        self.check_open()
        worker = self._get_spares().take()
        worker.supervisor = self.turns
        self._in_use.add(worker)
        return worker

    def stock(self, count: int) -> None:
        """Makes sure that `count` workers are ready, which is quicker than starting them one by one."""
        with self.lock(exclusive=False):
            self._get_spares().ensure(count)

    def restock(self) -> None:
        """Has spares started in the background for the next verdict. Call it between verdicts."""
        if self._spares:
            self._spares.refill(self._spare_count())

    def retire(self, worker: Worker) -> None:
        """Ends a worker. An idle one on a GPU is left to the background, since it is slow to release the device."""
        self._in_use.discard(worker)
        is_idle = worker.alive and not worker.busy and self.start_up.method.frozen
        if self._spares and self.hardware.device == "cuda" and is_idle and not worker.descendants():
            self._spares.retire(worker)
        else:
            worker.close()
            self._has_dying_workers = True

    def preload(self, modules: list[str]) -> None:
        """Has the fork server import the parts of torch and Triton in `modules`, so that no later worker has to."""
        known = set(self.preloaded)
        new = [name for name in modules if name.startswith(PRELOADABLE_PREFIXES) and name not in known]
        if new and self.start_up.method.forked:
            self.preloaded += new
            self._fork_server.send("preload", new)

    def settle(self) -> None:
        """Waits until all retired workers have gone, with their memory and their queues."""
        with self.turns.turn(exclusive=False):
            self._has_dying_workers = False
            self._get_spares().end_retired()

    def cancel(self) -> None:
        """Makes the thread that uses the pool raise soon. Any thread may call this."""
        self._cancelled = True

    def close(self) -> None:
        """Kills every worker, and stops the fork server."""
        self._stop_fork_server()
        self._cleanup.close()

    # What `TurnTaker` needs of its occupant.

    def is_busy(self) -> bool:
        return any(worker.busy for worker in self._in_use)

    def vacate(self) -> None:
        for worker in self._in_use:
            worker.pause()
        if self._has_dying_workers:
            self._has_dying_workers = False
            self._reap()

    def resume(self) -> None:
        for worker in self._in_use:
            worker.resume()

    def check_open(self) -> None:
        if self._cancelled:
            raise RatchetError("the run is ending")

    @cached_property
    def _queue(self) -> DeviceQueue:
        name = f"cpu{self.core}" if self.core is not None else self.hardware.uuid or "gpu"
        queue = DeviceQueue(name, self.hardware.memory)
        self._cleanup.enter_context(queue.membership())
        return queue

    def _spare_count(self) -> int:
        if self.has_few_queues:
            return 0
        return min(MAX_SPARES, self.memory_share // GPU_BYTES_PER_SPARE)

    def _get_spares(self) -> Spares:
        if not self._fork_server.alive:  # a kernel, or a shortage of memory, has killed it
            self._restart_fork_server()
        if self._spares is None:
            method = self.start_up.method

            def start_spare() -> Worker:
                worker = self._new_worker(method)
                worker.send("warm", device=self.hardware.device)
                return worker

            self._spares = Spares(self._queue, start_spare, self._reap)
        return self._spares

    def _new_worker(self, method: StartMethod) -> Worker:
        return Worker(self._fork_server, method)

    def _reap(self) -> None:
        with suppress(HarnessError):  # if the fork server is dead, so are its workers
            self._fork_server.ask("reap")

    def _start_fork_server(self) -> None:
        self._fork_server = ForkServer(self.python, self.folder, self.env, self._sandbox)
        self.preloaded: list[str] = []
        self._has_dying_workers = False

    def _stop_fork_server(self) -> None:
        if self._spares:
            self._spares.close()
            self._spares = None
        self._fork_server.close()

    def _restart_fork_server(self) -> None:
        self._stop_fork_server()
        self._start_fork_server()

    def _describe_hardware(self) -> Hardware:
        """Asks a forked worker, and then a new interpreter if that one fails, or misses a GPU."""

        def describe(method: StartMethod) -> Hardware:
            with closing(self._new_worker(method)) as worker:
                return worker.ask("describe", Hardware, prefer_gpu=self._requested_device != "cpu")

        try:
            hardware = describe(StartMethod(forked=True))
            if not self._may_have_missed_gpu(hardware):
                return hardware
        except HarnessError:
            if not self._fork_server.alive:
                raise
        return describe(StartMethod(forked=False))

    def _may_have_missed_gpu(self, seen: Hardware) -> bool:
        is_cpu_only_torch = "+cpu" in seen.toolchain["torch"]
        return seen.device == "cpu" and self._requested_device != "cpu" and not is_cpu_only_torch

    def _sandbox_hides_gpu(self, seen: Hardware) -> bool:
        """Tells whether a worker found no GPU, although torch finds one outside the sandbox."""
        if not self._may_have_missed_gpu(seen) or self._sandbox.problem:
            return False
        return torch_vendor(self.python, self.env) is not None
