"""Runs a proposer's script on a throwaway copy of a commit, out of sight of the hidden cases."""

import json
import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from ratchet.tools.common.process import Finished
from ratchet.tools.common.text import encode
from ratchet.tools.execution.fork_server_client import ENTRY_POINT
from ratchet.tools.execution.launcher import WorkerLauncher
from ratchet.tools.execution.sandbox import Sandbox
from ratchet.tools.execution.watchdog import START_SECONDS
from ratchet.tools.judge.harness import Harness
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.target.environment import RECORDING_FOLDER
from ratchet.tools.target.visible import (
    MANIFEST_NAME,
    copy_visible_calls,
    for_recording,
    visible_benchmark_files,
    without_hidden_shapes,
)
from ratchet.tools.worker.script import SIGNAL_EXIT_BASE, TIMED_OUT

from .interface import ScriptResult

SCRIPT_NAME = "script.py"


class ScriptRunner:
    """Gives each script a new worktree with empty caches, since the judge's hold kernels built for hidden shapes."""

    def __init__(self, launcher: WorkerLauncher, harness: Harness) -> None:
        self._launcher = launcher
        self._harness = harness
        self._pool = launcher.pool
        self._workspace = launcher.workspace
        self._target = launcher.target

    def run(self, commit: str, code: str, seconds: float) -> ScriptResult:
        """Builds a commit, and runs `code` in its worktree. Raises `Rejection` if it does not build."""
        self._launcher.progress("running a script")
        seconds = min(seconds, self._target.config.timeout)
        # The script and its request lie where target code cannot write, and so cannot plant a link.
        with self._visible_tree(commit) as tree, TemporaryDirectory(dir=self._workspace.folder) as name:
            with self._pool.stopwatch.doing("compile"):
                self._workspace.build(tree)
            finished = self._run_in(tree, Path(name), code, seconds)
        output = self._workspace.without_paths(finished.output).replace(f"{name}/", "")
        return ScriptResult(output=_without_own_frames(output), failure=_describe_failure(finished.code, seconds))

    @contextmanager
    def _visible_tree(self, commit: str) -> Iterator[Worktree]:
        """Yields an unbuilt worktree whose task and recording have no hidden case, and deletes it afterwards."""
        tree = self._workspace.check_out(commit)
        try:
            for path, content in self._visible_files.items():
                in_repo = self._target.in_repo(path)
                if in_repo and (tree.root / in_repo).is_file() and tree.holds(tree.root / in_repo):
                    (tree.root / in_repo).write_bytes(content)
            if self._recording:
                tree.env["RATCHET_RECORDING"] = str(self._recording)
            yield tree
        finally:
            self._workspace.discard(tree)
            self._harness.audit_files()  # without a sandbox, the script could have written to the judge's worktrees

    def _run_in(self, tree: Worktree, folder: Path, code: str, seconds: float) -> Finished:
        script = folder / SCRIPT_NAME
        script.write_bytes(encode(code))
        request = {
            "seconds": seconds,
            "script_path": str(script),
            "task_path": str(self._target.task_in(tree.root)),
            "task_source": self._task_source,
            "device": self._launcher.device,
        }
        request_file = folder / "request.json"
        request_file.write_text(json.dumps(request))

        command = shlex.join(["exec", str(self._target.python), str(ENTRY_POINT), "script", str(request_file)])
        sandbox = self._narrow_sandbox(folder)
        with self._pool.lock(exclusive=False):
            return self._workspace.run(tree, command, seconds=START_SECONDS + seconds, sandbox=sandbox)

    def _narrow_sandbox(self, folder: Path) -> Sandbox:
        """Hides the judge's worktrees, and covers the user's own task and its data with their visible versions.

        `folder` is the script's own, and stays in view.
        """
        shims = self._workspace.shims
        shown = {folder: folder, shims: shims}
        if self._recording:
            shown[self._recording] = self._recording
            shown[self._target.folder / RECORDING_FOLDER] = self._recording
        for number, (path, content) in enumerate(self._visible_files.items()):
            if path.is_file():
                shown[path] = folder / f"visible-{number}"
                shown[path].write_bytes(content)
        own_tmp = folder / "tmp"
        own_tmp.mkdir()
        return self._pool.sandbox.narrowed(tmp=own_tmp, hidden=self._pool.folder, shown=shown)

    @cached_property
    def _recording(self) -> Path | None:
        """A copy of a captured target's recording that has only the timed calls. It is None for other targets."""
        recording = self._target.folder / RECORDING_FOLDER
        if not (recording / MANIFEST_NAME).is_file():
            return None
        copy = self._workspace.folder / "visible-recording"
        copy_visible_calls(recording, copy)
        return copy

    @cached_property
    def _visible_files(self) -> dict[Path, bytes]:
        """What a script finds in place of each of the user's files that has hidden cases, but for a recording's."""
        task_path = self._target.task_path
        return {task_path: encode(self._task_source)} | visible_benchmark_files(task_path.parent)

    @cached_property
    def _task_source(self) -> str:
        source = without_hidden_shapes(self._target.task_source)
        return for_recording(source, self._recording) if self._recording else source


def _describe_failure(exit_code: int | None, seconds: float) -> str:
    if exit_code == 0:
        return ""
    if exit_code is None or exit_code == TIMED_OUT:
        return f"was stopped at its time limit of {seconds:g} s"
    signal_number = abs(exit_code) if exit_code < 0 else exit_code - SIGNAL_EXIT_BASE
    if signal_number in signal.valid_signals():
        return f"was killed by a signal ({signal.strsignal(signal_number)})"
    return f"exited with code {exit_code}"


def _without_own_frames(output: str) -> str:
    """Drops Ratchet's frames, and the list of modules, from the stack that a crash or a timeout prints."""
    noise = (f'  File "{ENTRY_POINT.parent}/', f'  File "{ENTRY_POINT.resolve().parent}/', '  File "<frozen runpy>')
    lines = output.split("\n")
    return "\n".join(line for line in lines if not line.startswith((*noise, "Extension modules:")))
