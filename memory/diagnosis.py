"""What limits a kernel, in one form whichever profiler saw it."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from .records import Record

MAX_CHARACTERS = 4800  # as JSON, which is the longer form: about 1,500 tokens


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


Name = Annotated[str, AfterValidator(lambda text: shortened(text, 200))]
Sentences = Annotated[str, AfterValidator(lambda text: shortened(text, 700))]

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
    name: Name
    value: float | None
    """None where the profiler left it blank, which is not zero."""
    unit: str = ""
    source: str
    """Where a reader finds the number, such as `rocprof-compute 2.1.15`."""

    def __str__(self) -> str:
        amount = "unknown" if self.value is None else f"{self.value:.10g} {self.unit}".strip()
        return f"{self.name}: {amount} ({self.source})"


class Diagnosis(Record):
    """It trims itself to fit a prompt, from the end of its longest list."""

    limiter: Limiter
    """`unknown` when there is too little evidence."""
    summary: Sentences
    kernel: Name = ""
    evidence: list[Evidence] = []
    regions: list[Sentences] = []
    """The source lines or instructions to look at, the costliest first."""
    changes: list[Sentences] = []
    """Since the profile that this one was compared with."""
    next_experiment: Sentences = ""
    """What would confirm or refute the limiter."""
    notes: list[Sentences] = []
    """What is missing from the evidence, or went wrong in gathering it."""

    @model_validator(mode="after")
    def _fit(self) -> Self:
        lists: tuple[list[Evidence] | list[str], ...] = (self.evidence, self.regions, self.changes, self.notes)
        while any(lists) and len(self.model_dump_json()) > MAX_CHARACTERS:
            max(lists, key=lambda entries: sum(len(str(entry)) for entry in entries)).pop()
        return self

    def amended(self, **fields: object) -> "Diagnosis":
        return Diagnosis.model_validate(dict(self) | fields)

    def noting(self, *notes: str) -> "Diagnosis":
        return self.amended(notes=[*notes, *self.notes])

    def __str__(self) -> str:
        lines = [f"Limiter: {self.limiter}. {self.summary}"]
        lines += [f"Kernel: {self.kernel}"] if self.kernel else []
        lines += [f"- {evidence}" for evidence in self.evidence]
        lines += [f"Look at: {region}" for region in self.regions]
        lines += [f"Change: {change}" for change in self.changes]
        lines += [f"Next experiment: {self.next_experiment}"] if self.next_experiment else []
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])
