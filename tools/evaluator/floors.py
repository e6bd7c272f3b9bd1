"""Measures each shape's floor, from the work that its call needs and the times of plain kernels on the device."""

from typing import Any

from ratchet.memory.records import Record
from ratchet.tools.common.errors import HarnessError, Rejection
from ratchet.tools.judge.oracle_client import OracleClient, new_seed
from ratchet.tools.profile.floor import Floor
from ratchet.tools.worker.protocol import Case

from .baseline_timer import BaselineTimer, cause_of

MATMUL_SIDE = {"cuda": 4096, "cpu": 256}
MATMUL_DTYPE = {"cuda": "float16", "cpu": "float32"}
MATMUL_CALLS = 4
LAUNCH_CALLS = 64  # so that starting and stopping the clock adds little to each
FLOAT_BYTES = 4
FEW_WRITES = 0.1  # of a call's bytes. A kernel that writes less can move its bytes faster than a copy does

Probe = dict[str, Any]
"""A plain kernel and its arguments, as `probes` in tools/worker/baselines.py takes them."""


class Work(Record):
    """What one call needs, as tools/worker/work.py counts it. The defaults say that nothing is known."""

    flops: float = 0.0
    argument_bytes: int | None = None
    output_bytes: int | None = None
    bits: int = 32
    """The width of the narrowest numbers that could be the factors of a product."""


class FloorMeter:
    """Measures the floors of one target. Its work is counted only once, since no patch changes that."""

    def __init__(self, oracle: OracleClient) -> None:
        self._oracle = oracle
        self.floors: list[Floor] | None = None
        """The latest floors. It is None before the first measurement, and empty if that failed."""
        self.notes: list[str] = []
        """What the floors leave out."""
        self._work: list[Work] = []

    def measure(self, timer: BaselineTimer) -> list[Floor]:
        """Returns each shape's floor. Raises `Rejection` or `HarnessError` if a plain kernel cannot be timed."""
        self.floors = self.floors or []
        self._work = self._work or self._count_work(timer)
        device = timer.launcher.device
        sizes = [_bytes_moved(work, size) for work, size in zip(self._work, timer.plan.sizes, strict=True)]
        elements = [max(size // FLOAT_BYTES, 2) for size in sizes]
        copies = [_probe("copy", [count // 2]) for count in elements]  # each reads half of the bytes, and writes half
        reads = [_probe("read", [count]) for count in elements]
        launch = _probe("launch", [1])
        matmul = _matmul_probe(device, min(work.bits for work in self._work))
        probes = [*copies, *reads, launch, matmul]

        with timer.pair(f"probes(globals(), {probes})") as pair, timer.launcher.pool.lock(exclusive=True):

            def best_us(probe: Probe, calls: int) -> float:
                return timer.best_us(pair.baseline, probes.index(probe), calls)

            ratios = timer.ratios(pair)
            memory_us = [ratios[shape] * timer.incumbent_us(shape) for shape in timer.shapes]
            for shape, work in enumerate(self._work):
                if work.output_bytes is not None and work.output_bytes < FEW_WRITES * sizes[shape]:
                    calls = min(timer.plan.max_calls[shape], LAUNCH_CALLS)
                    memory_us[shape] = min(memory_us[shape], best_us(reads[shape], calls))
            launch_us = best_us(launch, LAUNCH_CALLS)
            us_per_flop = 0.0
            if any(work.flops for work in self._work):
                us_per_flop = best_us(matmul, MATMUL_CALLS) / (2 * MATMUL_SIDE[device] ** 3)

        self.floors = [
            Floor(
                bytes_moved=sizes[shape],
                flops=work.flops,
                memory_us=memory_us[shape],
                arithmetic_us=work.flops * us_per_flop / _speedup_of_narrow_numbers(device, work.bits),
                launch_us=launch_us,
            )
            for shape, work in enumerate(self._work)
        ]
        return self.floors

    def _count_work(self, timer: BaselineTimer) -> list[Work]:
        try:
            with timer.launcher.pool.lock(exclusive=False), self._oracle.in_use() as oracle:
                return [oracle.ask("work", Work, case=Case(shape, new_seed())) for shape in timer.shapes]
        except (Rejection, HarnessError) as error:
            self.notes = [f"The roofline leaves out arithmetic, which could not be counted: {cause_of(error)}"]
            return [Work() for _ in timer.shapes]


def _bytes_moved(work: Work, size: int) -> int:
    """Returns the bytes that a call must move. `size` is that of all its arguments and outputs, used or not."""
    if not work.argument_bytes:
        return size
    return min(size, work.argument_bytes + (work.output_bytes or 0))


def _matmul_probe(device: str, bits: int) -> Probe:
    """Chooses the fastest product that could do a task's arithmetic.

    On a GPU that is one of 16-bit numbers for fp32 too, since a kernel can split each fp32 number into such parts.
    """
    dtype = "float64" if bits == 64 else MATMUL_DTYPE[device]
    square = [MATMUL_SIDE[device]] * 2
    return _probe("matmul", square, square, dtype=dtype)


def _speedup_of_narrow_numbers(device: str, bits: int) -> float:
    """Returns how much faster than the probe a device may multiply: twice for each halving of the numbers' width."""
    probe_bits = 16 if device == "cuda" else 32
    return max(probe_bits / bits, 1)


def _probe(name: str, *sizes: list[int], dtype: str = "float32") -> Probe:
    return {"probe": name, "sizes": list(sizes), "dtype": dtype}
