"""The profilers. A new one is a module with `read` and `drive`, and a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import rocprofv3
from .analysis import Analysis
from .compute import driver, saved
from .replay import Replay

Reader = Callable[[Path], Analysis | None]
"""Takes a file or a folder. It returns None for another kind, and raises RatchetError for a damaged one of its own."""


@dataclass(frozen=True)
class Profiler:
    name: str
    program: str
    vendor: Literal["amd", "nvidia"]
    read: Reader
    drive: Callable[[Replay], Analysis]
    automatic: bool = True
    """The first of these that works diagnoses each iteration."""


PROFILERS = (
    Profiler("rocprof-compute", "rocprof-compute", "amd", saved.read, driver.drive),
    Profiler("rocprofv3", "rocprofv3", "amd", rocprofv3.read, rocprofv3.drive),
)
READERS: tuple[Reader, ...] = (*(profiler.read for profiler in PROFILERS),)
