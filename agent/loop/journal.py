"""Records an iteration exactly once, wherever a crash falls.

The whole result goes into `pending.json` first. Everything else is derived from it by steps that can be repeated, and
the file is removed last. A resume that finds the file repeats those steps. One that does not has nothing to repair.
"""

import json
import shutil
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from ratchet.agent.iteration.submitted import SUBMITTED_NAME
from ratchet.agent.proposers.replay import RECORDING_NAME, RecordedCall
from ratchet.agent.state.commit_message import commit_message
from ratchet.agent.state.folder import SNAPSHOT_NAME, RunFolder, iteration_name, slug
from ratchet.agent.state.run import Run, standing_wins
from ratchet.memory.errors import RatchetError
from ratchet.memory.history import History
from ratchet.memory.records import Experiment
from ratchet.tools.common import durable
from ratchet.tools.common.redaction import redact
from ratchet.tools.common.text import encode, printable
from ratchet.tools.source.repository import Repository

PENDING_NAME = "pending.json"
LEAST_FREE_BYTES = 16 << 20


class PendingIteration(BaseModel):
    """All that a judged iteration adds to the run, as `pending.json` holds it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", use_attribute_docstrings=True)

    version: Literal[1] = 1
    number: int
    experiment: Experiment
    log: str
    recording: list[RecordedCall]
    recorded_bytes: int
    """The length of replay.jsonl before this iteration."""
    commit: str
    mail: bytes
    """The patch for `git am`, if it was accepted."""
    plan: str = ""
    """The proposer's new plan, if it wrote one."""


class Journal:
    """Writes a run's experiments to its state, its folder and history, and keeps the three in step."""

    def __init__(self, folder: RunFolder, run: Run, history: History) -> None:
        self.folder = folder
        self.run = run
        self.history = history
        self._pending_file = folder.path / PENDING_NAME
        self._recording_file = folder.path / RECORDING_NAME

    def write_pending(
        self,
        experiment: Experiment,
        commit: str,
        recording: list[tuple[str, dict[str, Any]]],
        repository: Repository,
        log: str,
        plan: str = "",
    ) -> PendingIteration:
        """Saves a judged commit and its tool calls in one file. Once this returns, no crash can lose it."""
        number = experiment.iteration
        assert number, "an experiment of a run has its iteration's number"
        base = experiment.base_commit
        mail = ""
        if experiment.verdict.accepted:
            repository.keep(self.folder.path / SNAPSHOT_NAME, commit, since=base)
            mail = repository.mail(base, commit, commit_message(experiment))
        elif shutil.disk_usage(repository.folder).free < LEAST_FREE_BYTES:
            # The patch may have failed only for lack of room, so history must not remember the rejection.
            raise RatchetError(f"the disk that holds {repository.folder.parent} is full, which may spoil a verdict")

        calls = [RecordedCall(iteration=number, tool=tool, arguments=arguments) for tool, arguments in recording]
        pending = PendingIteration(
            number=number,
            experiment=experiment,
            log=printable(redact(log)),
            recording=calls,
            recorded_bytes=self._recording_file.stat().st_size if self._recording_file.exists() else 0,
            commit=commit,
            mail=encode(mail),
            plan=redact(plan).strip(),
        )
        durable.write(self._pending_file, pending.model_dump_json().encode())
        return pending

    def apply(self, pending: PendingIteration) -> None:
        """Writes everything that follows from a pending iteration. Doing so twice changes nothing."""
        experiment = pending.experiment
        self._write_iteration_folder(pending)
        calls = "".join(f"{call.model_dump_json()}\n" for call in pending.recording)
        durable.write_from(self._recording_file, pending.recorded_bytes, calls.encode())

        experiments = [*self.run.experiments[: pending.number - 1], _without_samples(experiment)]
        if experiment.verdict.accepted:
            self._add_patch(pending, position=len(standing_wins(experiments)) - 1)
        self.run.experiments = experiments
        self.run.plan = pending.plan or self.run.plan
        self.folder.save(self.run)
        if experiment.verdict.accepted and experiment.repairs:
            self._remove_replaced_patch()
        self.history.record(experiment)
        self._pending_file.unlink()

    def recover(self) -> None:
        """Completes the iteration that was being recorded when the run was interrupted, if there is one."""
        if self._pending_file.exists():
            self.apply(PendingIteration.model_validate_json(self._pending_file.read_bytes()))

    def add_lesson(self, experiment: Experiment, lesson: str) -> None:
        """Adds the proposer's lesson, if it gave one, to a recorded experiment."""
        if not lesson:
            return
        updated = experiment.model_copy(update={"lesson": lesson})
        self.history.record(updated)
        self.run.experiments = [
            _without_samples(updated) if other.id == updated.id else other for other in self.run.experiments
        ]
        self.folder.save(self.run)

    def _write_iteration_folder(self, pending: PendingIteration) -> None:
        name = iteration_name(pending.number)
        verdict = pending.experiment.verdict
        (self.folder.path / name).mkdir(exist_ok=True)
        self.folder.write(f"{name}/change.diff", pending.experiment.diff)
        self.folder.write(f"{name}/verdict.json", verdict.model_dump_json(indent=2, exclude={"samples"}))
        self.folder.write(f"{name}/samples.json", json.dumps([pair.model_dump() for pair in verdict.samples]))
        self.folder.write(f"{name}/log.txt", pending.log)
        (self.folder.path / name / SUBMITTED_NAME).unlink(missing_ok=True)

    def _add_patch(self, pending: PendingIteration, position: int) -> None:
        """Makes an accepted patch the run's last, at this position, counted from 0."""
        title = slug(pending.experiment.summary)
        if pending.experiment.repairs:
            title += f"-repair-{pending.number}"  # a review tells the versions of a patch apart by their files
        name = f"patches/{position + 1:04}-{title}.patch"
        durable.write(self.folder.path / name, pending.mail)
        self.run.patches[position:] = [name]
        self.run.commits[position:] = [pending.commit]
        self.run.overall = None  # it was measured without this patch

    def _remove_replaced_patch(self) -> None:
        """Removes the file of the patch that the last one repaired. Its iteration's folder still has its diff."""
        for file in self.folder.path.glob(f"patches/{len(self.run.patches):04}-*.patch"):
            if file != self.folder.path / self.run.patches[-1]:
                file.unlink()


def _without_samples(experiment: Experiment) -> Experiment:
    """Drops the raw samples, which would make run.json large. The iteration's folder has them."""
    verdict = experiment.verdict.model_copy(update={"samples": []})
    return experiment.model_copy(update={"verdict": verdict})
