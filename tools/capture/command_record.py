"""Keeps, with a captured target, the command that called it. A campaign runs that again to prove its patches."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from ratchet.memory.errors import RatchetError
from ratchet.tools.common import durable
from ratchet.tools.common.redaction import may_be_credential
from ratchet.tools.target.environment import RECORDING_FOLDER

RECORD_NAME = "command.json"
KEPT_VARIABLES = ("PATH", "PYTHONPATH", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "TRITON_", "AITER_")


class CommandRecord(BaseModel):
    """The content of recording/command.json."""

    version: Literal[1] = 1
    words: list[str]
    folder: Path
    variables: dict[str, str]
    """The environment variables that chose the command's Python and its kernels."""
    finished: bool
    """Whether the command ended by itself, and without an error."""
    seconds: float
    """How long it took while it was recorded."""
    function: str
    function_seconds: float
    """About how much of that time the function took, or 0 if no call was timed."""
    origin: Path
    """Where the command finds the files of the target's `repo`. For an installed package, that is not `repo`."""

    @classmethod
    def read(cls, target_folder: Path) -> Self | None:
        """Returns a target's record, or None if it was not captured."""
        file = target_folder / RECORDING_FOLDER / RECORD_NAME
        if not file.exists():
            return None
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError as error:
            raise RatchetError(f"{file} is damaged, or from a newer Ratchet; capture again") from error

    def write(self, target_folder: Path) -> None:
        content = self.model_dump_json(indent=2).encode()
        durable.write(target_folder / RECORDING_FOLDER / RECORD_NAME, content, private=True)


def variables_to_keep() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(KEPT_VARIABLES) and not may_be_credential(name, value)
    }
