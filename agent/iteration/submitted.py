"""Keeps a submitted draft on disk until it has a verdict, so that a crash does not cost the conversation behind it."""

from typing import Any, Literal

from pydantic import BaseModel

from ratchet.agent.state.folder import RunFolder, iteration_name, read_record
from ratchet.memory.records import Usage
from ratchet.tools.common import durable

SUBMITTED_NAME = "submitted.json"


class SubmittedDraft(BaseModel):
    """A draft that waits for its verdict, as `submitted.json` in its iteration's folder holds it."""

    version: Literal[1] = 1
    base_commit: str
    calls: list[tuple[str, dict[str, Any]]]
    """The tool calls that make the draft and submit it, as names with arguments."""
    proposer: str
    usage: Usage

    def save(self, folder: RunFolder, number: int) -> None:
        durable.write(folder.path / iteration_name(number) / SUBMITTED_NAME, self.model_dump_json().encode())


def take_submitted(folder: RunFolder, number: int, base_commit: str) -> SubmittedDraft | None:
    """Returns the draft that an iteration left without a verdict, if there is one and it builds on `base_commit`.

    The file is removed, so a draft that itself brings the machine down gets only one more try.
    """
    file = folder.path / iteration_name(number) / SUBMITTED_NAME
    if not file.exists():
        return None
    try:
        draft = read_record(file, SubmittedDraft)
    finally:
        file.unlink()
    return draft if draft.base_commit == base_commit else None
