"""What each command does, once its arguments are parsed. Each returns the exit code."""

import json
import textwrap
import time
from contextlib import closing
from pathlib import Path

from ratchet.memory.errors import RatchetError
from ratchet.memory.history import History, default_home
from ratchet.memory.records import Experiment, Verdict
from ratchet.tools.git import decode, printable
from ratchet.tools.judge.explain import describe_plan, per_shape
from ratchet.tools.judge.judge import Judge, open_judge
from ratchet.tools.patching import apply_diff
from ratchet.tools.rejection import Rejection
from ratchet.tools.target import load_target
from ratchet.tools.toolbox.reading import card

from .controller import Controller
from .iteration import Proposer
from .report import summary
from .run_folder import Run, RunFolder
from .view import View, harmless

EXIT_CODES = {"completed": 0, "failed": 1, "stopped": 130}


def run(path: Path, proposer: Proposer, *, iterations: int, device: str | None, runs_dir: Path, as_json: bool) -> int:
    target = load_target(path)
    with (
        View(stderr=as_json) as view,
        closing(History(default_home(), view.say)) as history,
        open_judge(target, device, view.progress) as judge,
    ):
        folder = RunFolder(runs_dir, target.name)
        folder.write("preflight.log", judge.take_log())
        state = view.run = Run(
            run_dir=folder.path,
            target=target.folder,
            proposer=proposer.name,
            planned_iterations=iterations,
            setting=judge.setting,
            preflight=describe_plan(judge.plan, judge.hardware),
        )
        Controller(judge, proposer, history, folder, state, view).run()
    print(state.model_dump_json(exclude={"experiments"}) if as_json else harmless(summary(state)))
    return EXIT_CODES[state.status]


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
            verdicts.append(verdict := judge_patch(judge, patch))
            name, diff = printable(str(file)), printable(patch)
            context = {"proposer": "check", "setting": judge.setting, "base_commit": judge.incumbent}
            history.record(Experiment.model_validate({"summary": name, "diff": diff, "verdict": verdict, **context}))
            if as_json:
                view.result(json.dumps({"patch": name, **verdict.model_dump(mode="json", exclude={"samples"})}))
            else:
                lines = [verdict.detail, *verdict.warnings, per_shape(verdict.timing) if verdict.timing else ""]
                view.result(f"{name}: {verdict.headline}\n" + textwrap.indent("\n".join(lines).strip(), "  "))
    return 0 if all(verdict.accepted for verdict in verdicts) else 1


def judge_patch(judge: Judge, patch: str) -> Verdict:
    started = time.monotonic()
    try:
        return judge.verdict(apply_diff(judge.repository, judge.incumbent, patch))
    except Rejection as rejection:
        return Verdict(reason=rejection.reason, detail=printable(str(rejection)), seconds=time.monotonic() - started)


def search_history(query: str, *, limit: int, as_json: bool) -> int:
    with closing(History(default_home(), View(stderr=True).say)) as history:
        found = history.search(query, limit)
    if as_json:
        print(json.dumps([e.model_dump(mode="json", exclude={"verdict": {"samples"}}) for e in found]))
    else:
        print(harmless("\n".join(map(card, found))) or f"No experiment in {default_home()} is like that.")
    return 0


def _read_patch(file: Path) -> str:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise RatchetError(f"cannot read the patch {file}: {error.strerror}") from error
    # PowerShell's `git diff > file` writes UTF-16.
    return data.decode("utf-16", errors="replace") if data.startswith((b"\xff\xfe", b"\xfe\xff")) else decode(data)
