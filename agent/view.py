"""What the terminal shows while Ratchet works: a live status line, or plain lines when piped."""

import re
import time
from types import TracebackType
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from .run_folder import Run

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Text from models and kernels must not be able to steer a terminal."""
    return CONTROL.sub("", text)


class View:
    def __init__(self, *, stderr: bool, quiet: bool = False) -> None:
        """With `quiet`, activities appear only in the live view."""
        self._quiet = quiet
        self.run: Run | None = None
        self._console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._spinner = Spinner("line", speed=0.25)
        self._activity = "starting"
        self._started = time.monotonic()
        self._live = Live(console=self._console, get_renderable=self._status, refresh_per_second=2, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._live.stop()

    def progress(self, activity: str) -> None:
        if activity != self._activity and not (self._quiet or self._console.is_interactive):
            self.say(f"[{self._elapsed()}] {self._iteration()}{activity}")
        self._activity = activity

    def say(self, text: str) -> None:
        self._console.print(harmless(text))

    def result(self, text: str) -> None:
        """Prints to standard output, wherever progress goes."""
        showing = self._live.is_started
        self._live.stop()
        print(harmless(text), flush=True)
        if showing:
            self._live.start()

    def _status(self) -> RenderableType:
        self._spinner.update(text=Text(f"{self._iteration()}{self._activity}", style="bold"))
        facts = [self._elapsed()]
        if run := self.run:
            facts += [f"best so far {run.speedup:.3f}x", f"{run.accepted} accepted", str(run.usage)]
        return Group(self._spinner, Text("  " + " | ".join(facts), style="dim"))

    def _iteration(self) -> str:
        run = self.run
        if run is None or run.status != "running":
            return ""
        return f"iteration {run.iterations + 1}/{run.planned_iterations}: "

    def _elapsed(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        return f"{minutes}:{seconds:02}"
