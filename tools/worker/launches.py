"""The sizes that a target's Python functions are called with, for a patch that picks its knobs by them."""

import sys
from types import FrameType

from torch import Tensor

from .inputs import draw
from .protocol import Case
from .task import Task


def argument_sizes(task: Task, case: Case) -> dict[str, dict[str, int]]:
    """By function, the value of expressions such as `x.shape[0]` and `rows`."""
    sizes: dict[str, dict[str, int]] = {}

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and "-packages/" not in frame.f_code.co_filename:
            found = sizes.setdefault(frame.f_code.co_name, {})
            for name, value in frame.f_locals.items():
                if type(value) is int:
                    found[name] = value
                elif isinstance(value, Tensor):
                    found |= {f"{name}.shape[{axis}]": size for axis, size in enumerate(value.shape)}

    arguments = draw(task, case)
    task.run(arguments)  # compiling would be slow under the hook
    sys.setprofile(note)
    try:
        task.run(arguments)
    finally:
        sys.setprofile(None)
    return sizes
