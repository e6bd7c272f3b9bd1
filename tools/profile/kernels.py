"""Adds up launches by kernel, picks the kernel to diagnose, and finds it in the source."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ratchet.memory.diagnosis import shortened
from ratchet.tools.common.analysis import Kernel

if TYPE_CHECKING:
    import pandas as pd

NANOSECONDS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0}
"""How many nanoseconds each unit of time has."""
FRAMEWORK = re.compile(r"__amd_rocclr_|at::native::|at::cuda::|_ZN2at")
"""Matches the runtime's copy kernels and torch's own kernels."""
FUNCTION_NAME = re.compile(r"(?:void )?(?:(?:\w+|\(anonymous namespace\))::)*(\w+)")
MANGLED_PREFIX = re.compile(r"_ZN?")
MANGLED_LENGTH = re.compile(r"L?(\d+)")
NEGLIGIBLE_PERCENT = 5
LISTED_KERNELS = 6
LISTED_DEFINITIONS = 2
LISTED_LAUNCHES = 16
NAME_LENGTH = 110


def tally(names: Iterable[str], nanoseconds: Iterable[float]) -> list[Kernel]:
    """Adds up launches by kernel, given each launch's kernel name and time. The costliest kernel comes first.

    A time of NaN is unknown. Such a launch counts as a call, and is left out of the other figures.
    """
    import pandas as pd

    launches = pd.Series(list(nanoseconds), index=list(names), dtype=float)
    times = launches.groupby(level=0, sort=False)
    totals = times.sum(min_count=1)
    figures = pd.DataFrame(
        {
            "calls": times.size(),
            "total_ns": totals,
            "mean_ns": times.mean(),
            "median_ns": times.median(),
            "min_ns": times.min(),
            "max_ns": times.max(),
            "stddev_ns": times.agg(_standard_deviation),
            "percent": 100 * totals / totals.sum(),
        }
    )
    return to_kernels(figures.sort_values("total_ns", ascending=False, kind="stable"))


def _standard_deviation(times: pd.Series[float]) -> float:
    """Returns the exact standard deviation, which is zero for a single launch. pandas' own loses the last digit."""
    known = times.dropna()
    if known.empty:
        return math.nan
    return statistics.stdev(known) if len(known) > 1 else 0.0


def to_kernels(figures: pd.DataFrame) -> list[Kernel]:
    """Converts a frame whose index has the kernels' names, and whose columns are named after the fields of `Kernel`."""
    kernels = []
    for name, row in zip(figures.index, figures.to_dict("records"), strict=True):
        known = {str(field): value for field, value in row.items() if math.isfinite(value)}
        kernels.append(Kernel(name=name, **known))
    return kernels


def hot_kernel(kernels: Sequence[Kernel]) -> Kernel:
    """Picks the kernel to diagnose from a list that has the costliest first.

    It skips the runtime's and torch's kernels, which usually prepare the inputs, unless all the others are negligible.
    """
    for kernel in kernels:
        negligible = kernel.percent is not None and kernel.percent < NEGLIGIBLE_PERCENT
        if not negligible and not FRAMEWORK.search(kernel.name):
            return kernel
    return kernels[0]


def describe_kernels(kernels: Sequence[Kernel]) -> list[str]:
    """Returns a line for each of the first few kernels, with its share of the time and its launches' times."""
    return [_describe(kernel) for kernel in kernels[:LISTED_KERNELS]]


def _describe(kernel: Kernel) -> str:
    name = shortened(kernel.name, NAME_LENGTH)
    if kernel.mean_ns is None or kernel.calls is None or kernel.percent is None:
        return name
    if kernel.calls == 1:
        launches = f"1 launch of {kernel.mean_ns / 1e3:.2f} us"
    elif kernel.launches_ns and len(kernel.launches_ns) <= LISTED_LAUNCHES:
        times = ", ".join(f"{nanoseconds / 1e3:.2f}" for nanoseconds in kernel.launches_ns)
        launches = f"{kernel.calls:g} launches of {times} us"
    else:
        launches = f"{kernel.calls:g} launches, mean {kernel.mean_ns / 1e3:.2f} us each"
        if kernel.launches_ns:
            launches += f", from {min(kernel.launches_ns) / 1e3:.2f} to {max(kernel.launches_ns) / 1e3:.2f}"
    return f"{kernel.percent:.1f}% in {launches}: {name}"


def function_name(kernel: str) -> str | None:
    """Returns `norm` for `void aiter::norm<8>(float*)`, or None for a torch operator, which is not a kernel."""
    if MANGLED_PREFIX.match(kernel):
        return _mangled_function_name(kernel)
    match = FUNCTION_NAME.match(kernel)
    if not match or kernel.startswith("aten::"):
        return None
    return match[1]


def _mangled_function_name(symbol: str) -> str | None:
    """Returns `norm` for `_ZN5aiter4normIDF16bEEvPT_`, in which each name follows its length.

    Profilers print a kernel like this when their demangler does not know one of its types, such as bf16.
    """
    is_nested = symbol.startswith("_ZN")
    rest = MANGLED_PREFIX.sub("", symbol, count=1)
    name = None
    while length := MANGLED_LENGTH.match(rest):
        end = length.end() + int(length[1])
        name = rest[length.end() : end]
        rest = rest[end:]
        if not is_nested:
            break
    return name if name and name.isidentifier() else None


def definition(kernel: str, files: Mapping[str, str]) -> list[str]:
    """Says where a kernel is defined in `files`, which maps paths to their text."""
    name = function_name(kernel)
    if name is None:
        return []
    # A compiler may number its kernels, as in `scale_rows_0`.
    unnumbered = re.sub(r"(?<=\w)_\d+$", "", name)
    pattern = re.compile(rf"\b(?:def|void) +({unnumbered}|{name}) *[(<]")
    places = []
    for path, text in files.items():
        match = pattern.search(text)
        if match:
            line = text.count("\n", 0, match.start()) + 1
            places.append(f"{path}:{line}, which defines {match[1]}")
    return places[:LISTED_DEFINITIONS]
