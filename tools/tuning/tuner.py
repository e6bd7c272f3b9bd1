"""Looks for the fastest setting of a commit's knobs: one for all shapes, and failing that, one for each range."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from ratchet.memory.records import Timing
from ratchet.tools.judge.judge import Judge

from .by_shape import Dispatch, describe_ranges, split, swept_key
from .knobs import Knob, Setting, find_knobs, rewrite
from .search import descend, explore
from .trials import Screenings, Trials, describe, screening_key

MAX_MARGIN = 0.05

Hints = Callable[[], list[dict[str, int]]]
"""Settings to try first, by the knobs' names."""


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
    def __init__(self, judge: Judge, hints: Hints = list) -> None:
        self._judge, self._hints = judge, hints
        self._screenings: Screenings = {}

    def knobs(self, commit: str, declared: Mapping[str, list[int]]) -> list[Knob]:
        judge = self._judge
        files, amd = judge.repository.editable(commit), "hip" in judge.hardware.toolchain
        return find_knobs(files, declared, used=judge.probes.names_in_use(commit), amd=amd)

    def tune(self, commit: str, knobs: list[Knob], trials: int) -> Tuning:
        search = Trials(self._judge, commit, knobs, self._screenings, trials)
        tuning = Tuning(commit, knobs, trials=search.log)
        self._for_all_shapes(search, tuning)
        if not (tuning.changes or search.ran_out):
            self._by_shape(search, tuning)
        tuning.exhausted = not search.ran_out
        return tuning

    def rule_out(self, commit: str) -> None:
        self._screenings[screening_key(self._judge, commit)] = []

    @property
    def margin(self) -> float:
        """A smaller gain is taken for noise."""
        return max(self._judge.target.config.min_gain, min(self._judge.plan.detectable_gain / 2, MAX_MARGIN))

    def _for_all_shapes(self, search: Trials, tuning: Tuning) -> None:
        to_beat = (search.measure({}) or 0) * (1 + self.margin)
        hints = [_as_setting(hint, tuning.knobs) for hint in self._hints()] if tuning.knobs else []
        while True:
            better = [hint for hint in hints if (search.measure(hint) or 0) > to_beat]
            start = max(better, key=lambda hint: search.measure(hint) or 0, default=None)
            best = descend(tuning.knobs, search.measure, self.margin, start)
            if not (rewrite(search.files, best) or search.ran_out):
                best = explore(tuning.knobs, search.measure, self.margin, best, seed=sum(best.values()))
            if not (changes := rewrite(search.files, best)):
                return
            if confirmed := search.confirm(changes, describe(best), to_beat, best):
                (tuning.commit, tuning.timing), tuning.changes = confirmed, describe(best)
                return

    def _by_shape(self, search: Trials, tuning: Tuning) -> None:
        """It costs trials only where some setting has clearly won on some shape."""
        plan, margin = self._judge.plan, self.margin
        if not ((overall := search.measure({})) and (swept := swept_key(plan.shapes))):
            return
        (key, sizes), (_, now) = swept, search.measured[0]
        wanting = [i for i in range(len(now)) if any(s[i] > now[i] * (1 + 2 * margin) for _, s in search.measured)]
        if not wanting:
            return
        dispatch = Dispatch(search.files, key, sizes, self._judge.probes.sizes(search.base))
        free = [knob for knob in tuning.knobs if dispatch.can_pick(knob)]
        for shape in {extreme(wanting, key=sizes.__getitem__) for extreme in (min, max)}:
            descend(free, partial(search.measure, shape=shape), margin)
        usable = [one for one in search.measured if all(k in free or v == k.current for k, v in one[0].items())]
        if not search.ran_out and len(ranges := split(sizes, plan.weights, usable, margin)) > 1:
            label = describe_ranges(key, ranges)
            if confirmed := search.confirm(dispatch.rewrite(ranges), label, overall * (1 + margin)):
                (tuning.commit, tuning.timing), tuning.changes = confirmed, label


def _as_setting(hint: dict[str, int], knobs: list[Knob]) -> Setting:
    values = {name.lower(): value for name, value in hint.items()}
    named = {knob: values[knob.name.lower()] for knob in knobs if knob.name.lower() in values}
    return {knob: value for knob, value in named.items() if value in knob.values or not knob.declared}
