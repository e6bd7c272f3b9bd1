"""The records that Ratchet stores and prints. A field may be added, with a default; none may go or change meaning."""

from datetime import UTC, datetime
from typing import Literal
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field, JsonValue, computed_field

Shape = dict[str, JsonValue]
Interval = tuple[float, float]
Reason = Literal[
    "faster",
    "not_faster",
    "inconclusive",
    "regression",
    "incorrect",
    "tampered",
    "bad_patch",
    "protected",
    "build_failed",
    "crashed",
    "timeout",
]
Origin = Literal["incumbent", "warm_start", "near_misses", "restructuring"]
AUTOMATIC: tuple[Origin, ...] = ("warm_start", "near_misses")
"""The origins of experiments that Ratchet tries by itself, with no proposer."""

# How many characters of each long text a search sees.
SEARCHED_HYPOTHESIS = 1000
SEARCHED_FAILURE = 200
SEARCHED_CODE = 400


def describe_shape(shape: Shape) -> str:
    return " ".join(f"{key}={value}" for key, value in shape.items()) or "the only shape"


def _new_id() -> str:
    return uuid4().hex[:12]


class Record(BaseModel):
    """The base of all records: an immutable model that can be saved as JSON."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Hardware(Record):
    """The device that a measurement was taken on, and the versions of the software that drove it."""

    device: Literal["cpu", "cuda"]
    """The device type as torch names it, so an AMD GPU is `cuda` too."""
    name: str
    arch: str
    compute_units: int
    caches: dict[str, str] = {}
    memory: int = 0
    """A GPU's memory, in bytes."""
    uuid: str = ""
    toolchain: dict[str, str] = {}

    def same_kind(self, other: "Hardware") -> bool:
        """Tells whether both are the same model. A partition of a GPU has the GPU's name, but fewer compute units."""
        return (self.name, self.arch, self.compute_units) == (other.name, other.arch, other.compute_units)


class Samples(Record):
    """One process's measurements of one shape."""

    seconds: list[float]
    """The time per call in each timed batch."""
    round_trips: list[float]
    """The time per call in the same batches, by the clock of Ratchet's own process."""
    latencies: list[float]
    """How long an eager caller waits for one call."""
    calls: int
    """The number of calls in each batch."""


class Pair(Record):
    """The samples of two fresh processes that were timed alternately. Each side has an entry for each shape."""

    incumbent: list[Samples]
    candidate: list[Samples]


class ShapeTiming(Record):
    """The incumbent's and the candidate's time per call on one shape."""

    shape: Shape
    incumbent_us: float
    candidate_us: float
    speedup: float
    interval: Interval


class Timing(Record):
    """How much faster the candidate is than the incumbent, over all shapes."""

    speedup: float
    """The weighted geometric mean of the shapes' speedups."""
    interval: Interval
    """The 95% confidence interval across process pairs. With one pair, it covers only the noise within that pair."""
    shapes: list[ShapeTiming]
    total_speedup: float
    """The speedup by total time, whereas `speedup` goes by median times. It is the median over pairs."""
    latency_speedup: float
    latency_interval: Interval
    pairs: int


class NumericalError(Record):
    """How far outputs are from the reference: in the worst element, and in norm."""

    element: float = 0.0
    norm: float = 0.0

    def joined(self, other: "NumericalError") -> "NumericalError":
        """Returns the larger of the two errors, by each measure."""
        return NumericalError(element=max(self.element, other.element), norm=max(self.norm, other.norm))


class CrossCheck(Record):
    """One shape's kernel time by a profiler, beside what the judge measured for it."""

    profiler: str
    incumbent_us: float
    candidate_us: float
    judged: ShapeTiming
    agrees: bool


class Verdict(Record):
    """The judge's decision on one patch, with the evidence for it."""

    reason: Reason
    detail: str
    seconds: float = 0.0
    timing: Timing | None = None
    error: NumericalError | None = None
    """The candidate's largest error on the visible shapes."""
    original_error: NumericalError | None = None
    warnings: list[str] = []
    checks: list[str] = []
    """What the candidate passed, in words for a reviewer."""
    cross_check: CrossCheck | None = None
    samples: list[Pair] = []
    fingerprint: str = ""
    """A hash that is equal for verdicts on the same candidate, incumbent, target and kind of device."""
    recalled: str | None = None
    """The experiment whose verdict this repeats. Nothing was measured for it."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Literal["accepted", "rejected"]:
        return "accepted" if self.accepted else "rejected"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speedup(self) -> float | None:
        return self.timing.speedup if self.timing else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> Interval | None:
        return self.timing.interval if self.timing else None

    @property
    def accepted(self) -> bool:
        return self.reason == "faster"

    @property
    def headline(self) -> str:
        """The verdict in a few words, such as `accepted (faster), 1.250x`."""
        decision = f"{self.verdict} ({self.reason})"
        return f"{decision}, {self.timing.speedup:.3f}x" if self.timing else decision


class Usage(Record):
    """The tokens and the money that requests to a model have used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    """The cost in US dollars, or None if the model's price is unknown."""

    @property
    def tokens(self) -> int:
        """The input and output tokens together, which is what a budget limits."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
        )

    def __str__(self) -> str:
        cost = "cost unknown" if self.cost is None else f"${self.cost:.2f}"
        return f"{self.tokens:,} tokens, {cost}"


class Workload(Record):
    """What was optimised, on which hardware, and by which clock it was timed."""

    operator: str
    languages: list[str]
    dtypes: list[str]
    shapes: list[Shape]
    hardware: Hardware
    clock: str


class Experiment(Record):
    """One judged attempt. `summary`, `hypothesis` and `lesson` are the proposer's words; `verdict` is measured."""

    version: Literal[1] = 1
    id: str = Field(default_factory=_new_id)
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    run: str | None = None
    iteration: int | None = None
    parent: str | None = None
    """The accepted experiment that this one started from."""
    proposer: str
    setting: Workload
    base_commit: str
    summary: str
    hypothesis: str = ""
    diff: str
    diagnosis: str = ""
    """The diagnosis from the incumbent's profile."""
    limiter: str = ""
    """What that profile found to limit the incumbent."""
    diagnosis_after: str = ""
    """The diagnosis from the candidate's profile, if it was accepted."""
    isa: str = ""
    """How the candidate's machine code differs from the incumbent's."""
    verdict: Verdict
    usage: Usage = Usage()
    lesson: str = ""
    """The model's opinion, written after the verdict."""
    origin: Origin = "incumbent"
    """What the draft started from."""
    builds_on: list[str] = []
    """The experiments whose patches it started with."""
    restructuring: bool = False
    """Whether the proposer asked to continue from this draft, should it be correct but not yet faster."""
    repairs: str | None = None
    """The accepted experiment that this one fixes. `diff` then has both changes, and `verdict` is on the two as one."""
    objection: str | None = None
    """Why a reviewer rejected the patch, whatever the judge found. It is None if no reviewer did."""
    supersedes: str | None = None
    """The experiment that this one corrects, and replaces in every search."""
    imported: bool = False
    """Whether it came from a file, in which case nothing in it is trusted."""

    def corrected(self, **changes: object) -> "Experiment":
        """Returns a new experiment that supersedes this one, since history is append-only."""
        return self.model_copy(update={"id": _new_id(), "supersedes": self.id, **changes})

    @property
    def automatic(self) -> bool:
        """Whether Ratchet tried it by itself, with no proposer, so that it uses up no iteration."""
        return self.origin in AUTOMATIC

    @property
    def changed_lines(self) -> tuple[str, ...]:
        """The added and removed lines without their indentation. They are equal for the same change made anywhere."""
        lines = (line for line in self.diff.splitlines() if not line.startswith(("+++ ", "--- ")))
        return tuple(line[0] + line[1:].strip() for line in lines if line.startswith(("+", "-")))

    def search_text(self) -> str:
        """Returns the text that searches match. The most telling parts come first, as a vector sees only the start."""
        workload = self.setting
        context = [workload.operator, *workload.languages, *workload.dtypes, workload.hardware.arch, self.limiter]
        failure = "" if self.verdict.timing else self.verdict.detail
        code = " ".join(line[1:] for line in self.changed_lines)
        parts = [
            self.summary,
            self.hypothesis[:SEARCHED_HYPOTHESIS],
            self.lesson,
            self.objection,
            " ".join(context),
            self.verdict.reason,
            failure[:SEARCHED_FAILURE],
            code[:SEARCHED_CODE],
        ]
        return "\n".join(part for part in parts if part)
