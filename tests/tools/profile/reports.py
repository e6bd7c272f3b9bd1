"""Small, made-up profiler output in the vendors' layouts, for clones that have no recordings."""

import csv
import io
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3].parent / "shared" / "rocm"
needs_recordings = pytest.mark.skipif(not SHARED.is_dir(), reason="the ROCm recordings are not beside this clone")

KERNEL = "scale_rows(float const*, float*, int, int, float) [clone .kd]"
SPEED_OF_LIGHT = {  # value, unit and peak
    "VALU FLOPs": (800, "Gflop/s", 80000),
    "Active CUs": (300, "Cus", 304),
    "VALU Utilization": (2, "Pct", 100),
    "MFMA Utilization": (0, "Pct", 100),
    "Wavefront Occupancy": (2432, "Wavefronts", 9728),
    "Theoretical LDS Bandwidth": (0, "Gb/s", 80000),
    "LDS Bank Conflicts/Access": (None, "Conflicts/access", 32),
    "vL1D Cache Hit Rate": (50, "Pct", 100),
    "L2 Cache Hit Rate": (30, "Pct", 100),
    "L2 Cache BW": (3400, "Gb/s", 34000),
    "L2-Fabric Read BW": (600.25, "Gb/s", 5000),
    "L2-Fabric Write BW": (400, "Gb/s", 5000),
}
DETAILS = {
    "6.2 Resource Allocation": {"Insufficient SIMD VGPRs": (0, "Pct"), "Insufficient CU LDS": (0, "Pct")},
    "7.1 Launch Stats": {
        "Grid Size": (1 << 20, "Work items"),
        "Workgroup Size": (256, "Work items"),
        "VGPRs": (24, "Registers"),
        "Scratch Allocation": (0, "Bytes/workitem"),
    },
    "11.2 Pipeline Stats": {"VMEM Latency": (900, "Cycles")},
    "12.1 Speed-of-Light": {"Utilization": (0, "Pct of peak")},
    "16.1 Speed-of-Light": {"Coalescing": (25, "Pct of peak")},
    "17.1 Speed-of-Light": {"Hit Rate": (None, "Pct")},
}


def box(title, headers, *rows):
    """A cell of over 40 characters wraps."""
    rows = [["" if cell is None else str(cell) for cell in row] for row in (headers, *rows)]
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=True)]

    def rule(left, fill, middle, right):
        return left + middle.join(fill * (width + 2) for width in widths) + right

    lines = [title, rule(*"╒═╤╕")]
    for number, row in enumerate(rows):
        for at in range(0, max(map(len, row)), 40):
            cells = [cell[at : at + 40].ljust(width) for cell, width in zip(row, widths, strict=True)]
            lines.append(f"│ {' │ '.join(cells)} │")
        lines.append(rule(*("╘═╧╛" if number == len(rows) - 1 else "├─┼┤" if number else "╞═╪╡")))
    return "\n".join(lines) + "\n"


def report(changes=None, nanoseconds=2e6):
    """All blocks of a kernel that waits for memory, but for `changes` to its metrics by name."""
    changes, rule = changes or {}, "\n" + "-" * 80 + "\n"
    top = (
        ["", "Kernel_Name", "Count", "Sum(ns)", "Mean(ns)", "Pct"],
        [0, KERNEL, "3.00", 3 * nanoseconds, nanoseconds, 100],
    )
    blocks = ["   \x1b[32mINFO\x1b[0m Analysis mode = cli\n", "0. Top Stats\n" + box("0.1 Top Kernels", *top)]
    rows = [
        [f"2.1.{number}", name, (value := changes.get(name, usual)), unit, peak, value and round(100 * value / peak, 2)]
        for number, (name, (usual, unit, peak)) in enumerate(SPEED_OF_LIGHT.items())
    ]
    headers = ["Metric_ID", "Metric", "Avg", "Unit"]
    blocks.append("2. System Speed-of-Light\n" + box("2.1 Speed-of-Light", [*headers, "Peak", "Pct of Peak"], *rows))
    for title, metrics in DETAILS.items():
        rows = [
            [f"{title.split()[0]}.{number}", name, changes.get(name, usual), unit]
            for number, (name, (usual, unit)) in enumerate(metrics.items())
        ]
        blocks.append(f"{title.partition('.')[0]}. Block\n" + box(title, headers, *rows))
    return rule.join(blocks)


def kernel_list(kernels, launches):
    ranked = box("Detected Kernels (sorted descending by duration)", ["", "Kernel_Name"], *enumerate(kernels))
    rows = [[number, number + 1, name] for number, name in enumerate(launches)]
    return ranked + box("Dispatch list", ["", "Dispatch_ID", "Kernel_Name"], *rows)


def table(*rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def trace(launches, grid=1 << 20, scratch=0, start=13386742234691895):
    """From each launch's kernel and nanoseconds. The rows come in reverse, since rocprofv3 keeps no order."""
    headers = ["Kind", "Kernel_Name", "Start_Timestamp", "End_Timestamp", "Scratch_Size"]
    headers += [f"{size}_Size_{axis}" for size in ("Workgroup", "Grid") for axis in "XYZ"]
    rows = [
        ["KERNEL_DISPATCH", name, (at := start + 1000003 * number), at + nanoseconds, scratch, 256, 1, 1, grid, 1, 1]
        for number, (name, nanoseconds) in enumerate(launches)
    ]
    return table(headers, *reversed(rows))


def sysinfo(**changes):
    fields = {"workload_name": "w", "gpu_model": "MI300X_A1", "gpu_arch": "gfx942", "cu_per_gpu": 304, "num_xcd": 8}
    fields |= {"compute_partition": "SPX", "max_sclk": 2100, "max_mclk": 1300, "num_hbm_channels": 128} | changes
    return table(fields, fields.values())
