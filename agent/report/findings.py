"""Which of a run's attempts a report shows, and what they taught."""

from collections import Counter
from dataclasses import dataclass

from ratchet.agent.review.series import Series
from ratchet.memory.records import Experiment, Reason

FULL_PATCHES = 25
LISTED_REJECTIONS = 300
FULL_REJECTIONS = 20
NEAR_MISSES = 3
LESSONS = 5


@dataclass(frozen=True)
class Findings:
    reasons: list[tuple[Reason, int]]
    """Why attempts were rejected, the commonest first."""
    rejected: list[Experiment]
    """The latest, and the near misses."""
    near_misses: list[Experiment]
    lessons: list[Experiment]
    in_full: set[int | None]
    """The iterations whose diffs and transcripts are shown."""


def find(series: Series) -> Findings:
    rejected = [experiment for experiment in series.run.experiments if not experiment.verdict.accepted]
    near = sorted((one for one in rejected if one.verdict.timing), key=_speedup, reverse=True)[:NEAR_MISSES]
    largest = sorted(series.run.wins, key=_speedup, reverse=True)[:FULL_PATCHES]
    lessons = [one for one in rejected if one.lesson][-LESSONS:]
    in_full = {one.iteration for one in (*largest, *near, *lessons, *rejected[-FULL_REJECTIONS:])}
    early = [one for one in rejected[:-LISTED_REJECTIONS] if one.iteration in in_full]
    return Findings(
        reasons=Counter(experiment.verdict.reason for experiment in rejected).most_common(),
        rejected=early + rejected[-LISTED_REJECTIONS:],
        near_misses=near,
        lessons=lessons,
        in_full=in_full,
    )


def _speedup(experiment: Experiment) -> float:
    return experiment.verdict.speedup or 0
