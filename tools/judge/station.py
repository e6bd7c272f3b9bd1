"""One device under one interpreter: its spare workers, and the lock that keeps it quiet. Targets can share it."""

import fcntl
import os
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Hardware
from ratchet.tools.environment import base_environment

from .parent import Parent
from .worker import Worker

Progress = Callable[[str], None]

LOCK_FOLDER = Path("/tmp")  # not TMPDIR: every user's Ratchet must meet at the same lock
PRELOADABLE = ("torch.", "triton")
MAX_SPARES = 11  # what accepting takes: three checkers, a screening pair and three confirming pairs
BYTES_PER_SPARE = 8 << 30  # of the GPU's memory, of which a spare takes about a twelfth


@contextmanager
def open_station(python: Path, device: str | None, env: Mapping[str, str], progress: Progress) -> Iterator["Station"]:
    """Without a `device`, a GPU is taken if there is one."""
    with (
        tempfile.TemporaryDirectory(prefix="ratchet-") as folder,
        closing(Station(python, _parse_device(device), env, Path(folder).resolve(), progress)) as station,
    ):
        yield station


class Station:
    def __init__(
        self, python: Path, device: str | None, env: Mapping[str, str], folder: Path, progress: Progress
    ) -> None:
        self.folder, self.progress = folder, progress
        self.env = base_environment(env, device or "cuda")
        self.python, self._wanted = python, device
        self._parent = Parent(python, folder, self.env)
        self._spares: deque[Worker] = deque()
        self._preloaded: set[str] = set()

    @cached_property
    def hardware(self) -> Hardware:
        with closing(Worker(self._parent)) as probe:
            hardware = probe.ask("describe", Hardware, prefer_gpu=self._wanted != "cpu")
        if self._wanted and not self._wanted.startswith(hardware.device):
            torch = f"torch {hardware.toolchain['torch']} in {self.python}"
            raise RatchetError(
                f"the device is {self._wanted}, but {torch} sees no such GPU; check the driver and `python`"
            )
        return hardware

    @cached_property
    def core(self) -> int | None:
        """Where CPU kernels run."""
        return max(os.sched_getaffinity(0)) if self.hardware.device == "cpu" else None

    def take(self) -> Worker:
        return self._spares.popleft() if self._spares else Worker(self._parent)

    def stock(self, count: int) -> None:
        """Sees to it that `count` spares are starting the GPU, or have. A CPU worker is ready at once anyway."""
        while self.hardware.device == "cuda" and len(self._spares) < count:
            self._spares.append(spare := Worker(self._parent))
            spare.send("warm")

    def restock(self) -> None:
        """For between verdicts: a measurement waits for every spare that is still starting."""
        self.stock(min(MAX_SPARES, self.hardware.memory // BYTES_PER_SPARE))

    def preload(self, modules: list[str]) -> None:
        """Has the parent import the parts of torch and Triton that a target uses, so that no later worker has to."""
        new = [name for name in modules if name.startswith(PRELOADABLE) and name not in self._preloaded]
        self._preloaded.update(new)
        if new:
            self._parent.tell("preload", new)

    def settle(self) -> None:
        """Waits until no worker is starting or ending, which would disturb a measurement."""
        for spare in self._spares:
            spare.wait()
        self._parent.ask("reap")

    @contextmanager
    def hold(self, *, alone: bool) -> Iterator[None]:
        """Across all Ratchet processes, checks may share a GPU or a core, but a measurement has it alone."""
        name = f"cpu{self.core}" if self.core is not None else self.hardware.uuid or "gpu"
        path, mode = LOCK_FOLDER / f"ratchet-{name}.lock", fcntl.LOCK_EX if alone else fcntl.LOCK_SH
        try:
            lock = os.open(path, os.O_RDONLY)  # Linux refuses O_CREAT on another user's file in /tmp
        except FileNotFoundError:
            lock = os.open(path, os.O_RDONLY | os.O_CREAT)
            os.fchmod(lock, 0o444)
        try:
            try:
                fcntl.flock(lock, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                self.progress(f"waiting for another Ratchet to finish on {self.hardware.name}")
                fcntl.flock(lock, mode)
            yield
        finally:
            os.close(lock)

    def close(self) -> None:
        for spare in self._spares:
            spare.close()
        self._parent.close()


def _parse_device(name: str | None) -> str | None:
    if name in (None, "auto"):
        return None
    if not (match := re.fullmatch(r"cpu|(?:cuda|gpu|hip|rocm)(:\d+)?", str(name).lower())):
        raise RatchetError(f"--device is {name}; use cpu, cuda or cuda:N (an AMD GPU is `cuda` too, as in torch)")
    return "cpu" if match[0] == "cpu" else f"cuda{match[1] or ''}"
