"""What limits a kernel, in one form whichever profiler saw it."""

from typing import Literal

from .records import Record

Limiter = Literal[
    "memory_bandwidth",
    "memory_access_pattern",
    "memory_latency",
    "compute",
    "mfma_starvation",
    "dependency_wait",
    "barrier",
    "lds_latency",
    "lds_bank_conflicts",
    "lds_occupancy",
    "register_occupancy",
    "register_spills",
    "underfilled",
    "launch_overhead",
    "unknown",
]


class Evidence(Record):
    name: str
    value: float | None
    """None where the profiler left it blank, which is not zero."""
    unit: str = ""
    source: str
    """Where a reader finds the number, such as `rocprof-compute 2.1.15`."""

    def __str__(self) -> str:
        amount = "unknown" if self.value is None else f"{self.value:.6g} {self.unit}".strip()
        return f"{self.name}: {amount} ({self.source})"


class Diagnosis(Record):
    limiter: Limiter
    """`unknown` when there is too little evidence."""
    summary: str
    kernel: str = ""
    evidence: list[Evidence] = []
    regions: list[str] = []
    """The source lines or instructions to look at, the costliest first."""
    next_experiment: str = ""
    """What would confirm or refute the limiter."""
    notes: list[str] = []
    """What is missing from the evidence, or went wrong in gathering it."""

    def __str__(self) -> str:
        lines = [f"Limiter{f' of {self.kernel}' if self.kernel else ''}: {self.limiter}. {self.summary}"]
        lines += [f"- {evidence}" for evidence in self.evidence]
        lines += [f"Look at: {region}" for region in self.regions]
        lines += [f"Next experiment: {self.next_experiment}"] if self.next_experiment else []
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])
