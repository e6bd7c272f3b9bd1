"""What every profiler's rules share: gauges to compare, and the experiment that tests each limiter."""

import math
from collections.abc import Iterable
from typing import Self

from ratchet.memory.diagnosis import Diagnosis, Evidence, Limiter

SATURATED = 60.0  # percent of a printed peak. Tuned kernels reach 60 to 90, and one below is held by something else
FEWEST_CUS = 104  # of the Instinct GPUs since MI200, unpartitioned
LAUNCH_NS = 5000.0  # an empty kernel takes 2 to 4 us on MI300 and H100

EXPERIMENTS: dict[Limiter, str] = {
    "memory_bandwidth": "Move fewer bytes: read each input once, keep intermediates on chip, fuse passes. "
    "If the time does not fall with the bytes, bandwidth is not the limit.",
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
    "If twice the work takes about the same time, this is confirmed.",
}


class Gauge(float):
    """A number that knows its source. An unknown one is NaN, so it passes no comparison, and never counts as zero."""

    evidence: Evidence

    def __new__(cls, name: str, value: float | None, unit: str = "", source: str = "") -> Self:
        known = value if value is not None and math.isfinite(value) else None
        gauge = super().__new__(cls, math.nan if known is None else known)
        gauge.evidence = Evidence(
            name=name,
            value=None if known is None else round(known, 2 if abs(known) >= 1 else 4),
            unit=unit,
            source=source,
        )
        return gauge

    @property
    def known(self) -> bool:
        return not math.isnan(self)

    @property
    def name(self) -> str:
        return self.evidence.name


def highest(*gauges: Gauge) -> Gauge:
    return max((gauge for gauge in gauges if gauge.known), default=gauges[0])


def cite(gauges: Iterable[Gauge]) -> list[Evidence]:
    """Each gauge once, if the profiler printed its row."""
    return list(dict.fromkeys(gauge.evidence for gauge in gauges if gauge.evidence.source))


def finding(limiter: Limiter, summary: str, *gauges: Gauge, experiment: str = "") -> Diagnosis:
    return Diagnosis(
        limiter=limiter, summary=summary, evidence=cite(gauges), next_experiment=experiment or EXPERIMENTS[limiter]
    )


def few_workgroups(workgroups: Gauge, cus: Gauge) -> Diagnosis | None:
    if not workgroups < (cus if cus.known else FEWEST_CUS):
        return None
    device = f"{cus:.0f} CUs" if cus.known else "a whole Instinct GPU"
    return finding("underfilled", f"{workgroups:.0f} workgroups cannot fill {device}.", workgroups, cus)


def too_short(nanoseconds: Gauge) -> Diagnosis | None:
    if not nanoseconds < LAUNCH_NS:
        return None
    return finding("launch_overhead", "The kernel is little longer than an empty launch.", nanoseconds)


def spills(scratch: Gauge, *registers: Gauge) -> Diagnosis | None:
    if not scratch > 0:
        return None
    summary = f"Each work-item keeps {scratch:.0f} bytes in scratch memory: spilled registers, or an indexed array."
    return finding("register_spills", summary, scratch, *registers)


def too_little(why: str, experiment: str, *gauges: Gauge) -> Diagnosis:
    return finding("unknown", f"Too little evidence: {why}.", *gauges, experiment=experiment)
