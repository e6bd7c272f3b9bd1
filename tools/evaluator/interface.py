"""What the rest of Ratchet may ask about a commit, and the answers that it gets.

Every argument and result can be written as JSON, so an evaluator may live in another process or on another machine.
"""

from typing import Protocol

from ratchet.memory.records import Hardware, NumericalError, Pair, Record, Shape, Timing, Verdict, Workload
from ratchet.tools.common.analysis import Analysis
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.common.stopwatch import TimeSpent
from ratchet.tools.isa.compiling import Compiled, IsaRequest
from ratchet.tools.profile.floor import Floor
from ratchet.tools.tables.formats.base import TableFormat
from ratchet.tools.tables.rows import Setting, Sizes, TableRow
from ratchet.tools.tables.trials import RowClaim, RowVerdict, TableFacts, TrialRequest, TrialTime
from ratchet.tools.target.config import BaselineKind

ArgumentSizes = dict[str, dict[str, int]]
"""For each function that runs, the values of size expressions on its arguments, such as `x.shape[0]`."""

BASELINE_TITLES: dict[BaselineKind, str] = {
    "eager": "PyTorch eager",
    "tf32": "Eager with TF32",
    "compiled": "torch.compile",
    "compiled_tf32": "torch.compile with TF32",
    "max_autotune": "max-autotune",
    "vendor": "the vendor's library",
    "roofline": "the roofline",
}
INCUMBENT = "incumbent"
"""The incumbent's key among the baselines' peak memory and errors."""


class TargetInfo(Record):
    """What preflight found out about a target on one device."""

    workload: Workload
    """The operator, its shapes and dtypes, the hardware and the clock."""
    original: Incumbent
    """The unpatched code, with its times."""
    weights: list[float]
    """How much each shape counts toward a speedup."""
    sizes: list[int]
    """The bytes of each shape's arguments and outputs."""
    tensors: list[str] = []
    """A description of each tensor argument of the largest shape."""
    detectable_gain: float
    """The smallest gain that can be proved at this machine's level of noise, such as 0.02 for 2%."""
    checks_outputs: bool
    """Whether Ratchet compares outputs itself. If not, the project's own test is the only check."""
    reference: str
    """What outputs are compared with: `fp64`, `native` or `original`."""
    original_error: NumericalError
    allowed_error: NumericalError
    varied_keys: list[str]
    """The keys of a shape that hidden cases vary."""
    interpreted: bool
    """Whether Triton runs under its interpreter, whose times say nothing about a kernel."""
    summary: list[str]
    """Preflight's findings for the user, one to a line."""
    devices: int = 1
    """How many calls the evaluator can serve at once."""
    batch_size: int = 1
    """How many settings are worth giving to `screen_batch`. It is 1 if the machine has too few cores to gain by it."""

    @property
    def hardware(self) -> Hardware:
        return self.workload.hardware

    @property
    def shapes(self) -> list[Shape]:
        return self.workload.shapes


class CheckResult(Record):
    """The outcome of correctness checks that all passed."""

    error: NumericalError
    """The largest error on the visible shapes."""
    warnings: list[str] = []
    printed_error: bool = False
    """Whether the commit printed a compiler's error, and went on. The words could tell a hidden size."""


class Comparison(Record):
    """Two commits, timed side by side."""

    timing: Timing
    pairs: list[Pair]
    """The raw samples behind `timing`."""
    printed_error: bool = False
    """As in `CheckResult`."""


class TrialOutcome(Record):
    """What became of one commit in a batch. Exactly one field is set."""

    comparison: Comparison | None = None
    estimate: list[float] | None = None
    """For a clear loser, each shape's rough speedup over a few calls, whose outputs were not checked."""
    rejection: Verdict | None = None


class ProfileRequest(Record):
    """What to profile, and how."""

    shape: int | None = None
    """The index of a shape. By default, the one on which the incumbent has the most to gain."""
    kernel: str = ""
    """A part of the name of the kernel to diagnose. By default, the costliest kernel."""
    launch: int | None = None
    """Which of that kernel's launches in a call, counted from 0. By default, the longest."""
    profiler: str | None = None
    """By default, the first installed profiler that works."""
    blocks: list[str] = []
    """For rocprof-compute, the only blocks of counters to collect. By default, those that the diagnosis reads."""
    quick: bool = False
    """If true, a vendor's profiler is not run. What it has already found on the same code is still used."""


class Baseline(Record):
    """One shape's time per call, beside other ways to compute it. A time that was not measured is None."""

    shape: Shape
    incumbent_us: float
    eager_us: float | None = None
    """The time of the task's `reference`."""
    compiled_us: float | None = None
    """The time of the task's `reference` under torch.compile."""
    roofline_us: float | None = None
    """The time of `floor`, or the shortest of the other baselines' times if that is less."""
    tf32_us: float | None = None
    """The time of the task's `reference` with TF32 allowed."""
    compiled_tf32_us: float | None = None
    """The time of the task's `reference` under torch.compile, with TF32 allowed."""
    max_autotune_us: float | None = None
    """The time of the task's `reference` under torch.compile's max-autotune mode, with TF32 allowed."""
    vendor_us: float | None = None
    """The time of the task's `vendor`."""
    vendor: str = ""
    """The name of the library that the task's `vendor` calls."""
    floor: Floor | None = None
    """The limits that the roofline is made of."""
    peak_bytes: dict[str, int] = {}
    """The most memory that a call holds beyond its arguments, for each kind of baseline and for `incumbent`."""
    errors: dict[str, float] = {}
    """The relative error in norm against the reference, under the same keys."""
    notes: list[str] = []
    """Why a time is missing. Every shape has the same notes."""


class ScriptResult(Record):
    """What a proposer's script printed, and how it ended. None of it is a measurement."""

    output: str
    failure: str = ""
    """What went wrong, such as `exited with code 1`. It is empty if nothing did."""


class TableEvaluator(Protocol):
    """Tries settings for the rows of a tuned table, and judges rows. Its errors are those of `Evaluator`."""

    facts: TableFacts
    format: TableFormat
    rows: list[TableRow]

    @property
    def caveats(self) -> list[str]:
        """What weakens every verdict on this machine."""

    def listed_settings(self, shape: Sizes) -> list[Setting]:
        """Returns the candidates that the task lists for a shape."""

    def look_up(self, commit: str, shapes: list[Sizes]) -> list[Setting | None]:
        """Returns what the project's own look-up finds for each shape."""

    def try_choices(self, requests: list[TrialRequest]) -> list[list[TrialTime]]:
        """Times each choice on the original, in one process. This guides a search, and proves nothing."""

    def judge_rows(self, incumbent: Incumbent, commit: str, claims: list[RowClaim], among: int) -> list[RowVerdict]:
        """Decides for each row whether it is read, correct and faster. `among` is how many may be judged in all."""


class Evaluator(Protocol):
    """Builds, checks, times and profiles the commits of one repository, on one kind of device.

    The caller owns the repository, and says in each call which commit is the incumbent. It makes one call at a time,
    unless `info.devices` is more than one.

    A method raises `Rejection` if `commit` is at fault, and `HarnessError` if the machine is, so that a retry may work.
    It raises a plain `RatchetError` if the incumbent no longer builds.
    """

    @property
    def info(self) -> TargetInfo:
        """What preflight found. It never changes."""

    @property
    def table(self) -> TableEvaluator | None:
        """What serves the rows, if the target is a tuned table. Its `info` then describes only the first shape."""

    def check(self, commit: str) -> CheckResult:
        """Runs every correctness check, including the hidden cases and the project's own test."""

    def screen(self, incumbent: Incumbent, commit: str, activity: str = "timing") -> Comparison:
        """Times a commit in one pair of processes. This guides a search, and proves nothing.

        `activity` is what the user sees meanwhile.
        """

    def screen_batch(self, incumbent: Incumbent, commits: list[str], best: list[float]) -> list[TrialOutcome]:
        """Screens settings of one draft, which are compiled side by side.

        `best` has each shape's best speedup so far. A setting that is far behind on all of them is soon dropped.
        It is all zeros for the draft itself, which is screened first and alone.
        """

    def judge(self, incumbent: Incumbent, commit: str) -> Verdict:
        """Decides whether a commit is correct and faster. A commit that fails gets a verdict, not a `Rejection`."""

    def measure_total(self, incumbent: Incumbent) -> Comparison:
        """Times the incumbent against the original, in fresh pairs of processes that had no part in choosing it."""

    def baselines(self, incumbent: Incumbent, kinds: list[BaselineKind] | None = None) -> list[Baseline]:
        """Times the incumbent beside PyTorch and the roofline. By default, `kinds` are those the target asks for."""

    def profile(self, incumbent: Incumbent, commit: str, request: ProfileRequest) -> Analysis:
        """Finds what limits a commit on one shape. `commit` may be the incumbent's own."""

    def isa(self, commit: str, request: IsaRequest) -> Compiled:
        """Compiles a commit's kernels to an AMD or NVIDIA GPU's machine code."""

    def unlaunched_kernels(self, commit: str, request: IsaRequest) -> set[str]:
        """Names the kernels that `isa` lists but that never run, such as unused instances of a template."""

    def functions_used(self, commit: str) -> set[str]:
        """Names the Python functions and Triton kernels that run for any shape."""

    def argument_sizes(self, commit: str) -> list[ArgumentSizes]:
        """For each shape, reports the sizes that the running functions could branch on."""

    def run_script(self, commit: str, code: str, seconds: float) -> ScriptResult:
        """Runs Python in a throwaway copy of a commit, which has no hidden case, for at most `seconds`."""

    def take_log(self) -> str:
        """Returns what builds, tests and kernels have printed since the last call."""

    def take_time(self) -> TimeSpent:
        """Returns where the evaluator's time has gone since the last call."""
