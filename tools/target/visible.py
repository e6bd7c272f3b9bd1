"""Makes the versions of a task and of its data files that a proposer may see, which have no hidden case."""

import ast
import hashlib
import json
import re
import shutil
from pathlib import Path
from typing import Any

from ratchet.tools.common.python_source import parse_python

HIDDEN_NAME = "HIDDEN_SHAPES"
WITHHELD = f"{HIDDEN_NAME} = []".encode()
MANIFEST_NAME = "calls.json"
ORIGIN_NAME = "benchmark.json"
CHECKSUM = re.compile(r"""(?<=Recording\(["'])[0-9a-f]+""")


def without_hidden_shapes(task_source: str) -> str:
    """Replaces each statement that sets or extends HIDDEN_SHAPES by an empty list. Other lines keep their numbers."""
    module = parse_python("task.py", task_source)
    if module is None:
        return task_source
    statements = [node for node in ast.walk(module) if isinstance(node, ast.stmt) and _fills_hidden_shapes(node)]
    lines = task_source.encode().split(b"\n")  # a node's columns count bytes
    for statement in sorted(statements, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first = statement.lineno - 1
        last = (statement.end_lineno or statement.lineno) - 1
        rest = lines[last][statement.end_col_offset :]
        ending = rest if rest.lstrip().startswith(b";") else b"  # withheld"
        lines[first : last + 1] = [lines[first][: statement.col_offset] + WITHHELD + ending] + [b""] * (last - first)
    return b"\n".join(lines).decode()


def copy_visible_calls(recording: Path, copy: Path) -> None:
    """Copies a captured target's recording, without the hidden cases and the files that only they use."""
    manifest = json.loads((recording / MANIFEST_NAME).read_bytes())
    calls = [call for call in manifest["calls"] if call["shape"] not in manifest["hidden_shapes"]]
    tensors = [stored for call in calls for sample in call["samples"] for stored in sample.values()]
    names = {Path(stored[key]).name for stored in tensors for key in ("file", "mask") if key in stored}
    copy.mkdir(mode=0o700, exist_ok=True)
    for name in names:
        shutil.copyfile(recording / name, copy / name)
    (copy / MANIFEST_NAME).write_text(json.dumps(manifest | {"calls": calls, "hidden_shapes": []}))


def for_recording(task_source: str, recording: Path) -> str:
    """Gives a captured task the checksum of another recording, so that it accepts that one."""
    checksum = hashlib.sha256((recording / MANIFEST_NAME).read_bytes()).hexdigest()
    return CHECKSUM.sub(checksum, task_source)


def visible_benchmark_files(folder: Path) -> dict[Path, bytes]:
    """Returns what to show in place of each file of an imported benchmark's task that tells a hidden workload."""
    origin_path = folder / ORIGIN_NAME
    try:
        origin = json.loads(origin_path.read_bytes())
        hidden_shapes = origin["hidden_shapes"]
        recorded = origin.get("recorded", [])
        timed = [workload for workload in recorded if workload["shape"] not in hidden_shapes]
        withheld = _tensor_files(recorded) - _tensor_files(timed)
    except (OSError, ValueError, KeyError, TypeError):
        return {}  # the task was not imported, though it may have a file of that name
    visible_origin = json.dumps(origin | {"hidden_shapes": [], "recorded": timed})
    return {origin_path: visible_origin.encode()} | {folder / name: b"" for name in withheld}


def _tensor_files(workloads: list[dict[str, Any]]) -> set[str]:
    return {Path(tensor["file"]).name for workload in workloads for tensor in workload["tensors"].values()}


def _fills_hidden_shapes(statement: ast.stmt) -> bool:
    targets: list[ast.expr] = []
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AugAssign | ast.AnnAssign):
        targets = [statement.target]
    elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        targets = [statement.value.func]  # as in HIDDEN_SHAPES.append(...)
    return any(re.match(rf"{HIDDEN_NAME}\b", ast.unparse(target)) for target in targets)
