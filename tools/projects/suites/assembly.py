"""What every imported benchmark task shares: how its shapes are chosen, and which files its target has."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ratchet.memory.records import Shape
from ratchet.tools.projects.adapter import Blueprint
from ratchet.tools.projects.shapes import ShapeRequest
from ratchet.tools.target.visible import ORIGIN_NAME

from .origin import Origin

KERNEL_NAME = "kernel.py"
PROBLEM_NAME = "problem.py"
TIMED_SHAPES = 4
MAX_TIMED_BYTES = 2 << 30  # timing needs 20 to 30 times a call's bytes, and a GPU has 80 GB or more
MAX_NAME_CHARACTERS = 100
OWN_SHAPES_NOTE = "Your shapes replace the benchmark's workloads, which are neither timed nor checked."


class SizedShape(NamedTuple):
    """A workload as a shape, with the bytes that a call reads and writes."""

    shape: Shape
    size: float


def split_shapes(workloads: list[SizedShape]) -> tuple[list[Shape], list[Shape]]:
    """Returns a few shapes to time, which are spread evenly by size, and all the others, to be hidden."""
    ordered = sorted(workloads, key=lambda workload: workload.size)
    shapes = distinct(workload.shape for workload in ordered)
    affordable = distinct(workload.shape for workload in ordered if workload.size <= MAX_TIMED_BYTES) or shapes[:1]
    last = len(affordable) - 1
    timed = distinct(affordable[rank * last // (TIMED_SHAPES - 1)] for rank in range(TIMED_SHAPES))
    return timed, [shape for shape in shapes if shape not in timed]


def asked_shapes(request: ShapeRequest, default: Shape, keys: list[str]) -> list[Shape]:
    """Returns the shapes that the user asked for. They may set `keys`, and take all else from `default`."""
    default_sizes = {key: size for key, size in default.items() if key in keys and isinstance(size, int)}
    return [default | dict(sizes) for sizes in request.fitted([default_sizes])]


def distinct(shapes: Iterable[Shape]) -> list[Shape]:
    """Returns the shapes in their order, without repeats."""
    return list({json.dumps(shape, sort_keys=True): shape for shape in shapes}.values())


def assemble(
    origin: Origin, *, reference: str, task: str, helper: str, shapes: list[Shape], fixed: list[str]
) -> Blueprint:
    """Plans a target whose kernel starts as the `reference` source. `helper` names a module in copied/."""
    name = re.sub(r"[^\w.-]+", "_", origin.task).strip("._-")[:MAX_NAME_CHARACTERS] or "task"
    used_keys = {key for shape in shapes + origin.hidden_shapes for key in shape}
    files = {
        KERNEL_NAME: reference,
        PROBLEM_NAME: reference,
        "task.py": task,
        helper: (Path(__file__).with_name("copied") / helper).read_text(encoding="utf-8"),
        ORIGIN_NAME: json.dumps(origin.model_dump()) + "\n",
    }
    config = {"name": name, "edit": [KERNEL_NAME], "fixed": [key for key in fixed if key in used_keys]}
    notes = []
    if origin.hidden_shapes:
        notes.append(f"{len(origin.hidden_shapes)} more shapes from its workloads are checked, but not timed.")
    return Blueprint(name, config, files, shapes=shapes, notes=notes)
