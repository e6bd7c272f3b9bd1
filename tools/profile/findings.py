"""The parts that every profiler's rules share: metric values, common findings, and an experiment for each limiter."""

import math
from collections.abc import Iterable
from typing import Self

from ratchet.memory.diagnosis import Diagnosis, Evidence, Limiter

# Tuned kernels reach 60 to 90% of a printed peak. A kernel below that is limited by something else.
SATURATED_PERCENT = 60.0
# The fewest CUs that an unpartitioned Instinct GPU has had since MI200.
FEWEST_CUS = 104
# An empty kernel takes 2 to 4 us on MI300 and H100.
LAUNCH_NS = 5000.0

EXPERIMENTS: dict[Limiter, str] = {
    "memory_bandwidth": "Move fewer bytes: read each input once, keep intermediates on chip, fuse passes. "
    "If each byte moves only once already, keep more loads in flight, and reread less through L2. "
    "If the time does not fall, bandwidth is not the limit.",
    "memory_access_pattern": "Make neighbouring threads touch neighbouring addresses: swap the loop or index order, "
    "or transpose through LDS (shared memory). The L2 traffic should fall; if the time stays, this is refuted.",
    "memory_latency": "Put more bytes in flight: 16-byte loads, several elements a thread, all loads before their "
    "first use. The bandwidth should rise toward its peak; if it stays, this is refuted.",
    "compute": "Do less arithmetic, or cheaper: hoist invariants, use packed or matrix instructions and fast "
    "reciprocals. If removing arithmetic leaves the time as it is, this is refuted.",
    "mfma_starvation": "Feed the matrix units: larger tiles, more pipeline stages, the next tile loaded during this "
    "one. Their utilization should rise; if it stays, this is refuted.",
    "dependency_wait": "Give each thread independent work: unroll, and split accumulators. "
    "The share of waiting cycles should fall; if it stays, this is refuted.",
    "barrier": "Use fewer barriers: reduce within a wave first, double-buffer, or shrink the workgroup. "
    "If the time stays without one barrier, this is refuted.",
    "lds_latency": "Use LDS (shared memory) less: keep values in registers, exchange them across lanes, widen the "
    "accesses. If the time does not fall with the LDS instructions, this is refuted.",
    "lds_bank_conflicts": "Pad or swizzle the LDS (shared memory) rows, so that a wave's lanes use different banks. "
    "The conflicts should vanish; if the time stays, this is refuted.",
    "lds_occupancy": "Halve each workgroup's LDS (shared memory), or drop it. Occupancy should rise; "
    "if the time does not fall too, the reuse was worth more than the waves.",
    "register_occupancy": "Cut the live registers: smaller tiles, less unrolling, no assert or call in the kernel, or "
    "launch bounds. Occupancy should rise; if it stays, the grid is the limit instead.",
    "register_spills": "Cut the live values until scratch is zero: smaller tiles, less unrolling, no arrays indexed at "
    "run time. If the time stays without scratch, this is refuted.",
    "underfilled": "Launch more workgroups: smaller blocks, or a reduction split across workgroups. "
    "If twice the work takes about the same time, the device was under-filled.",
    "launch_overhead": "Launch less: fuse kernels or batch their work, and cut the host's work for each call. "
    "If one launch is all that is left, give it fewer blocks, dependent loads and barriers. "
    "If twice the work takes about the same time, this is confirmed.",
}


class MetricValue(float):
    """A number from a profiler, with the name, unit and source that a diagnosis cites for it.

    An unknown value is NaN, so it never counts as zero, and every comparison with it is false. Rules rely on that:
    `x >= 5` means "known to be at least 5", and `not x < 5` means "at least 5, or unknown".
    """

    evidence: Evidence

    def __new__(cls, name: str, value: float | None, unit: str = "", source: str = "") -> Self:
        if value is None or not math.isfinite(value):
            instance = super().__new__(cls, math.nan)
            rounded = None
        else:
            instance = super().__new__(cls, value)
            rounded = round(value, 2 if abs(value) >= 1 else 4)
        instance.evidence = Evidence(name=name, value=rounded, unit=unit, source=source)
        return instance

    @property
    def known(self) -> bool:
        return not math.isnan(self)

    @property
    def name(self) -> str:
        return self.evidence.name


def missing(name: str) -> MetricValue:
    """Returns a stand-in for a metric that the profiler did not print. It is unknown, and is never cited."""
    return MetricValue(name, None)


def highest(*values: MetricValue) -> MetricValue:
    """Returns the highest known value, or the first value if none is known."""
    return max((value for value in values if value.known), default=values[0])


def cite(values: Iterable[MetricValue]) -> list[Evidence]:
    """Returns the evidence for each value once, leaving out those that the profiler did not print."""
    printed = [value.evidence for value in values if value.evidence.source]
    return list(dict.fromkeys(printed))


def with_context(diagnosis: Diagnosis, *values: MetricValue) -> Diagnosis:
    """Adds to a diagnosis the values that it does not cite yet."""
    evidence = [*diagnosis.evidence, *cite(values)]
    return diagnosis.amended(evidence=list(dict.fromkeys(evidence)))


def finding(limiter: Limiter, summary: str, *values: MetricValue) -> Diagnosis:
    """Returns a diagnosis that cites `values`, and suggests the limiter's usual experiment."""
    return Diagnosis(limiter=limiter, summary=summary, evidence=cite(values), next_experiment=EXPERIMENTS[limiter])


def too_little(why: str, experiment: str, *values: MetricValue) -> Diagnosis:
    """Returns the diagnosis for too little evidence. `experiment` says how to get more."""
    summary = f"Too little evidence: {why}."
    return Diagnosis(limiter="unknown", summary=summary, evidence=cite(values), next_experiment=experiment)


def few_workgroups(workgroups: MetricValue, cus: MetricValue) -> Diagnosis | None:
    """Diagnoses a grid that has fewer workgroups than the GPU has CUs."""
    needed = cus if cus.known else FEWEST_CUS
    if workgroups < needed:
        device = f"{cus:.0f} CUs" if cus.known else "a whole Instinct GPU"
        return finding("underfilled", f"{workgroups:.0f} workgroups cannot fill {device}.", workgroups, cus)
    return None


def too_short(nanoseconds: MetricValue) -> Diagnosis | None:
    """Diagnoses a kernel whose time is mostly the cost of launching it."""
    if nanoseconds < LAUNCH_NS:
        return finding("launch_overhead", "The kernel is little longer than an empty launch.", nanoseconds)
    return None


def spills(scratch: MetricValue, *registers: MetricValue) -> Diagnosis | None:
    """Diagnoses a kernel that uses any scratch memory."""
    if scratch > 0:
        summary = f"Each work-item keeps {scratch:.0f} bytes in scratch memory: spilled registers, or an indexed array."
        return finding("register_spills", summary, scratch, *registers)
    return None
