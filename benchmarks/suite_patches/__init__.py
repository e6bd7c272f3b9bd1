"""Model-written patches for the suite's targets, as ROCm/aiter has them at e4048607 and KernelBench at 423217d.

They only insert lines, and have no context, so they quote neither project. So each fits only one version of a file,
which its `index` line names. The lines before a patch's first blank line are the arguments of `submit`.
"""

import hashlib
import re
from pathlib import Path

from unidiff import PatchedFile, PatchSet

from ratchet.agent.proposers.replay import RecordedCall
from ratchet.memory.errors import RatchetError
from ratchet.tools.common.text import read_text


def write_recording(name: str, repo: Path, folder: Path) -> Path:
    """Writes the tool calls that apply and submit a target's patch into `folder`, and returns the file."""
    calls = [RecordedCall(iteration=1, tool="apply_patch", arguments=edit) for edit in read_edits(name, repo)]

    header, _ = _header_and_diff(name)
    submission = {}
    for line in header.splitlines():
        key, _, text = line.partition(": ")
        submission[key.lower()] = text
    calls.append(RecordedCall(iteration=1, tool="submit", arguments=submission))

    path = folder / f"{name}.jsonl"
    path.write_text("".join(f"{call.model_dump_json()}\n" for call in calls), "utf-8")
    return path


def read_edits(name: str, repo: Path) -> list[dict[str, str]]:
    """Returns the arguments of `apply_patch` for each file that a target's patch changes."""
    _, diff = _header_and_diff(name)
    return [{"path": file.path, "content": _patched(name, file, repo)} for file in PatchSet(diff)]


def _header_and_diff(name: str) -> tuple[str, str]:
    header, _, diff = read_text(Path(__file__).with_name(f"{name}.diff")).partition("\n\n")
    return header, diff


def _patched(name: str, file: PatchedFile, repo: Path) -> str:
    """Returns a file's text with the patch's lines inserted."""
    data = (repo / file.path).read_bytes()
    git_blob_id = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    if git_blob_id != re.search(r"index (\w+)", str(file))[1]:
        fix = "check out aiter at e4048607 and KernelBench at 423217d, or give --replays"
        raise RatchetError(f"{name}.diff was written for another version of {file.path}; {fix}")
    lines = re.findall(r"[^\n]*\n|[^\n]+", data.decode())
    for hunk in reversed(file):
        lines[hunk.source_start : hunk.source_start] = [line.value for line in hunk]
    return "".join(lines)
