"""Diagnoses a call without a vendor's profiler, from torch.profiler's times and the shape's floor."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.memory.diagnosis import Diagnosis, Limiter
from ratchet.tools.common.analysis import OUTSIDE_OPERATORS, Analysis, Kernel, Metric

from .aim import TimedKernel
from .findings import LAUNCH_NS, SATURATED_PERCENT, MetricValue, finding, missing, too_little
from .floor import AT_FLOOR, MAX_SHARE_OF_FLOOR, Floor, is_near_floor
from .kernels import NEGLIGIBLE_PERCENT, describe_kernels

MATRIX_PRODUCT = re.compile(r"gemm|Cijk_|nvjet|cutlass|aten::(\w*mm|\w*conv\w*)\b", re.IGNORECASE)
MAJORITY_PERCENT = 50
OUTSIDE_DOMINATES_PERCENT = 80  # with this much time outside its operators, none of them is "the kernel"
LONG_KERNEL_NS = 2 * LAUNCH_NS  # the profiler's own overhead can take a tiny operator past a launch's time
IDLE_GPU_PERCENT = 40  # well under half, since torch.profiler's caches are warm and the judge's may be cold
CACHED_PERCENT = 110  # of main memory's bandwidth, which only a cache can exceed
IMPOSSIBLE_PERCENT = 200  # of that bandwidth
TINY_ARITHMETIC_PERCENT = 5
LIMITERS_AT_FLOOR: dict[str, Limiter] = {
    "arithmetic": "compute",
    "bytes": "memory_bandwidth",
    "launch": "launch_overhead",
}
LAUNCHES = "Kernels or operators in a call"
LAUNCHES_SOURCE = "torch.profiler; its times are with warm caches, and include its overhead and waits inside a kernel"
WRONG_FLOOR = (
    "The call beats this shape's floor, so the floor is wrong: it counts work that the call does not need, or torch's "
    "own kernels are slow here. Do not take it as a limit."
)
FLOOR_EXPERIMENT = (
    "Little is left on this shape, unless another algorithm needs fewer bytes or less arithmetic. Work on a shape that "
    "is further from its floor, if there is one."
)
HOST_EXPERIMENT = (
    "Cut the host's work: fewer operators, launches and allocations, and less Python around them. A faster kernel "
    "gains next to nothing. If twice the work takes about the same time, this is confirmed."
)


@dataclass(frozen=True)
class RooflineMetrics:
    """How close one call comes to the device's limits."""

    microseconds: MetricValue
    rate: MetricValue
    peak: MetricValue
    percent_of_peak: MetricValue
    launches: MetricValue
    arithmetic_percent: MetricValue
    """The share of the call's time that its arithmetic needs at the matrix units' best rate."""
    busy_percent: MetricValue
    """The share of an eager call's time in which the GPU runs a kernel. It is unknown for any other call."""
    floor: Floor | None

    def all(self) -> list[MetricValue]:
        rates = [self.rate, self.peak, self.percent_of_peak, self.arithmetic_percent]
        floors = _floor_values(self.floor) if self.floor else []
        return [self.microseconds, self.busy_percent, *rates, self.launches, *floors]


def analyse(
    rows: Sequence[TimedKernel],
    *,
    size: int,
    judged: float | None,
    bandwidth: float | None,
    floor: Floor | None = None,
    eager_on_gpu: bool = False,
) -> Analysis:
    """Diagnoses one call from torch.profiler's rows, which have the costliest first.

    `size` is the bytes of the arguments and outputs. `judged` is the judge's time for a call in seconds, if it has one.
    `bandwidth` is the device's, in bytes a second. A `floor` knows better which bytes a call needs.
    `eager_on_gpu` says that the judge's time includes the host's work, and that the rows leave it out.
    """
    size = floor.bytes_moved if floor else size
    if floor and bandwidth and floor.memory_us:  # data that fits a CPU's cache moves faster than a large copy
        bandwidth = max(bandwidth, 1e6 * size / floor.memory_us)
    total_seconds = sum(row.seconds for row in rows)
    kernels = [_kernel(row, total_seconds) for row in rows]
    notable = [kernel for kernel in kernels if _is_notable(kernel)]
    clock = "torch.profiler" if judged is None else "the judge"
    seconds = total_seconds if judged is None else judged

    # A time of zero means that the clock saw nothing.
    microseconds = MetricValue("Time for a call", 1e6 * seconds if seconds > 0 else None, "us", clock)
    rate = MetricValue("Arguments and outputs", size / microseconds / 1e3, "GB/s", f"{size} bytes over that time")
    peak = MetricValue("The device's bandwidth", None if bandwidth is None else bandwidth / 1e9, "GB/s", "measured")
    percent_of_peak = 100 * rate / peak if peak > 0 else None
    launches = sum(kernel.calls or 0 for kernel in kernels if kernel.name != OUTSIDE_OPERATORS)
    arithmetic_percent = missing("Share of the matrix units' rate")
    if floor and floor.flops:
        percent = 100 * floor.arithmetic_us / microseconds
        arithmetic_percent = MetricValue(arithmetic_percent.name, percent, "%", "the floor by arithmetic over the time")
    busy_percent = missing("Share of the time in kernels")
    if eager_on_gpu and judged and total_seconds:
        source = f"{1e6 * total_seconds:.2f} us by torch.profiler"
        busy_percent = MetricValue(busy_percent.name, 100 * total_seconds / judged, "%", source)
    roofline = RooflineMetrics(
        microseconds=microseconds,
        rate=rate,
        peak=peak,
        percent_of_peak=MetricValue("Share of the bandwidth", percent_of_peak, "%", "the two rates"),
        launches=MetricValue(LAUNCHES, launches, "", LAUNCHES_SOURCE),
        arithmetic_percent=arithmetic_percent,
        busy_percent=busy_percent,
        floor=floor,
    )

    diagnosis = _diagnose(roofline, notable)
    outside_percent = sum(kernel.percent or 0 for kernel in kernels if kernel.name == OUTSIDE_OPERATORS)
    if notable and outside_percent < OUTSIDE_DOMINATES_PERCENT:
        diagnosis = diagnosis.amended(kernel=notable[0].name, regions=describe_kernels(kernels))
    else:
        diagnosis = diagnosis.noting("The time goes to code that torch.profiler cannot see into.")
    if floor and seconds > 0 and floor.is_beaten_by(seconds):
        diagnosis = diagnosis.noting(WRONG_FLOOR)
    # The table is named after the clock, so that a comparison never sets one clock against the other.
    metrics = [Metric(name=row.name, value=row.value, unit=row.unit, table=clock) for row in diagnosis.evidence]
    return Analysis(kind="torch.profiler", diagnosis=diagnosis, kernels=kernels, metrics=metrics)


def waits_for_host(diagnosis: Diagnosis) -> bool:
    """Tells whether `analyse` found the GPU idle for most of the call, which no kernel's counters can show."""
    return diagnosis.next_experiment == HOST_EXPERIMENT


def is_at_floor(diagnosis: Diagnosis) -> bool:
    """Tells whether `analyse` found the call about as fast as it can be, whatever a kernel's counters suggest."""
    return diagnosis.next_experiment == FLOOR_EXPERIMENT


def is_one_launch(diagnosis: Diagnosis) -> bool:
    """Tells whether `analyse` found that the call is a single kernel or operator."""
    return any(evidence.name == LAUNCHES and evidence.value == 1 for evidence in diagnosis.evidence)


def _floor_values(floor: Floor) -> list[MetricValue]:
    values = []
    if not floor.has_tiny_copy:
        source = "torch moving as many, with its call; good to 5%"
        values.append(MetricValue("Floor by bytes", floor.memory_us, "us", source))
    if floor.flops:
        source = (
            f"{floor.flops:.3g} FLOPs in the task's own algebra, "
            "at the matrix units' best rate, which on a GPU is for 16 bits or fewer; "
            "TF32 takes twice as long, and fp32's precision at least three times; "
            "a convolution counts as one tap, so a direct 3x3 one takes nine times as long"
        )
        values.append(MetricValue("Floor by arithmetic", floor.arithmetic_us, "us", source))
    return [*values, MetricValue("Floor by launch", floor.launch_us, "us", "one empty kernel, by the judge's clock")]


def _kernel(row: TimedKernel, total_seconds: float) -> Kernel:
    return Kernel(
        name=row.name,
        calls=row.launches,
        total_ns=1e9 * row.seconds,
        mean_ns=1e9 * row.seconds / row.launches,
        percent=100 * row.seconds / total_seconds if total_seconds > 0 else None,
        launches_ns=[1e9 * seconds for _, seconds in sorted(row.seconds_by_position.items())] or None,
    )


def _is_notable(kernel: Kernel) -> bool:
    if kernel.name == OUTSIDE_OPERATORS or kernel.percent is None:
        return False
    return kernel.percent >= NEGLIGIBLE_PERCENT


def _long_kernels_dominate(notable: list[Kernel]) -> bool:
    """Tells whether most of the time is real work, which many views or tiny kernels beside it would hide in a mean."""
    if notable and (notable[0].percent or 0) >= MAJORITY_PERCENT:
        return (notable[0].mean_ns or 0) > LAUNCH_NS
    long_kernels = [kernel for kernel in notable if (kernel.mean_ns or 0) > LONG_KERNEL_NS]
    return sum(kernel.percent or 0 for kernel in long_kernels) >= MAJORITY_PERCENT


def _passes_fill_bandwidth(passes: float, roofline: RooflineMetrics) -> bool:
    """Tells whether so many passes over the call's data would explain its time.

    If they would take far longer than the call does, its kernels each see only a part of the data, as a network's
    layers do. In a task with products, those may then be the limit just as well.
    """
    percent = passes * roofline.percent_of_peak
    arithmetic = roofline.arithmetic_percent
    if arithmetic > roofline.percent_of_peak or (arithmetic.known and percent > IMPOSSIBLE_PERCENT):
        return False
    return percent >= SATURATED_PERCENT


def _diagnose(roofline: RooflineMetrics, notable: list[Kernel]) -> Diagnosis:
    """Applies the rules in order. The first that holds decides."""
    evidence = roofline.all()
    percent = roofline.percent_of_peak
    launches = roofline.launches
    passes = sum(kernel.calls or 0 for kernel in notable)  # a negligible one does not pass over the data
    shares = [kernel.percent or 0 for kernel in notable]

    floor = roofline.floor
    if floor and is_near_floor(floor.microseconds / roofline.microseconds):
        summary = f"The call is at its floor by {floor.cause}, to within {AT_FLOOR - 1:.0%}."
        return finding(LIMITERS_AT_FLOOR[floor.cause], summary, *evidence).amended(next_experiment=FLOOR_EXPERIMENT)

    arithmetic = roofline.arithmetic_percent
    if SATURATED_PERCENT <= arithmetic <= 100 * MAX_SHARE_OF_FLOOR and not percent > arithmetic:
        summary = f"The task's products alone take {arithmetic:.0f}% of the time, even at the matrix units' best rate."
        return finding("compute", summary, *evidence)
    if percent >= SATURATED_PERCENT:
        summary = f"Moving the arguments and outputs once takes {percent:.0f}% of the memory's bandwidth."
        if percent > CACHED_PERCENT:
            summary += " It beats a plain copy, so the data fits a cache."
        return finding("memory_bandwidth", summary, *evidence)
    if roofline.busy_percent < IDLE_GPU_PERCENT:
        summary = f"The GPU waits for the host: its kernels take only {roofline.busy_percent:.0f}% of the call."
        return finding("launch_overhead", summary, *evidence).amended(next_experiment=HOST_EXPERIMENT)
    if 1e3 * roofline.microseconds < LAUNCH_NS * max(launches, 1) and not _long_kernels_dominate(notable):
        return finding("launch_overhead", "Each kernel or operator is little longer than an empty one.", *evidence)
    if notable and shares[0] >= MAJORITY_PERCENT and MATRIX_PRODUCT.search(notable[0].name):
        if arithmetic < TINY_ARITHMETIC_PERCENT and (notable[0].mean_ns or 0) < LONG_KERNEL_NS:
            summary = "The matrix products are so small that launches and latency take the time, not their arithmetic."
            return finding("launch_overhead", summary, *evidence)
        return finding("compute", "A matrix product takes most of the time, far below the bandwidth.", *evidence)
    if sum(shares) >= MAJORITY_PERCENT and _passes_fill_bandwidth(passes, roofline):
        summary = (
            f"One pass over the data needs {percent:.0f}% of the memory's bandwidth. "
            f"If each of the {passes:g} main kernels or operators makes one, they fill it."
        )
        return finding("memory_bandwidth", summary, *evidence)

    if floor and roofline.microseconds > floor.microseconds:
        times_over = roofline.microseconds / floor.microseconds
        why = f"the time is {times_over:.1f} times the floor by {floor.cause}, and only counters tell why"
    elif percent > 0:
        why = f"the time is {100 / percent:.1f} times the memory roofline, and only counters tell why"
    else:
        why = "the roofline is unknown"
    experiment = "Profile a draft that keeps the loads and stores and drops the arithmetic, or the reverse."
    return too_little(why, experiment, *evidence)
