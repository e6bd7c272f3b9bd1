"""What a kernel's author should know: facts about the hardware, and the notes on techniques."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from ratchet.memory.diagnosis import Limiter
from ratchet.memory.history import default_home
from ratchet.memory.notes.folder import read_folder
from ratchet.memory.notes.library import Library
from ratchet.memory.notes.situation import describe_situation
from ratchet.memory.notes.text import reading_as_text
from ratchet.memory.records import Workload
from ratchet.prompts import render

TECHNIQUES = Path(__file__).with_name("techniques")
FAMILIES = {"gfx942": "cdna3", "gfx950": "cdna4", "sm_90": "hopper"}


def hardware_notes(arch: str, device: str, limiter: str) -> str:
    """Returns facts about a device. It is empty for a GPU that has none, since another's figures would mislead."""
    family = "cpu" if device == "cpu" else FAMILIES.get(arch)
    return render(f"notes/{family}", limiter=limiter) if family else ""


def technique_notes(
    library: Library, workload: Workload, limiter: Limiter, files: Mapping[str, str], *, is_one_launch: bool = False
) -> str:
    """Returns the notes for a brief. `files` has the text of each of the target's editable files."""
    source = "\n".join(files.values())
    situation = describe_situation(workload, limiter, source, is_one_launch=is_one_launch)
    return reading_as_text(library.choose(situation))


def load_library(warn: Callable[[str], None]) -> Library:
    """Reads the user's notes and Ratchet's own. With RATCHET_NOTES=none, the library is empty."""
    setting = os.environ.get("RATCHET_NOTES", "")
    if setting == "none":
        return Library()
    notes = [note for folder in _user_folders(setting) for note in read_folder(folder, warn, prefix="user/")]
    return Library(notes + read_folder(TECHNIQUES, warn))


def _user_folders(setting: str) -> list[Path]:
    """Returns the folders that RATCHET_NOTES names, and the one in Ratchet's home if that exists."""
    names = [os.path.expanduser(name) for name in setting.split(os.pathsep) if name]  # noqa: PTH111 (Path's can raise)
    in_home = default_home() / "notes"
    if os.path.lexists(in_home):
        names.append(str(in_home))
    return list(dict.fromkeys(Path(os.path.realpath(name)) for name in names))
