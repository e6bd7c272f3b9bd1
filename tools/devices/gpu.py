"""One GPU, as its vendor's tools describe it."""

from typing import Literal

from ratchet.memory.records import Record

Vendor = Literal["amd", "nvidia"]
State = Literal["idle", "unknown", "occupied", "ratchet", "busy"]
"""From the best to take to the worst. `occupied`: a program holds memory there, but is not computing."""

BUSY_PERCENT = 10  # of the time; an idle GPU reads 0 or 1
FULL_PERCENT = 50  # of the memory: a resident server, which may wake at any moment
OCCUPIED_PERCENT = 3  # the driver itself keeps a few hundred MB


class Gpu(Record):
    """What no tool reported is None or empty."""

    vendor: Vendor
    index: int
    """As the tool that listed it counts, which need not be as torch does."""
    name: str = ""
    arch: str = ""
    compute_units: int | None = None
    uuid: str = ""
    """In the form that ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES take."""
    bus: str = ""
    node: int | None = None
    """In AMD's topology, whose order is the runtime's."""
    busy_percent: float | None = None
    memory_percent: float | None = None
    memory_bytes: int | None = None
    pids: list[int] = []

    @property
    def state(self) -> State:
        busy, memory = self.busy_percent or 0, self.memory_percent or 0
        if busy > BUSY_PERCENT or memory > FULL_PERCENT:
            return "busy"
        if self.pids or memory > OCCUPIED_PERCENT:
            return "occupied"
        return "unknown" if self.busy_percent is None else "idle"

    def completed_by(self, other: "Gpu") -> "Gpu":
        return self.model_copy(update={key: value for key, value in other if getattr(self, key) in (None, "", [])})

    def __str__(self) -> str:
        facts = [
            self.name,
            self.arch,
            self.compute_units and f"{self.compute_units} CUs",
            self.memory_bytes and f"{self.memory_bytes / 2**30:.0f} GiB",
            self.bus and f"bus {self.bus}",
            "use unknown" if self.busy_percent is None else f"{self.busy_percent:g}% busy",
            self.memory_percent is not None and f"{self.memory_percent:.0f}% of memory in use",
            self.pids and f"pid {' '.join(map(str, self.pids[:4]))}",
        ]
        return ", ".join(str(fact) for fact in facts if fact)
