"""One iteration as a proposer sees it: a brief, and tools to call until one of them is `submit`."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ratchet.memory.records import Usage
from ratchet.tools.text import printable
from ratchet.tools.toolbox import find_tool
from ratchet.tools.toolbox.attempt import Attempt


class Exhausted(Exception):
    """The proposer has nothing more to try, so the run is complete."""


class Interrupted(Exception):
    """The iteration went wrong through no fault of a patch, and starts again."""


@dataclass
class Iteration:
    number: int
    brief: str
    attempt: Attempt
    transcript: Path
    on_usage: Callable[[Usage], None]
    progress: Callable[[str], None]
    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    """The well-formed ones so far."""
    recording: list[tuple[str, dict[str, Any]]] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        return self.attempt.outcome is not None

    def call(self, name: str, arguments: str | dict[str, Any]) -> str:
        tool = find_tool(name)
        parsed = tool.parse(arguments)
        self.calls += 1
        self.recording.append((name, given := parsed.model_dump(exclude_unset=True)))
        result = tool.call(self.attempt, parsed)
        if name == "tune":  # a replay's search may end elsewhere, but the later edits build on this one's result
            self.recording.append(("apply_patch", {"reset": True, "patch": printable(self.attempt.diff())}))
        self.note(tool=name, arguments=given, result=result)
        return result

    def charge(self, usage: Usage) -> None:
        self.usage += usage
        self.on_usage(usage)

    def note(self, **entry: object) -> None:
        with self.transcript.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")


class Proposer(Protocol):
    name: str

    def propose(self, iteration: Iteration) -> None:
        """Calls tools until the iteration has ended, or raises Exhausted or Interrupted."""
