"""Runs a vendor's profiler, alone or on a short replay of one shape.

The profiler is the user's own program, and needs its own Python and the machine's files. Only the replay is confined.
"""

import json
import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Hardware
from ratchet.tools.common.process import run_command
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.target.config import Target

from .aim import Aim
from .failures import explain_failure
from .watchdog import ProfilerHung, Watchdog

T = TypeVar("T")

WARM_UPS = 2
CALLS = 10
MARKER = "spin_kernel"
"""The kernel that a replay launches before and after each measured call."""
NO_MARKERS = "The replay's marker kernel was not found, so warm-ups and the making of inputs are counted too."
OUTPUT_FOLDER = "output"
PASS_LOG = "passes"
DEVICE_REQUEST = "device-wanted"
WORKER_SCRIPT = Path(__file__).parent.parent / "worker" / "start.py"
INHERITED_VARIABLES = re.compile(r"ROCPROF\w*|LOCPATH")
MAX_LINES = 200_000
# The first line counts a pass for the watchdog, where the sandbox lets it.
# The profiler's library must load into the replay, and not into bubblewrap. What it put in /tmp must be seen inside.
REPLAY_SCRIPT = """\
#!/bin/sh
echo 2>/dev/null >>{pass_log}
preload=$LD_PRELOAD IFS=:
unset LD_PRELOAD
for path in $preload $ROCPROFILER_METRICS_PATH; do
    case $path in /tmp/*) set -- "$@" --ro-bind-try "$path" "$path" ;; esac
done
cd {root} && exec {sandbox} env ${{preload:+"LD_PRELOAD=$preload"}} {command}
"""


class NoKernels(RatchetError):
    """The profiler worked, and saw nothing run on a GPU."""


@dataclass(frozen=True)
class ProfilerProgram:
    """Runs a profiler's program."""

    program: Path
    scratch: Path
    """The working folder."""
    env: Mapping[str, str]
    seconds: float
    """The time limit for each run."""
    log: Callable[[str], None]
    pass_seconds: float = field(default=math.inf, kw_only=True)
    """The time limit for each pass of a run: from one start of a replay to the next, or to the end."""

    def help(self, *mode: str) -> str:
        """Returns the program's help text, which tells what options this release has."""
        return self.run(*mode, "--help")

    def run(self, *arguments: object, prefix: Sequence[str] = (), on_poll: Callable[[], None] = lambda: None) -> str:
        """Runs the program, and returns what it printed. Raises `RatchetError` if it fails or takes too long.

        `on_poll` is called many times a second meanwhile. The time that it takes does not count.
        """
        command = shlex.join(str(word) for word in (self.program, *arguments))
        env = {name: value for name, value in os.environ.items() if INHERITED_VARIABLES.fullmatch(name)}
        env.update(self.env)
        lines: list[str] = []
        watchdog = Watchdog(self.pass_seconds, self.scratch / PASS_LOG)

        def keep(line: str) -> None:
            watchdog.read(line)
            if len(lines) < MAX_LINES:
                lines.append(line)

        def poll(_pid: int) -> None:
            with watchdog.paused():
                on_poll()

        finished = run_command(
            command, self.scratch, env, self.seconds, keep, prefix=prefix, give_up=watchdog.should_kill, on_poll=poll
        )
        if "--help" not in arguments:
            self.log(f"$ {command}\n{finished.output}")
        if watchdog.problem or finished.code is None:
            problem = watchdog.problem or f"was still running after {self.seconds:g} s"
            raise ProfilerHung(f"{self.program.name} {problem}")
        if finished.code:
            raise RatchetError(f"{self.program.name} failed: {explain_failure(finished.output)}")
        return "\n".join(lines)


@dataclass(frozen=True)
class Replay(ProfilerProgram):
    """Runs a profiler on a replay: a process that calls the task a few times on one shape, and exits."""

    target: Target
    hardware: Hardware
    tree: Worktree
    """The built worktree of the commit to profile."""
    sandbox: Sequence[str]
    """The words that confine a command to writing in `tree` and `folder`, ending in `--`. Empty without a sandbox."""
    exclusive: Callable[[], AbstractContextManager[None]]
    """Makes a context in which the replay has the device to itself."""
    modules: Sequence[str]
    """The parts of torch and Triton that the task imports."""
    shape: int
    aim: Aim
    """The kernel and the launch to diagnose, if torch.profiler saw any."""
    blocks: Sequence[str]
    """The only counters that are wanted. If empty, those that a diagnosis reads are."""

    @property
    def folder(self) -> Path:
        """The folder for the profiler's output. It starts empty, and is all of `scratch` that the replay can write."""
        return self.scratch / OUTPUT_FOLDER

    def profile(
        self, *arguments: object, env: Mapping[str, str] | None = None, calls: int = CALLS, warm_ups: int = WARM_UPS
    ) -> str:
        """Runs `program *arguments -- replay` with the device to itself. `env` is for the replay alone."""
        # The script's own "$@" adds mounts to the sandbox's options, so it goes before their closing `--`.
        sandbox = f'{shlex.join(self.sandbox[:-1])} "$@" --' if self.sandbox else ""
        script = self._write_script(sandbox, env or {}, calls, warm_ups)
        with self.exclusive():
            return self.run(*arguments, "--", script)

    def profile_confined(self, *arguments: object, calls: int = CALLS, warm_ups: int = WARM_UPS) -> str:
        """Runs `program *arguments replay` inside the sandbox, for a profiler that talks to the replay over sockets.

        The profiler must start the replay only once. It gets the device once the replay has imported `modules`.
        """
        writable_home = self.tree.env["HOME"]
        request = self.folder / DEVICE_REQUEST
        start_up = {"modules": self.modules, "request_path": str(request)}
        script = self._write_script(sandbox="", env={}, calls=calls, warm_ups=warm_ups, start_up=start_up)
        granted = False
        with ExitStack() as turn:

            def grant_device() -> None:
                nonlocal granted
                if not granted and request.exists():
                    turn.enter_context(self.exclusive())
                    request.unlink()
                    granted = True

            prefix = [*self.sandbox, "env", f"HOME={writable_home}"]
            return self.run(*arguments, script, prefix=prefix, on_poll=grant_device)

    def _write_script(
        self, sandbox: str, env: Mapping[str, str], calls: int, warm_ups: int, start_up: object = None
    ) -> Path:
        """Writes a script that runs the replay. It takes no arguments, since rocprof-compute splits them at spaces."""
        settings = {
            "task_path": str(self.target.task_in(self.tree.root)),
            "task_source": self.target.task_source,
            "device": self.hardware.device,
            "shape": self.shape,
            "warm_ups": warm_ups,
            "calls": calls,
            "start_up": start_up,
        }
        settings_file = self.scratch / "replay.json"
        settings_file.write_text(json.dumps(settings))

        variables = [f"{name}={value}" for name, value in {**self.tree.env, **env}.items()]
        command = shlex.join([*variables, str(self.target.python), str(WORKER_SCRIPT), "replay", str(settings_file)])
        script = self.scratch / "replay"
        root = shlex.quote(str(self.tree.root))
        pass_log = shlex.quote(str(self.scratch / PASS_LOG))
        script.write_text(REPLAY_SCRIPT.format(root=root, pass_log=pass_log, sandbox=sandbox, command=command))
        script.chmod(0o700)
        return script


def measured_calls(launches: Sequence[T], name: Callable[[T], str], calls: int | None = None) -> list[list[T]]:
    """Takes all of a replay's launches in order, and returns those of each measured call, between its two markers.

    Given the number of `calls` that the replay made, it finds the marker under any name.
    """
    names = [name(launch) for launch in launches]
    markers = [position for position, kernel in enumerate(names) if MARKER in kernel]
    if not markers and calls:
        markers = _unnamed_markers(names, calls)
    starts = markers[::2]
    ends = markers[1::2]
    return [list(launches[start + 1 : end]) for start, end in zip(starts, ends, strict=False)]


def _unnamed_markers(names: list[str], calls: int) -> list[int]:
    """Recognises the marker as a replay's last kernel, if that is launched twice for a call, with others in between."""
    positions = [position for position, kernel in enumerate(names) if kernel == names[-1]]
    if len(positions) != 2 * calls:
        return []
    encloses_launches = all(end > start + 1 for start, end in zip(positions[::2], positions[1::2], strict=True))
    return positions if encloses_launches else []
