"""A run's state, and the folder that holds it for the morning."""

import contextlib
import itertools
import json
import math
import re
import textwrap
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Experiment, Pair, Setting, Timing, Usage
from ratchet.tools import durable
from ratchet.tools.judge.explain import per_shape
from ratchet.tools.repository import scratch_repository
from ratchet.tools.snapshot import MANIFEST, Snapshot
from ratchet.tools.target import Target, load_target
from ratchet.tools.text import decode, encode

from .iteration import Iteration
from .proposers.replay import RECORDING_NAME, RecordedCall

Status = Literal["running", "completed", "stopped", "failed"]
STATE_NAME = "run.json"
SNAPSHOT_NAME = "snapshot"


class Run(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    version: Literal[1] = 1
    run_dir: Path
    target: Path
    proposer: str
    planned_iterations: int
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    seconds: float = 0.0
    status: Status = "running"
    note: str = ""
    """Why the run ended early, if it did."""
    setting: Setting | None = None
    preflight: list[str] = []
    usage: Usage = Usage()
    overall: Timing | None = None
    """The best against the original, measured after the last iteration."""
    patches: list[str] = []
    commits: list[str] = []
    """In the snapshot, one for each patch."""
    experiments: list[Experiment] = []

    @property
    def wins(self) -> list[Experiment]:
        return [experiment for experiment in self.experiments if experiment.verdict.accepted]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def iterations(self) -> int:
        return len(self.experiments)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accepted(self) -> int:
        return len(self.wins)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speedup(self) -> float:
        """Until `overall` is measured, the product of the accepted steps."""
        return self.overall.speedup if self.overall else math.prod(win.verdict.speedup or 1 for win in self.wins) * 1.0


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()

    @classmethod
    def create(cls, runs_dir: Path, name: str) -> Self:
        folder = cls(new_folder(runs_dir, name))
        (folder.path / "patches").mkdir()
        return folder

    def load(self) -> Run:
        """The verdicts come without their raw samples."""
        file = self.path / STATE_NAME
        if not file.is_file():
            raise RatchetError(f"{self.path} is no run: it has no {STATE_NAME}. `ratchet status` lists the runs")
        try:
            run = Run.model_validate_json(file.read_bytes())
        except ValidationError as error:
            raise RatchetError(f"{file} is damaged, or from a newer Ratchet; restore it, or upgrade") from error
        run.run_dir = self.path
        return run

    def save(self, run: Run) -> None:
        samples = {"experiments": {"__all__": {"verdict": {"samples"}}}}
        self.write(STATE_NAME, run.model_dump_json(indent=2, exclude=samples))

    def write(self, name: str, text: str) -> None:
        durable.write(self.path / name, encode(text))

    def take_snapshot(self, target: Target) -> Snapshot:
        with scratch_repository(target) as repository:
            return repository.save(self.path / SNAPSHOT_NAME, self.path.parent.glob(f"*/{SNAPSHOT_NAME}"))

    def snapshot(self, run: Run) -> Snapshot:
        """A run from release 0.1 has none. It gets one here, and `commits`, if its target's files are unchanged."""
        folder = self.path / SNAPSHOT_NAME
        if (folder / MANIFEST).exists():
            return Snapshot(folder)
        with scratch_repository(load_target(run.target)) as repository:
            if run.experiments and run.experiments[0].base_commit != repository.original:
                raise RatchetError(
                    f"{self.path} kept no snapshot, and the files of {run.target} have changed since it began. "
                    "Put them back as they were, or apply its patches and start a new run"
                )
            folder.mkdir(exist_ok=True)
            commits = [repository.original]
            for name in run.patches:
                commits.append(repository.apply_mail(commits[-1], decode((self.path / name).read_bytes())))
                repository.keep(folder, commits[-1], since=commits[-2])
            run.commits = commits[1:]
            self.save(run)
            return repository.save(folder)

    def begin_iteration(self, number: int, *, brief: str, profile: str) -> Path:
        """Returns where its transcript goes."""
        (self.path / _iteration(number)).mkdir(exist_ok=True)
        self.write(f"{_iteration(number)}/brief.md", brief + "\n")
        self.write(f"{_iteration(number)}/profile.txt", profile + "\n")
        return self.path / _iteration(number) / "transcript.jsonl"

    def end_iteration(self, iteration: Iteration, experiment: Experiment, log: str) -> None:
        folder, verdict = _iteration(iteration.number), experiment.verdict
        self.write(f"{folder}/change.diff", experiment.diff)
        self.write(f"{folder}/verdict.json", verdict.model_dump_json(indent=2, exclude={"samples"}))
        self.write_samples(f"{folder}/samples.json", verdict.samples)
        self.write(f"{folder}/log.txt", log)
        with (self.path / RECORDING_NAME).open("a", encoding="utf-8") as recording:
            for tool, arguments in iteration.recording:
                print(
                    RecordedCall(iteration=iteration.number, tool=tool, arguments=arguments).model_dump_json(),
                    file=recording,
                )

    def write_samples(self, name: str, pairs: list[Pair]) -> None:
        self.write(name, json.dumps([pair.model_dump() for pair in pairs]))

    def add_patch(self, number: int, summary: str, mail: str) -> str:
        name = f"patches/{number:04}-{_slug(summary)}.patch"
        self.write(name, mail)
        return name


def new_folder(runs_dir: Path, name: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{_slug(name)}"
    try:
        runs_dir.mkdir(parents=True, exist_ok=True)
        for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
            path = runs_dir.resolve() / f"{stem}{suffix}"
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
    except OSError as error:
        raise RatchetError(f"cannot make a run folder in {runs_dir} ({error.strerror}); set --runs-dir") from error
    (path / ".gitignore").write_text("*\n")  # so a run inside a checkout shows up neither in git nor in a snapshot
    return path


def commit_message(experiment: Experiment) -> str:
    """The proposer's words are reflowed and indented, so that `git am` cannot take any of them for a patch."""
    verdict, setting = experiment.verdict, experiment.setting
    assert verdict.timing
    subject = textwrap.shorten(experiment.summary, 120, placeholder="...")
    hypothesis = textwrap.fill(f"Hypothesis: {' '.join(experiment.hypothesis.split())}", 72, subsequent_indent="  ")
    evidence = textwrap.fill(
        f"Measured on {setting.hardware.name}, by the {setting.clock} clock: {verdict.detail}.", 72
    )
    parts = [subject, hypothesis, evidence, textwrap.indent(per_shape(verdict.timing), "  ")]
    parts += [textwrap.fill(f"Warning: {warning}", 72) for warning in verdict.warnings]
    return "\n\n".join([*parts, f"Proposed-by: {experiment.proposer}\n"]).replace("\0", "")


def _iteration(number: int) -> str:
    return f"iteration-{number:03}"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[:48].strip("-") or "kernel"
