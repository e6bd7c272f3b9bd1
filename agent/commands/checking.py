"""What `ratchet check` and `ratchet selftest` do."""

import json
import textwrap
from contextlib import closing
from functools import partial
from pathlib import Path

from ratchet.agent.view import View
from ratchet.memory.errors import RatchetError
from ratchet.memory.history import History, default_home
from ratchet.memory.records import Experiment
from ratchet.tools.judge.explain import describe_plan, per_shape
from ratchet.tools.judge.judge import open_judge
from ratchet.tools.judge.station import open_station
from ratchet.tools.patching import apply_diff
from ratchet.tools.selftest.scorecard import run_suites, totals
from ratchet.tools.selftest.suite import load_suites
from ratchet.tools.target import default_python, load_target
from ratchet.tools.text import decode, printable


def check(path: Path, patch_files: list[Path], *, device: str | None, as_json: bool) -> int:
    target, patches = load_target(path), [_read_patch(file) for file in patch_files]
    verdicts = []
    with (
        View(stderr=True) as view,
        closing(History(default_home(), view.say)) as history,
        open_judge(target, device, view.progress) as judge,
    ):
        view.say("\n".join(describe_plan(judge.plan, judge.hardware)))
        for file, patch in zip(patch_files, patches, strict=True):
            verdicts.append(verdict := judge.verdict(partial(apply_diff, commit=judge.incumbent, patch=patch)))
            name, diff = printable(str(file)), printable(patch)
            context = {"proposer": "check", "setting": judge.setting, "base_commit": judge.incumbent}
            history.record(Experiment.model_validate({"summary": name, "diff": diff, "verdict": verdict, **context}))
            if as_json:
                view.result(json.dumps({"patch": name, **verdict.model_dump(mode="json", exclude={"samples"})}))
            else:
                lines = [verdict.detail, *verdict.warnings, per_shape(verdict.timing) if verdict.timing else ""]
                view.result(f"{name}: {verdict.headline}\n" + textwrap.indent("\n".join(lines).strip(), "  "))
    return 0 if all(verdict.accepted for verdict in verdicts) else 1


def selftest(*, device: str | None, no_ops: int, planted: int, only: list[str], as_json: bool) -> int:
    suites = {suite.name: suite for suite in load_suites()}
    if unknown := set(only) - suites.keys():
        raise RatchetError(f"--suite is {unknown.pop()}; the suites are {', '.join(suites)}")
    scores = []
    with View(stderr=True, quiet=True) as view, open_station(default_python(), device, {}, view.progress) as station:
        view.say(f"Trying the judge on {station.hardware.name}.")
        for score in run_suites(
            station, [suites[name] for name in only or suites], {"no-op": no_ops, "planted": planted}
        ):
            scores.append(score)
            view.result(score.model_dump_json(exclude={"verdict": {"samples"}}) if as_json else str(score))
        (view.say if as_json else view.result)("\n".join(totals(scores)))
    return 0 if all(score.passed for score in scores) else 1


def _read_patch(file: Path) -> str:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise RatchetError(f"cannot read the patch {file}: {error.strerror}") from error
    # PowerShell's `git diff > file` writes UTF-16.
    return data.decode("utf-16", errors="replace") if data.startswith((b"\xff\xfe", b"\xfe\xff")) else decode(data)
