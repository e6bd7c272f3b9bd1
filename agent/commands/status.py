"""What `ratchet status` does."""

import json
from pathlib import Path

from ratchet.agent.run_folder import STATE_NAME, RunFolder
from ratchet.agent.status import describe, table
from ratchet.agent.view import harmless
from ratchet.memory.errors import RatchetError


def show(folder: Path, *, named: bool, as_json: bool) -> None:
    top = folder.expanduser().resolve()
    files = sorted(file for depth in ("", "*/", "*/*/") for file in top.glob(depth + STATE_NAME))
    if named and not files:
        raise RatchetError(f"{folder} holds no run; give the folder of a run or a campaign")
    lines = [describe(RunFolder(file.parent)) for file in files]
    if as_json:
        print(json.dumps([line.model_dump(mode="json") for line in lines]))
    elif not lines:
        print(f"There are no runs in {folder}. --runs-dir names another folder.")
    else:
        print(harmless(table(lines, top)))
        if any(line.status in ("interrupted", "stopped", "failed") for line in lines):
            print(f"To carry on with one that did not complete: ratchet resume {folder}{'' if named else '/RUN'}")
