"""What is left of a run's budget and how fast it goes, in the words that a proposer is told."""

from dataclasses import dataclass

from ratchet.agent.state.settings import SECONDS_PER_HOUR, Settings
from ratchet.memory.records import Usage

SHORT_SHARE = 0.2
SHORT_SECONDS = 600
SHORT_REQUESTS = 5


@dataclass(frozen=True)
class Remaining:
    """How much of each limit is left."""

    amounts: list[str]
    """One for each limit that the run has, such as `12 min of 60 min`."""
    is_short: bool
    """Whether a limit is so near that the draft should soon be submitted."""


@dataclass(frozen=True)
class IterationTimes:
    """How long an iteration took, in seconds."""

    proposing: float
    """From the brief to the submission."""
    judging: float


def remaining(settings: Settings, seconds: float, usage: Usage, costliest_request: Usage) -> Remaining:
    """Works out what is left after so much time and usage.

    Time is short in its last fifth, or its last ten minutes if that is less. Money and tokens are short once they
    cover only a few requests like the costliest.
    """
    amounts = []
    shortages = []
    if settings.max_hours:
        limit = SECONDS_PER_HOUR * settings.max_hours
        left = max(0.0, limit - seconds)
        amounts.append(f"{duration(left)} of {duration(limit)}")
        shortages.append(left <= min(SHORT_SHARE * limit, SHORT_SECONDS))
    if settings.max_dollars:
        left = max(0.0, settings.max_dollars - (usage.cost or 0))
        amounts.append(f"${left:.2f} of ${settings.max_dollars:.2f}")
        shortages.append(left <= SHORT_REQUESTS * (costliest_request.cost or 0))
    if settings.max_tokens:
        left = max(0, settings.max_tokens - usage.tokens)
        amounts.append(f"{left:,} of {settings.max_tokens:,} tokens")
        shortages.append(left <= SHORT_REQUESTS * costliest_request.tokens)
    return Remaining(amounts, is_short=any(shortages))


def duration(seconds: float) -> str:
    """Writes a time in whole minutes, or in seconds if it is under two minutes."""
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
