"""What `ratchet status` does."""

import json
from datetime import datetime
from pathlib import Path
from typing import Literal

from rich.console import Console
from rich.table import Table

from ratchet.agent.pulse import Pulse
from ratchet.agent.run import Status
from ratchet.agent.run_folder import STATE_NAME, RunFolder
from ratchet.agent.view import harmless
from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Record, Usage


class Line(Record):
    run_dir: Path
    status: Status | Literal["interrupted", "waiting", "unreadable"]
    live: bool = False
    target: Path | None = None
    started: datetime | None = None
    iterations: int = 0
    planned_iterations: int = 0
    accepted: int = 0
    speedup: float = 1.0
    seconds: float = 0.0
    usage: Usage = Usage()
    note: str = ""
    """What a live run is doing, or why another ended early."""
    host: str | None = None
    pid: int | None = None


def show(folder: Path, *, named: bool, as_json: bool) -> None:
    files = [file for depth in ("", "*/", "*/*/") for file in folder.expanduser().glob(depth + STATE_NAME)]
    if named and not files:
        raise RatchetError(f"{folder} holds no run; give the folder of a run or a campaign")
    lines = [describe(RunFolder(file.parent)) for file in sorted(files)]
    if as_json:
        print(json.dumps([line.model_dump(mode="json") for line in lines]))
    elif lines:
        _print_table(lines, folder.expanduser().resolve())
    else:
        print(f"There are no runs in {folder}. --runs-dir names another folder.")


def describe(folder: RunFolder) -> Line:
    try:
        live = folder.live  # asked first, so that a run that ends meanwhile is not taken for interrupted
        run = folder.load()
    except (RatchetError, OSError) as error:
        return Line(run_dir=folder.path, status="unreadable", note=str(error))
    facts, pulse = run.model_dump(exclude={"experiments"}), Pulse.read(folder.path)
    if live and pulse:
        facts |= {"note": pulse.activity, "host": pulse.host, "pid": pulse.pid}
    elif not live and run.status == "running":
        facts["status"] = "waiting" if run.campaign and not pulse else "interrupted"
    return Line.model_validate(facts | {"live": live})


def _print_table(lines: list[Line], top: Path) -> None:
    table = Table("Run", "Status", "Iterations", "Accepted", "Speedup", "Time", "Usage", "Note", box=None)
    for column in table.columns:
        column.overflow = "fold"
    for line in lines:
        name = line.run_dir.relative_to(top) if top in line.run_dir.parents else line.run_dir.name
        minutes = round(line.seconds / 60)
        cells = [name, line.status, f"{line.iterations}/{line.planned_iterations}", line.accepted]
        cells += [f"{line.speedup:.3f}x", f"{minutes // 60}:{minutes % 60:02}", line.usage]
        table.add_row(*(harmless(str(cell)) for cell in [*cells, line.note.partition("\n")[0][:120]]))
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 400
    console.print(table)
    if any(line.status in ("interrupted", "stopped", "failed") for line in lines):
        console.print("`ratchet resume RUN` carries on a run that was interrupted or stopped, or that failed.")
