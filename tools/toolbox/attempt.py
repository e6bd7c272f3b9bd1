"""The state that an iteration's tool calls share."""

from dataclasses import dataclass, field

from ratchet.memory.history import History
from ratchet.memory.records import Verdict
from ratchet.tools.judge.judge import Judge
from ratchet.tools.profile.profiling import Profiling
from ratchet.tools.tuning.tuner import Tuner, Tuning


@dataclass(frozen=True)
class Outcome:
    summary: str
    hypothesis: str
    diff: str
    verdict: Verdict


@dataclass
class Attempt:
    judge: Judge
    tuner: Tuner
    history: History
    run: str
    profiling: Profiling
    draft: str = field(init=False)
    """The commit that edits build on. It starts as the incumbent."""
    refused: tuple[str, Verdict] | None = None
    """The last edit that was refused, and why."""
    tuning: Tuning | None = None
    outcome: Outcome | None = None
    """Set by `submit`, which ends the attempt."""

    def __post_init__(self) -> None:
        self.draft = self.judge.incumbent

    def diff(self) -> str:
        return self.judge.repository.diff(self.judge.incumbent, self.draft)
