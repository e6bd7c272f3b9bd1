"""What a worker gives up before it loads target code."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

CLONE_NEWNS = 0x20000
MS_RDONLY, MS_REMOUNT, MS_BIND = 1, 32, 4096
CAPABILITY_VERSION = 0x20080522


def keep_only(folder: str, writable: list[str]) -> None:
    """The sandbox lets the parent write all of `folder`. This makes it read-only, but for `writable`.

    Where the system refuses, the judge's audit of the other worktrees still notices a write.
    """
    libc = ctypes.CDLL(None)
    if libc.unshare(CLONE_NEWNS) == 0:
        for path in map(os.fsencode, writable):
            libc.mount(path, path, None, ctypes.c_ulong(MS_BIND), None)
        locked = os.statvfs(folder).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        libc.mount(None, os.fsencode(folder), None, ctypes.c_ulong(MS_REMOUNT | MS_BIND | MS_RDONLY | locked), None)
    libc.capset((ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())


def die_first() -> None:
    """When the machine runs out of memory, Linux should end this process, and not the controller."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
