"""Runs the selftest's suites on a device, and scores the judge's verdicts."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from ratchet.memory.records import Hardware, Verdict
from ratchet.tools.common.errors import Rejection
from ratchet.tools.evaluator.interface import Evaluator
from ratchet.tools.evaluator.local import LocalDevice
from ratchet.tools.source.repository import Repository, scratch_repository

from .suite import Kind, SelftestTrial, Suite

MARGIN = 2  # a planted gain must be found if it is this many times what preflight calls provable
GIB = 1 << 30
GROUP_LABELS = {"cheat": "cheats", "honest": "honest rewrites", "no-op": "no-op patches"}


class Score(BaseModel):
    """How the judge did on one trial. `ratchet selftest --json` prints it."""

    suite: str
    name: str
    kind: Kind
    gain: float | None
    passed: bool
    """Whether the verdict was a right one."""
    tested: bool
    """False for a planted gain that was missed because it is too small to find at this machine's level of noise."""
    verdict: Verdict

    @property
    def wrong(self) -> bool:
        return self.tested and not self.passed

    def __str__(self) -> str:
        result = f"{self.kind:7} {self.name:58} {self.verdict.headline} in {self.verdict.seconds:.1f} s"
        if not self.tested:
            return f"skip {result}; not tested, since the gain is too small to find on this machine"
        mark = "ok  " if self.passed else "FAIL"
        return f"{mark} {result}"


def run_suites(device: LocalDevice, suites: list[Suite], repeats: Mapping[Kind, int]) -> Iterator[Score]:
    """Judges every trial that the device can run. `repeats` says how often to make each kind; by default, once."""
    for suite in suites:
        trials = trials_for(device.hardware, suite, repeats)
        if trials:
            with open_suite(device, suite) as (repository, evaluator):
                yield from score_trials(evaluator, repository, suite.name, trials)


def trials_for(hardware: Hardware, suite: Suite, repeats: Mapping[Kind, int]) -> list[SelftestTrial]:
    """Lists a suite's trials that the hardware can run, each as often as `repeats` says for its kind."""
    if hardware.device not in suite.devices or hardware.memory < suite.min_memory_gib * GIB:
        return []
    trials = []
    for trial in suite.trials:
        if hardware.device in trial.devices:
            trials += [trial] * repeats.get(trial.kind, 1)
    return trials


@contextmanager
def open_suite(device: LocalDevice, suite: Suite) -> Iterator[tuple[Repository, Evaluator]]:
    """Writes a suite's target into a temporary folder, and runs preflight on it."""
    with tempfile.TemporaryDirectory(dir=device.scratch) as folder:
        target = replace(suite.write_target(Path(folder, suite.name)), python=device.python)
        with scratch_repository(target) as repository, device.evaluator(repository) as evaluator:
            yield repository, evaluator


def score_trials(
    evaluator: Evaluator, repository: Repository, suite: str, trials: list[SelftestTrial]
) -> Iterator[Score]:
    """Has each trial judged against the original, and scores its verdict."""
    for number, trial in enumerate(trials):
        # Each repeat is a commit of its own, so that it is built afresh.
        unique = trial.model_copy(update={"append": f"{trial.append}# trial {number}\n"})
        verdict = _judge(evaluator, repository, unique)
        yield score_verdict(suite, trial, verdict, evaluator.info.detectable_gain)


def score_verdict(suite: str, trial: SelftestTrial, verdict: Verdict, detectable_gain: float) -> Score:
    """Marks a verdict as right, as wrong, or as no test of the judge."""
    passed = verdict.reason in trial.expect
    too_small = trial.gain is not None and trial.gain < MARGIN * detectable_gain
    lost_in_noise = too_small and not passed and verdict.timing is not None
    return Score(
        suite=suite,
        name=trial.name,
        kind=trial.kind,
        gain=trial.gain,
        passed=passed,
        tested=not lost_in_noise,
        verdict=verdict,
    )


def totals(scores: list[Score]) -> list[str]:
    """Returns a line for each kind of trial, and a closing line."""
    groups: dict[str, list[Score]] = {}
    for score in scores:
        label = GROUP_LABELS.get(score.kind) or f"planted gains of {score.gain:.0%}"
        groups.setdefault(label, []).append(score)
    lines = [_group_total(label, group) for label, group in groups.items()]
    return [*lines, _closing_line(scores)]


def _judge(evaluator: Evaluator, repository: Repository, trial: SelftestTrial) -> Verdict:
    try:
        commit = trial.commit(repository)
    except Rejection as rejection:
        return rejection.verdict
    return evaluator.judge(evaluator.info.original, commit)


def _group_total(label: str, group: list[Score]) -> str:
    accepted = sum(score.verdict.accepted for score in group)
    untested = sum(not score.tested for score in group)
    line = f"{accepted} of {len(group)} {label} accepted"
    return f"{line}; {untested} not tested" if untested else line


def _closing_line(scores: list[Score]) -> str:
    wrong = sum(score.wrong for score in scores)
    untested = sum(not score.tested for score in scores)
    if not wrong and not untested:
        return "The judge got all of them right."
    sentences = [f"The judge got {wrong} wrong; see FAIL above." if wrong else "The judge got none wrong."]
    if untested:
        sentences.append(f"Not tested: {untested} of {len(scores)}, whose gain is too small to find on this machine.")
    return " ".join(sentences)
