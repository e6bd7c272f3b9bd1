"""The bench that verdicts are reached on: one device, the workers that use it, and the lock that keeps it quiet."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Hardware
from ratchet.tools.rejection import HarnessError, Rejection
from ratchet.tools.worker.protocol import Fault
from ratchet.tools.workspace import Workspace, Worktree

from .workers import Blame, Pool, Worker

Progress = Callable[[str], None]
LOCK_FOLDER = Path("/tmp")  # not TMPDIR: every user's Ratchet must meet at the same lock


def blame_candidate(fault: Fault) -> Exception:
    if fault.kind == "harness":
        return HarnessError(f"the judge ran out of memory: {fault}")
    return Rejection("crashed" if fault.kind == "task" else fault.kind, str(fault))


def blame_incumbent(fault: Fault) -> Exception:
    return HarnessError(f"the incumbent failed ({fault.kind}): {fault}")


def blame_oracle(fault: Fault) -> Exception:
    return (
        Rejection("incorrect", str(fault)) if fault.kind == "incorrect" else HarnessError(f"the oracle failed: {fault}")
    )


def parse_device(name: str | None) -> str | None:
    if name in (None, "auto"):
        return None
    if not (match := re.fullmatch(r"cpu|(?:cuda|gpu|hip|rocm)(:\d+)?", str(name).lower())):
        raise RatchetError(f"--device is {name}; use cpu, cuda or cuda:N (an AMD GPU is `cuda` too, as in torch)")
    return "cpu" if match[0] == "cpu" else f"cuda{match[1] or ''}"


class Rig:
    def __init__(self, workspace: Workspace, pool: Pool, hardware: Hardware, progress: Progress) -> None:
        self.workspace, self.pool, self.hardware, self.progress = workspace, pool, hardware, progress
        self.target = workspace.target
        self._core = max(os.sched_getaffinity(0)) if hardware.device == "cpu" else None

    @contextmanager
    def worker(self, tree: Worktree, blame: Blame, *, oracle: bool = False) -> Iterator[Worker]:
        """A fresh process that has been told to load `tree`. The first `wait` or question waits for that."""
        target = self.target
        inside = target.in_repo(target.task_path)
        task = tree.root / inside if inside else target.task_path
        worker = self.pool.take()
        try:
            worker.wait()
            worker.blame, worker.caches = blame, tree.caches
            worker.send(
                "load",
                oracle=oracle,
                root=str(tree.root),
                task_path=str(task),
                task_source=target.task_source,
                env=tree.env,
                device=self.hardware.device,
                core=self._core,
            )
            if self._core is not None:
                worker.wait()  # they share a core anyway, and a task that compiles while loading must not race itself
            yield worker
        finally:
            worker.close()
            if said := str(worker.output).strip():
                self.workspace.log.append(said)

    def stock(self, count: int) -> None:
        if self.hardware.device == "cuda":
            self.pool.stock(count, "cuda")

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """One measurement at a time on a GPU or a core, across all Ratchet processes."""
        name = f"cpu{self._core}" if self._core is not None else self.hardware.uuid or "gpu"
        path = LOCK_FOLDER / f"ratchet-{name}.lock"
        try:
            lock = os.open(path, os.O_RDONLY)  # Linux refuses O_CREAT on another user's file in /tmp
        except FileNotFoundError:
            lock = os.open(path, os.O_RDONLY | os.O_CREAT, 0o444)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.progress(f"waiting for another Ratchet to finish on {self.hardware.name}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)


def find_hardware(pool: Pool, device: str | None) -> Hardware:
    with closing(pool.take()) as probe:
        hardware = probe.ask("describe", Hardware, prefer_gpu=device != "cpu")
    if device and not device.startswith(hardware.device):
        torch = f"torch {hardware.toolchain['torch']} in {pool.target.python}"
        raise RatchetError(f"the device is {device}, but {torch} sees no such GPU; check the driver and `python`")
    return hardware
