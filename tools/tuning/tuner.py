"""Runs the search against the judge's screen, and remembers every setting that it has measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ratchet.memory.records import Timing
from ratchet.tools.commands import COMPILER_ERROR
from ratchet.tools.judge.explain import by_shape
from ratchet.tools.judge.judge import Judge
from ratchet.tools.judge.rule import regressed
from ratchet.tools.rejection import Rejection

from .knobs import Knob, find_knobs, rewrite
from .search import Setting, descend

MAX_MARGIN = 0.05


@dataclass
class Tuning:
    commit: str
    """The best that was found, or the commit that the search began from."""
    knobs: list[Knob]
    changes: str = ""
    timing: Timing | None = None
    """A second screening of the best, if it is a change."""
    trials: list[str] = field(default_factory=list)
    exhausted: bool = True
    """False if it ran out of trials first."""


class Tuner:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._repository = judge, judge.repository
        self._scores: dict[tuple[str, str], float] = {}

    def knobs(self, commit: str, declared: Mapping[str, list[int]]) -> list[Knob]:
        judge = self._judge
        files, amd = self._repository.editable(commit), "hip" in judge.hardware.toolchain
        return find_knobs(files, declared, used=judge.names_in_use(commit), amd=amd)

    def tune(self, commit: str, knobs: list[Knob], trials: int) -> Tuning:
        judge, files, tuning = self._judge, self._repository.editable(commit), Tuning(commit, knobs)
        margin = max(judge.target.config.min_gain, min(judge.plan.detectable_gain / 2, MAX_MARGIN))

        def build(setting: Setting) -> str:
            return self._repository.commit(commit, rewrite(files, setting))

        def measure(setting: Setting) -> float | None:
            candidate = build(setting)
            if not self._repository.changed(judge.incumbent, candidate):
                return 1.0
            if self._key(candidate) not in self._scores:
                if len(tuning.trials) >= trials:
                    tuning.exhausted = False
                    return None
                self._try(candidate, _describe(setting), tuning)
            return self._scores[self._key(candidate)]

        to_beat = (measure({}) or 0) * (1 + margin)
        while rewrite(files, best := descend(knobs, measure, margin)):
            # The best of many noisy trials flatters itself, and a trial sees only the visible shapes.
            candidate = build(best)
            timing = self._try(candidate, f"{_describe(best)}, again", tuning, in_full=True)
            if self._scores[self._key(candidate)] > to_beat or not self._repository.changed(judge.incumbent, candidate):
                tuning.commit, tuning.changes, tuning.timing = candidate, _describe(best), timing
                break
            self.rule_out(candidate)
        return tuning

    def rule_out(self, commit: str) -> None:
        self._scores[self._key(commit)] = 0.0

    def _try(self, commit: str, label: str, tuning: Tuning, *, in_full: bool = False) -> Timing | None:
        """A setting that clearly loses on a shape scores as that shape does, since the judge would reject it."""
        try:
            if in_full:
                self._judge.test(commit)
            timing = self._judge.bench(commit, f"tuning: {label}")
        except Rejection as rejection:
            self.rule_out(commit)
            lines = str(rejection).splitlines()
            tuning.trials.append(
                f"{label}: {rejection.reason}: {next(filter(COMPILER_ERROR.search, lines), lines[0])[:160]}"
            )
            return None
        self._scores[self._key(commit)] = min([timing.speedup, *(shape.speedup for shape in regressed(timing))])
        tuning.trials.append(f"{label}: {timing.speedup:.3f}x, {by_shape(timing)}")
        return timing

    def _key(self, commit: str) -> tuple[str, str]:
        return self._judge.incumbent, self._repository.content_id(commit)


def _describe(setting: Setting) -> str:
    changes = [f"{knob.name}={value}" for knob, value in setting.items() if value != knob.current]
    return " ".join(changes) or "the draft as it is"
