"""Runs AMD's and NVIDIA's profilers on a replay of a commit."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.programs import find_program
from ratchet.tools.common.progress import Progress
from ratchet.tools.execution.launcher import WorkerLauncher
from ratchet.tools.judge.harness import Harness
from ratchet.tools.profile.aim import Aim
from ratchet.tools.profile.launch import OUTPUT_FOLDER, NoKernels, Replay
from ratchet.tools.profile.registry import Profiler
from ratchet.tools.profile.watchdog import ProfilerHung
from ratchet.tools.source.worktree import Worktree

T = TypeVar("T")

MIN_PASS_SECONDS = 30  # a pass gets the target's `timeout`, but always enough to import torch
MAX_FULL_PASSES = 5  # a whole run of a profiler may last as long as so many passes at their limit
SLOW_SECONDS = 180  # a diagnosis that holds the GPU for longer is not worth repeating for each accepted patch


class VendorProfilers:
    """Finds the profilers that are installed, runs them, and tells the user when they fail."""

    def __init__(self, launcher: WorkerLauncher, harness: Harness, warn: Progress) -> None:
        self._pool = launcher.pool
        self._workspace = launcher.workspace
        self._hardware = launcher.pool.hardware
        self._harness = harness
        self._warn = warn
        self._warnings_given: set[str] = set()
        self._given_up: dict[str, RatchetError] = {}
        """The profilers that are not run again, because they hung or saw no kernel of a CPU target."""
        self._too_slow: set[str] = set()
        """The profilers that are run only on request."""
        self._device_seconds = 0.0
        """For how long profilers have had the device, which leaves out building and waiting."""

    def find(self, profiler: Profiler) -> Path | None:
        """Returns a profiler's program, if it suits the device and is quick enough to run unasked."""
        return None if profiler.name in self._too_slow else self._installed(profiler)

    def run(
        self,
        profiler: Profiler,
        drive: Callable[[Replay], T],
        commit: str,
        shape: int,
        *,
        aim: Aim | None = None,
        blocks: Sequence[str] = (),
    ) -> T:
        """Has `drive` profile one shape of a commit. Raises `RatchetError` if the profiler is missing or fails."""
        program = self._installed(profiler)
        if not program:
            raise RatchetError(f"{profiler.program} is not installed, or is not for this GPU; see `ratchet doctor`")
        if profiler.name in self._given_up:
            raise self._given_up[profiler.name]

        def run_in(tree: Worktree) -> T:
            self._pool.progress(f"profiling with {profiler.name}")
            with self._open_replay(program, tree, shape, aim or Aim(), blocks) as replay:
                return drive(replay)

        seconds_before = self._device_seconds
        try:
            return self._harness.with_tree(commit, run_in)
        except NoKernels as error:
            if self.is_expected(error):
                self._given_up[profiler.name] = error
            raise
        except ProfilerHung as error:
            self._given_up[profiler.name] = ProfilerHung(f"{error}, so it was stopped and is not tried again")
            raise self._given_up[profiler.name] from None
        finally:
            if not blocks:
                self._demote_if_slow(profiler, self._device_seconds - seconds_before)

    def is_expected(self, error: RatchetError) -> bool:
        """Tests whether a profiler failed only because a CPU target launches no GPU kernel."""
        return isinstance(error, NoKernels) and self._hardware.device == "cpu"

    def report(self, error: RatchetError) -> None:
        """Tells the user of a profiler's failure, unless it is expected or they have been told already."""
        warning = f"{error}."
        if not self.is_expected(error) and warning not in self._warnings_given:
            self._warnings_given.add(warning)
            self._warn(warning)

    def _installed(self, profiler: Profiler) -> Path | None:
        """Returns a profiler's program, if it suits the device. ROCm's are tried anywhere but on an NVIDIA GPU."""
        vendor = "nvidia" if self._hardware.arch.startswith("sm_") else "amd"
        return find_program(profiler.program) if profiler.vendor == vendor else None

    def _demote_if_slow(self, profiler: Profiler, seconds: float) -> None:
        is_settled = profiler.name in self._too_slow or profiler.name in self._given_up
        if profiler.many_passes and seconds > SLOW_SECONDS and not is_settled:
            self._too_slow.add(profiler.name)
            self._warn(f"{profiler.name} held the device for {seconds:.0f} s, so from now on it runs only when named.")

    @contextmanager
    def _open_replay(
        self, program: Path, tree: Worktree, shape: int, aim: Aim, blocks: Sequence[str]
    ) -> Iterator[Replay]:
        target = self._workspace.target
        pass_seconds = max(MIN_PASS_SECONDS, target.config.timeout)
        seconds = MAX_FULL_PASSES * pass_seconds
        if "roofline" in blocks:
            pass_seconds = seconds  # its benchmark takes minutes, and starts no replay
        with tempfile.TemporaryDirectory(prefix="profile-", dir=self._workspace.folder) as scratch:
            output = Path(scratch, OUTPUT_FOLDER)
            output.mkdir()
            yield Replay(
                program=program,
                scratch=Path(scratch),
                env=self._pool.env,
                seconds=seconds,
                pass_seconds=pass_seconds,
                log=self._workspace.log.append,
                target=target,
                hardware=self._hardware,
                tree=tree,
                sandbox=self._pool.sandbox.prefix([tree.root, tree.caches, output]),
                exclusive=partial(self._exclusive, tree),
                modules=self._pool.preloaded,
                shape=shape,
                aim=aim,
                blocks=blocks,
            )

    @contextmanager
    def _exclusive(self, tree: Worktree) -> Iterator[None]:
        with self._pool.lock(exclusive=True), self._workspace.using(tree):
            started = time.monotonic()
            try:
                yield
            finally:
                self._device_seconds += time.monotonic() - started
