"""The profilers. A new one is a module with `read` and `drive`, and a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ratchet.tools.devices import reader as devices
from ratchet.tools.isa import reader as isa

from . import rocprofv3
from .analysis import Analysis
from .att import driver as att_driver
from .att import reader as att
from .compute import driver, saved
from .ncu import driver as ncu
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
    Profiler("thread-trace", "rocprofv3", "amd", att.read, att_driver.drive, automatic=False),
    Profiler("rocprofv3", "rocprofv3", "amd", rocprofv3.read, rocprofv3.drive),
    Profiler("ncu", "ncu", "nvidia", ncu.read, ncu.drive),
)
READERS: tuple[Reader, ...] = (*(profiler.read for profiler in PROFILERS), isa.read, devices.read)
