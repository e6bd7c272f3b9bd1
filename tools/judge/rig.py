"""Starts workers on one target's trees, and says whose fault it is when one fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from ratchet.tools.rejection import HarnessError, Rejection
from ratchet.tools.worker.protocol import Fault
from ratchet.tools.workspace import Workspace, Worktree

from .station import Station
from .worker import Blame, Job, Worker


def blame_candidate(fault: Fault) -> Exception:
    if fault.kind == "harness":
        return HarnessError(f"the judge ran out of memory: {fault}")
    return Rejection("crashed" if fault.kind == "task" else fault.kind, str(fault))


def blame_incumbent(fault: Fault) -> Exception:
    return HarnessError(f"the incumbent failed ({fault.kind}): {fault}")


def blame_oracle(fault: Fault) -> Exception:
    if fault.kind == "incorrect":
        return Rejection("incorrect", str(fault))
    return HarnessError(f"the oracle failed: {fault}")


class Rig:
    def __init__(self, station: Station, workspace: Workspace) -> None:
        self.station, self.workspace, self.target = station, workspace, workspace.target
        self.device, self.progress = station.hardware.device, station.progress

    @contextmanager
    def worker(self, tree: Worktree, blame: Blame, *, oracle: bool = False) -> Iterator[Worker]:
        """A fresh process that has been told to load `tree`. The first `wait` or question waits for that."""
        target, worker = self.target, self.station.take()
        inside, tidy = target.in_repo(target.task_path), self.workspace.without_paths
        try:
            worker.wait()
            worker.job = Job(
                lambda fault: blame(Fault(fault.kind, tidy(str(fault)))),
                target.config.timeout,
                target.config.build_timeout,
                tree.caches,
            )
            worker.send(
                "load",
                oracle=oracle,
                root=str(tree.root),
                task_path=str(tree.root / inside if inside else target.task_path),
                task_source=target.task_source,
                env=tree.env,
                device=self.device,
                core=None if oracle else self.station.core,
            )
            if self.device == "cpu":
                worker.wait()  # they share a core anyway, and a task that compiles while loading must not race itself
            yield worker
        finally:
            worker.close()
            if said := str(worker.output).strip():
                self.workspace.log.append(said)
