"""Times settings of one commit's knobs, never the same one twice, and adds them to the tuning table."""

from dataclasses import dataclass

from ratchet.memory.records import Timing, Verdict
from ratchet.memory.store.tuning import Checked
from ratchet.tools.common.errors import Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.common.process import COMPILER_ERROR
from ratchet.tools.common.progress import Progress
from ratchet.tools.common.timing_text import by_shape
from ratchet.tools.evaluator.interface import Comparison, Evaluator, TrialOutcome
from ratchet.tools.judge.acceptance import regressed
from ratchet.tools.source.repository import Repository
from ratchet.tools.tables.totals import weighted_speedup

from .by_shape import MeasuredSettings
from .knobs import Knob, KnobValues, rewrite
from .provenance import TrialRecorder
from .search import ONE_BY_ONE, Batching

MAX_CAUSE_LENGTH = 160


@dataclass(frozen=True)
class Dropped:
    """A setting that was so far behind after a few calls that it was timed no further."""

    speedups: list[float]
    """A rough speedup for each shape."""
    overall: float


Screenings = dict[tuple[str, str], Comparison | Dropped | None]
"""The latest screening of each candidate, by `screening_key`. It is None for a candidate that is ruled out."""


def screening_key(repository: Repository, incumbent: Incumbent, commit: str) -> tuple[str, str]:
    """Identifies a comparison. Commits with the same files share a key."""
    return incumbent.commit, repository.content_id(commit)


def describe(setting: KnobValues) -> str:
    """Lists the knobs that a setting changes, such as `BLOCK=64 num_warps=8`."""
    changes = [f"{knob.label}={value}" for knob, value in setting.items() if value != knob.current]
    return " ".join(changes) or "the draft as it is"


@dataclass(frozen=True)
class Winner:
    """A candidate that passed every check, and won a second timing."""

    commit: str
    changes: str
    timing: Timing | None
    """None if the candidate has the incumbent's own files."""


class TrialRunner:
    """Measures settings of the knobs in the commit `base` against the incumbent, for one search.

    It starts at most `limit` trials. Those of `base` itself, and of settings in `screenings`, do not count.
    """

    def __init__(
        self,
        *,
        repository: Repository,
        evaluator: Evaluator,
        incumbent: Incumbent,
        base: str,
        knobs: list[Knob],
        screenings: Screenings,
        limit: int,
        progress: Progress,
    ) -> None:
        self.base = base
        self.knobs = knobs
        self.files = repository.editable(base)
        self.log: list[str] = []
        """One line for each trial."""
        self.ran_out = False
        self.failed_winners: dict[str, Verdict] = {}
        """The settings that were faster but failed a check, by their labels."""
        self.base_failure: Verdict | None = None
        """Why `base` itself fails, if a trial or a check has shown that it does."""
        self.is_futile = False
        """Whether `base` and a faster setting both fail the full checks, so that the fault is not in the knobs."""
        batch_size = evaluator.info.batch_size
        self.batching = Batching(batch_size, self._measure_all, self._trials_left) if batch_size > 1 else ONE_BY_ONE
        self._repository = repository
        self._evaluator = evaluator
        self._incumbent = incumbent
        self._screenings = screenings
        self._limit = limit
        self._speedups: dict[tuple[int, ...], list[float]] = {}
        self._commits: dict[tuple[int, ...], str] = {}
        self._recorder = TrialRecorder(
            target=repository.target,
            workload=evaluator.info.workload,
            incumbent=incumbent,
            commit=base,
            files=self.files,
            knobs=knobs,
            warn=progress,
        )

    @property
    def measured(self) -> MeasuredSettings:
        """The settings that worked, in the order in which they were first asked for."""
        return [(dict(zip(self.knobs, values, strict=True)), speedups) for values, speedups in self._speedups.items()]

    def measure(self, setting: KnobValues, shape: int | None = None) -> float | None:
        """Returns the speedup on one shape, or on all. It is 0 for a failure, and None once the trials have run out."""
        values = tuple(setting.get(knob, knob.current) for knob in self.knobs)
        commit = self._commit(setting)
        if self._is_incumbent(commit):
            self._speedups[values] = [1.0] * len(self._evaluator.info.shapes)
            return 1.0

        key = self._key(commit)
        if key not in self._screenings:
            if not self._trials_left():
                self.ran_out = True
                return None
            self._screen(commit, describe(setting), setting, "visible")

        screening = self._screenings[key]
        if screening is None:
            self._speedups.pop(values, None)
            return 0.0
        if isinstance(screening, Dropped):
            self._speedups[values] = screening.speedups
            return screening.overall if shape is None else screening.speedups[shape]
        speedups = _speedups_by_shape(screening)
        self._speedups[values] = speedups
        return _score(screening.timing) if shape is None else speedups[shape]

    def confirm(
        self, changed_files: dict[str, str], label: str, to_beat: float, setting: KnobValues | None = None
    ) -> Winner | None:
        """Runs every check on a candidate and times it afresh. It is ruled out unless its speedup exceeds `to_beat`.

        The best of many noisy trials looks better than it is, and a trial checks only the visible shapes.
        `setting` is None for a candidate that picks its knobs by shape, which the tuning table cannot hold.
        """
        commit = self._repository.commit(self.base, changed_files)
        key = self._key(commit)
        ruled_out = key in self._screenings and self._screenings[key] is None
        if not ruled_out:
            outcome = self._screen(commit, f"{label}, again" if setting else label, setting, "all")
            if outcome.rejection:
                self._note_failed_winner(label, outcome.rejection)

        screening = self._screenings[key]
        timing = screening.timing if isinstance(screening, Comparison) else None
        won = timing is not None and _score(timing) > to_beat
        if won or self._is_incumbent(commit):
            return Winner(commit, label, timing)
        self._screenings[key] = None
        return None

    def _note_failed_winner(self, label: str, rejection: Verdict) -> None:
        """Remembers a faster setting that failed. The first time, it finds out whether `base` fails too."""
        is_first = not self.failed_winners
        self.failed_winners[label] = rejection
        if not is_first or self.base_failure or self._is_incumbent(self.base):
            return
        try:
            self._evaluator.check(self.base)
        except Rejection as base_rejection:
            self.base_failure = base_rejection.verdict
            self.is_futile = True

    def _measure_all(self, settings: list[KnobValues]) -> None:
        """Screens those of the settings that are new, in batches, as far as the trials last."""
        new: dict[tuple[str, str], KnobValues] = {}
        for setting in settings:
            commit = self._commit(setting)
            if self._key(commit) not in self._screenings and not self._is_incumbent(commit):
                new[self._key(commit)] = setting
        affordable = list(new.values())[: self._trials_left()]

        for first in range(0, len(affordable), self.batching.size):
            batch = affordable[first : first + self.batching.size]
            commits = [self._commit(setting) for setting in batch]
            outcomes = self._evaluator.screen_batch(self._incumbent, commits, self._best_by_shape())
            for setting, commit, outcome in zip(batch, commits, outcomes, strict=True):
                self._store(outcome, commit, describe(setting), setting, "visible")

    def _trials_left(self) -> int:
        return max(0, self._limit - len(self.log))

    def _best_by_shape(self) -> list[float]:
        shapes = range(len(self._evaluator.info.shapes))
        return [max((speedups[shape] for speedups in self._speedups.values()), default=0.0) for shape in shapes]

    def _screen(self, commit: str, label: str, setting: KnobValues | None, checked: Checked) -> TrialOutcome:
        """Runs one trial by itself."""
        try:
            if checked == "all":
                self._evaluator.check(commit)
            outcome = TrialOutcome(comparison=self._evaluator.screen(self._incumbent, commit, f"tuning: {label}"))
        except Rejection as rejection:
            outcome = TrialOutcome(rejection=rejection.verdict)
        self._store(outcome, commit, label, setting, checked)
        return outcome

    def _store(
        self, outcome: TrialOutcome, commit: str, label: str, setting: KnobValues | None, checked: Checked
    ) -> None:
        """Puts a trial's outcome in the screenings and the log, and in the tuning table if it was really timed."""
        key = self._key(commit)
        if key == self._key(self.base):
            self._limit += 1  # this one was no setting that the search chose
        if outcome.comparison:
            timing = outcome.comparison.timing
            self._screenings[key] = outcome.comparison
            self._record(outcome.comparison, setting, checked)
            self.log.append(f"{label}: {timing.speedup:.3f}x, {by_shape(timing)}")
        elif outcome.estimate:
            overall = weighted_speedup(outcome.estimate, self._evaluator.info.weights)
            self._screenings[key] = Dropped(outcome.estimate, overall)
            self.log.append(f"{label}: about {overall:.2f}x, and dropped after a few calls")
        elif outcome.rejection:
            if key == self._key(self.base):
                self.base_failure = outcome.rejection
            earlier = self._screenings.get(key)
            if isinstance(earlier, Comparison) and outcome.rejection.reason != "inconclusive":
                self._record(earlier, setting, "failed")  # the table has this setting, and must stop showing it
            self._screenings[key] = None
            self.log.append(f"{label}: {outcome.rejection.reason}: {_cause(outcome.rejection)}")

    def _commit(self, setting: KnobValues) -> str:
        values = tuple(setting.get(knob, knob.current) for knob in self.knobs)
        if values not in self._commits:
            self._commits[values] = self._repository.commit(self.base, rewrite(self.files, setting))
        return self._commits[values]

    def _record(self, screening: Comparison, setting: KnobValues | None, checked: Checked) -> None:
        if setting is None or self._evaluator.info.interpreted:
            return
        (pair,) = screening.pairs
        speedups = _speedups_by_shape(screening)
        is_first_trial = not self.log
        if is_first_trial and self._is_incumbent(self.base):
            # The starting setting competes in the table too, and was timed on the other side of this pair.
            self._recorder.record({}, [1.0] * len(speedups), pair.incumbent, "all")
        self._recorder.record(setting, speedups, pair.candidate, checked)

    def _key(self, commit: str) -> tuple[str, str]:
        return screening_key(self._repository, self._incumbent, commit)

    def _is_incumbent(self, commit: str) -> bool:
        return not self._repository.changed(self._incumbent.commit, commit)


def _speedups_by_shape(screening: Comparison) -> list[float]:
    return [shape.speedup for shape in screening.timing.shapes]


def _score(timing: Timing) -> float:
    """Returns the overall speedup, or that of a shape which clearly got slower, since the judge would reject that."""
    return min([timing.speedup, *(shape.speedup for shape in regressed(timing))])


def _cause(rejection: Verdict) -> str:
    """Picks the most telling line of a rejection: a compiler's first error, or else its first line."""
    lines = rejection.detail.splitlines()
    cause = next(filter(COMPILER_ERROR.search, lines), lines[0])
    return cause[:MAX_CAUSE_LENGTH]
