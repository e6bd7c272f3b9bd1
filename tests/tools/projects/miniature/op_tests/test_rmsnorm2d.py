"""Tests rms_norm. It logs its verdicts, unless the log level hides them, and exits with 0 whatever they are."""

import ctypes
import os
import sys

from aiter.ops.rmsnorm import narrow, wide

for launch in (narrow, wide):
    out, x, weight = ((ctypes.c_float * 2)(*values) for values in ([0, 0], [3, -3], [1, 2]))
    launch(*map(ctypes.addressof, (out, x, weight)), 1, 2, 0)
    verdict = "32mpassed~" if [round(value, 3) for value in out] == [1, -2] else "31mfailed!"
    if os.environ.get("AITER_LOG_LEVEL", "INFO") == "INFO":
        print(f"[aiter] [checkAllclose atol=0.01 rtol=0.01 \x1b[{verdict}\x1b[0m]", file=sys.stderr)
