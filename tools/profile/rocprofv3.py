"""rocprofv3's kernel statistics and traces: reading them, and making them."""

import math
import re
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ratchet.memory.diagnosis import Diagnosis
from ratchet.memory.errors import RatchetError

from .analysis import Analysis, Kernel, Metric
from .findings import LAUNCH_NS, Gauge, cite, finding, too_little
from .kernels import FRAMEWORK, hot, listing, tally
from .replay import CALLS, WARM_UPS, NoKernels, Replay, measured_calls
from .sheets import RESAVE, Row, Sheet, key, read_output, read_sheet, refuse_rounded

STATISTICS = {
    "calls": "Calls",
    "total_ns": "TotalDurationNs",
    "mean_ns": "AverageNs",
    "percent": "Percentage",
    "min_ns": "MinNs",
    "max_ns": "MaxNs",
    "stddev_ns": "StdDev",
}
RESOURCES = re.compile(r".+(size[xyz]?|count)")
DOMAIN = re.compile(r"(KERNEL|MEMORY|SCRATCH|HIP|HSA|MARKER|RCCL)_[A-Z_]+|(hip[A-Z]|__hip[A-Z]|hsa_)\w+")
FEWEST_CUS = 104  # of the Instinct GPUs since MI200, unpartitioned


class Launch(NamedTuple):
    start: int
    nanoseconds: int
    kernel: str
    row: Row


def read(path: Path) -> Analysis | None:
    if path.is_dir():
        return _read_folder(path)
    if launches := _read_trace(path):
        return _analyse_trace(launches, _read_gpu(_sibling(path, "agent_info")))
    if sheet := read_sheet(path, "Calls", "TotalDurationNs"):
        return _analyse_statistics(sheet, path)
    if system := _read_gpu(path):
        diagnosis = too_little("this describes the devices, and no kernel", "Give the kernel trace from beside it.")
        return Analysis(kind="rocprofv3 agents", diagnosis=diagnosis, system=system)
    if read_output(path, 200).startswith("usage: rocprofv3"):
        raise RatchetError(f"{path} holds no measurements: it is rocprofv3's help text. Give its CSV files")
    return None


def drive(replay: Replay) -> Analysis:
    launches = [launch for call in _trace(replay) for launch in call]
    if not launches:
        return _statistics(replay)
    return _analyse_trace(launches, {"cu_per_gpu": str(replay.judge.hardware.compute_units)}, measured=True)


def nanoseconds_per_call(replay: Replay) -> float:
    """The time in kernels, without the gaps between them."""
    if calls := _trace(replay):
        return median(sum(launch.nanoseconds for launch in call) for call in calls)
    kernels = _statistics(replay).kernels
    own = [kernel for kernel in kernels if not FRAMEWORK.search(kernel.name)] or kernels
    return sum(kernel.total_ns or 0 for kernel in own) / (WARM_UPS + CALLS)


def _trace(replay: Replay) -> list[list[Launch]]:
    """The launches of each measured call, or nothing if the trace lacks the replay's markers."""
    csv = ["--output-format", "csv"] if "--output-format" in replay.help() else []  # a database is the default from 7.0
    replay.profile("--kernel-trace", "--stats", *csv, "-d", replay.folder, "-o", "ratchet")
    launches = sorted(
        (one for file in replay.folder.rglob("*kernel_trace.csv") for one in _read_trace(file)), key=_start
    )
    calls = measured_calls(launches, lambda launch: launch.kernel)
    if calls and not any(calls):
        raise NoKernels("rocprofv3 saw no kernel")
    return calls


def _start(launch: Launch) -> int:
    return launch.start


def _statistics(replay: Replay) -> Analysis:
    files = [file for kind in ("stats", "trace") for file in replay.folder.rglob(f"*kernel_{kind}.csv")]
    if not (files and (analysis := read(files[0]))):
        raise NoKernels("rocprofv3 saw no kernel")
    return analysis


def _sibling(path: Path, kind: str) -> Path:
    return path.with_name(re.sub(r"kernel_(trace|stats)", kind, path.name))


def _read_folder(folder: Path) -> Analysis | None:
    """Each process writes files of its own. The busiest one is read."""
    traces = sorted(folder.glob("*kernel_trace.csv"))
    alone = [file for file in sorted(folder.glob("*kernel_stats.csv")) if _sibling(file, "kernel_trace") not in traces]
    found = {file.name: analysis for file in (*traces, *alone) if (analysis := read(file))}
    if not found:
        return None
    name = max(found, key=lambda name: sum(kernel.total_ns or 0 for kernel in found[name].kernels))
    others = ", ".join(other for other in found if other != name)
    return found[name].noting(
        *([f"This is {name}, which has the most kernel time. Not read: {others}."] if others else [])
    )


def _read_gpu(path: Path) -> dict[str, str]:
    sheet = read_sheet(path, "Agent_Type", "Cu_Count")
    fields = {
        "gpu_model": "Product_Name",
        "gpu_arch": "Name",
        "cu_per_gpu": "Cu_Count",
        "max_sclk": "Max_Engine_Clk_Fcompute",
    }
    gpus = [row for row in (sheet.rows if sheet else []) if row.text("Agent_Type").upper() == "GPU"]
    values = {name: {row.text(column) for row in gpus} for name, column in fields.items()}
    return {name: " or ".join(sorted(each)) for name, each in values.items() if any(each)}


def _read_trace(path: Path) -> list[Launch]:
    sheet = read_sheet(path, "Kernel_Name", "Start_Timestamp")
    if sheet and not sheet.rows:
        raise RatchetError(f"{path} has headers and no launches: it is truncated, or no kernel ran")
    launches = []
    for row in sheet.rows if sheet else []:
        start, end = row.timestamp("Start_Timestamp"), row.timestamp("End_Timestamp")
        if end < start:
            raise RatchetError(f"{row.where}: the launch ends before it starts. {RESAVE}")
        launches.append(Launch(start, end - start, row.name("Kernel_Name"), row))
    refuse_rounded([stamp for one in launches for stamp in (one.start, one.start + one.nanoseconds)], str(path))
    return launches


def _analyse_trace(launches: list[Launch], system: dict[str, str], *, measured: bool = False) -> Analysis:
    """`measured` launches are all the task's own, whoever wrote their kernels."""
    kernels = tally((launch.kernel, launch.nanoseconds) for launch in launches)
    kernel = kernels[0] if measured else hot(kernels)
    row = max((launch for launch in launches if launch.kernel == kernel.name), key=_start).row
    resources = [
        Metric(name=header, value=row.number(header), table="The hot kernel's last launch")
        for header in row.headers
        if RESOURCES.fullmatch(key(header))
    ]
    diagnosis = _diagnose(kernels, kernel, _launch_gauges(row, system))
    return Analysis(kind="rocprofv3 trace", diagnosis=diagnosis, kernels=kernels, metrics=resources, system=system)


def _analyse_statistics(sheet: Sheet, path: Path) -> Analysis:
    kernels = [
        Kernel(name=row.name("Name"), **{field: row.number(column) for field, column in STATISTICS.items()})
        for row in sheet.rows
    ]
    for row, kernel in zip(sheet.rows, kernels, strict=True):
        calls, total, mean = kernel.calls, kernel.total_ns, kernel.mean_ns
        if calls and total and mean and not math.isclose(total / calls, mean, rel_tol=1e-5, abs_tol=1):
            raise RatchetError(
                f"{row.where}: the total and the average disagree, so it was rounded or edited. {RESAVE}"
            )
    shares = [kernel.percent for kernel in kernels if kernel.percent is not None]
    if not kernels or (len(shares) == len(kernels) and sum(shares) < 99.9 - 0.005 * len(shares)):
        raise RatchetError(f"{path} is truncated: its rows add up to {sum(shares):.1f}% of the time. Copy it whole")
    if sum(shares) > 150:
        raise RatchetError(f"{path}: its rows add up to {sum(shares):.0f}%, so a total or a copy was added. {RESAVE}")
    metrics = [
        Metric(name=kernel.name, value=kernel.mean_ns, unit="ns", table="Statistics", columns=columns)
        for kernel in kernels
        if (columns := {column: getattr(kernel, field) for field, column in STATISTICS.items()})
    ]
    if all(DOMAIN.fullmatch(kernel.name) for kernel in kernels):
        diagnosis = too_little(
            "these are totals of calls or domains, and name no kernel", "Give the kernel statistics."
        )
        return Analysis(kind="rocprofv3 statistics", diagnosis=diagnosis, metrics=metrics)
    kernels.sort(key=lambda kernel: -(kernel.total_ns or 0))
    diagnosis = _diagnose(kernels, hot(kernels), {})
    return Analysis(kind="rocprofv3 statistics", diagnosis=diagnosis, kernels=kernels, metrics=metrics)


def _launch_gauges(row: Row, system: dict[str, str]) -> dict[str, Gauge]:
    def gauge(name: str, unit: str, *columns: str) -> Gauge:
        value = row.number(*columns)
        return Gauge(name, value, unit, "" if value is None else f"rocprofv3 {columns[0]}")

    sizes = [(row.number(f"Grid_Size_{axis}"), row.number(f"Workgroup_Size_{axis}")) for axis in "XYZ"]
    workgroups = math.prod(math.ceil(grid / group) if grid and group else math.nan for grid, group in sizes)
    cus = system.get("cu_per_gpu", "")
    return {
        "workgroups": Gauge("Workgroups", workgroups, "", "rocprofv3 Grid_Size over Workgroup_Size"),
        "cus": Gauge("CUs", float(cus), "", "rocprofv3 agent") if cus.isdecimal() else Gauge("CUs", None),
        "scratch": gauge("Scratch", "bytes a work-item", "Scratch_Size", "Private_Segment_Size"),
        "lds": gauge("LDS", "bytes", "LDS_Block_Size", "Group_Segment_Size"),
        "vgprs": gauge("VGPRs", "", "VGPR_Count"),
        "agprs": gauge("AGPRs", "", "Accum_VGPR_Count"),
    }


def _diagnose(kernels: list[Kernel], kernel: Kernel, launch: dict[str, Gauge]) -> Diagnosis:
    typical = kernel.median_ns or kernel.mean_ns or None
    time = Gauge(f"{'Median' if kernel.median_ns else 'Mean'} kernel time", typical, "ns", "rocprofv3")
    workgroups, cus, scratch = (launch.get(name, Gauge(name, None)) for name in ("workgroups", "cus", "scratch"))
    if time < LAUNCH_NS:
        diagnosis = finding("launch_overhead", "The kernel is little longer than an empty launch.")
    elif workgroups < (cus if cus.known else FEWEST_CUS):
        device = f"{cus:.0f} CUs" if cus.known else "a whole Instinct GPU"
        diagnosis = finding("underfilled", f"{workgroups:.0f} workgroups cannot fill {device}.")
    elif scratch > 0:
        diagnosis = finding("register_spills", f"Each work-item keeps {scratch:.0f} bytes in scratch memory.")
    else:
        counters = "Profile this kernel with rocprof-compute, or take a thread trace of it."
        diagnosis = too_little("times say which kernel is hot, and not what limits it", counters)
    share = Gauge("Share of all kernel time", kernel.percent, "%", "rocprofv3")
    passed_over = sum(other.percent or 0 for other in kernels if FRAMEWORK.search(other.name) and other != kernel)
    notes = {
        f"Torch's and the runtime's own kernels take {passed_over:.0f}% of the time.": passed_over >= 10,
        "Its slowest launch, probably a warm-up, skews the mean.": (kernel.max_ns or 0) > 5 * time,
    }
    return diagnosis.amended(
        kernel=kernel.name,
        evidence=cite([time, Gauge("Calls", kernel.calls, "", "rocprofv3"), share, *launch.values()]),
        regions=listing(kernels),
        notes=[note for note, holds in notes.items() if holds],
    )
