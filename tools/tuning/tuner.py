"""Runs the search against the judge's screen, and remembers every setting that it has measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ratchet.tools.judge.judge import Judge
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
    speedup: float = 0.0
    """Over the incumbent, in one screening pair."""
    trials: list[str] = field(default_factory=list)
    exhausted: bool = True
    """False if it ran out of trials first."""


class Tuner:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._repository = judge, judge.repository
        self._speedups: dict[tuple[str, str], float] = {}

    def knobs(self, commit: str, declared: Mapping[str, list[int]]) -> list[Knob]:
        judge = self._judge
        files, amd = self._repository.editable(commit), "hip" in judge.hardware.toolchain
        return find_knobs(files, declared, used=judge.names_in_use(commit), amd=amd)

    def tune(self, commit: str, knobs: list[Knob], trials: int) -> Tuning:
        judge, files, tuning = self._judge, self._repository.editable(commit), Tuning(commit, knobs)

        def build(setting: Setting) -> str:
            return self._repository.commit(commit, rewrite(files, setting))

        def measure(setting: Setting) -> float | None:
            candidate = build(setting)
            if not self._repository.changed(judge.incumbent, candidate):
                return 1.0
            if (key := self._key(candidate)) not in self._speedups:
                if len(tuning.trials) >= trials:
                    tuning.exhausted = False
                    return None
                try:
                    self._speedups[key] = judge.bench(candidate, f"tuning: {_describe(setting)}").speedup
                    outcome = f"{self._speedups[key]:.3f}x"
                except Rejection as rejection:
                    self._speedups[key], outcome = 0.0, rejection.reason
                tuning.trials.append(f"{_describe(setting)}: {outcome}")
            return self._speedups[key]

        margin = max(judge.target.config.min_gain, min(judge.plan.detectable_gain / 2, MAX_MARGIN))
        while True:
            best, tuning.speedup = descend(knobs, measure, margin)
            if not rewrite(files, best):
                return tuning
            candidate = build(best)
            try:
                judge.test(candidate)  # the screen saw only the visible shapes
            except Rejection as rejection:
                self.rule_out(candidate)
                tuning.trials.append(f"{_describe(best)}: {rejection.reason} in the full checks")
                if not self._repository.changed(judge.incumbent, candidate):
                    return tuning
            else:
                tuning.commit, tuning.changes = candidate, _describe(best)
                return tuning

    def rule_out(self, commit: str) -> None:
        self._speedups[self._key(commit)] = 0.0

    def _key(self, commit: str) -> tuple[str, str]:
        return self._judge.incumbent, self._repository.content_id(commit)


def _describe(setting: Setting) -> str:
    changes = [f"{knob.name}={value}" for knob, value in setting.items() if value != knob.current]
    return " ".join(changes) or "the draft as it is"
