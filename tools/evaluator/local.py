"""The evaluator that measures on this machine."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Hardware, Verdict, Workload
from ratchet.tools.common.analysis import Analysis
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.common.progress import Progress
from ratchet.tools.common.stopwatch import TimeSpent
from ratchet.tools.common.threads import run_together
from ratchet.tools.devices.reserve import device_names
from ratchet.tools.execution.ignored_files import IgnoredFiles, find_ignored, hiding_ignored_files
from ratchet.tools.execution.worker_pool import WorkerPool, open_worker_pool
from ratchet.tools.isa.compiling import Compiled, IsaRequest
from ratchet.tools.judge.caveats import with_caveats
from ratchet.tools.judge.compile_ahead import usable_cores
from ratchet.tools.judge.explain import describe_plan
from ratchet.tools.judge.judge import Judge
from ratchet.tools.judge.plan import Plan
from ratchet.tools.judge.preflight import PreparedTarget, run_preflight
from ratchet.tools.judge.table_probes import TableProbes
from ratchet.tools.source.repository import Repository
from ratchet.tools.tables.formats import find_format
from ratchet.tools.target.config import BaselineKind

from .baselines import BaselineMeter
from .batches import BatchScreener
from .cross_check import cross_check
from .diagnose import no_profile
from .interface import (
    ArgumentSizes,
    Baseline,
    CheckResult,
    Comparison,
    Evaluator,
    ProfileRequest,
    ScriptResult,
    TargetInfo,
    TrialOutcome,
)
from .isa import IsaCompiler
from .pool import EvaluatorPool, PoolMember, staying_on
from .profiling import CommitProfiler
from .screening import Screener
from .scripts import ScriptRunner
from .table import LocalTableEvaluator
from .vendor_profilers import VendorProfilers

MIN_CORES_FOR_BATCHES = 4
MAX_BATCH_SIZE = 12
CANCEL_SECONDS = 5


@contextmanager
def open_evaluator(
    repository: Repository, device: str | None, progress: Progress, warn: Progress = lambda _: None
) -> Iterator[Evaluator]:
    """Takes a device, and runs preflight on the repository's original. `warn` is told of profilers that fail.

    `device` may name several, with commas between them, or be `all` for every GPU that is not busy.
    """
    with hiding_ignored_files(repository, partial(_open_evaluator, repository, device, progress, warn)) as evaluator:
        yield evaluator


@contextmanager
def _open_evaluator(
    repository: Repository, device: str | None, progress: Progress, warn: Progress, ignored: IgnoredFiles
) -> Iterator[Evaluator]:
    target = repository.target
    config = target.config
    names = device_names(device or config.device)
    if config.table:
        find_format(config.table.format)  # so that a mistake shows before preflight
        if len(names) > 1:
            raise RatchetError("a table is tuned on one device; name one with --device")
    with ExitStack() as stack:
        devices = [
            stack.enter_context(open_device(target.python, name, config.env, progress, target.places, ignored))
            for name in names
        ]
        if len(devices) == 1:
            stack.enter_context(staying_on(devices[0].named_core))
            yield stack.enter_context(devices[0].evaluator(repository, warn))
        else:
            yield stack.enter_context(_open_pool(devices, repository, warn))


@contextmanager
def _open_pool(devices: list["LocalDevice"], repository: Repository, warn: Progress) -> Iterator[Evaluator]:
    """Runs preflight on all devices at once. On exit, it cuts short the calls that other threads are still making."""
    with ExitStack() as stack:

        def open_member(device: LocalDevice) -> PoolMember:
            with staying_on(device.named_core):
                return PoolMember(stack.enter_context(device.evaluator(repository, warn)), device.named_core)

        pool = None
        try:
            pool = EvaluatorPool(run_together([partial(open_member, device) for device in devices]))
            yield pool
        finally:
            for device in devices:
                device.cancel()
            if pool:
                pool.drain(CANCEL_SECONDS)


@contextmanager
def open_device(
    python: Path,
    device: str | None,
    env: Mapping[str, str],
    progress: Progress,
    shown: Iterable[Path] = (),
    ignored: IgnoredFiles | None = None,
) -> Iterator["LocalDevice"]:
    """Takes a device for several targets in turn, so that torch starts only once. The sandbox never hides `shown`."""
    with open_worker_pool(python, device, env, progress, shown, ignored) as pool:
        yield LocalDevice(pool)


def open_device_for(
    repository: Repository, device: str | None, progress: Progress
) -> AbstractContextManager["LocalDevice"]:
    """Takes a device for several versions of one target's task. All that git ignores in its checkout is hidden."""
    target = repository.target
    config = target.config
    ignored = find_ignored(repository)
    return open_device(target.python, device or config.device, config.env, progress, target.places, ignored)


class LocalDevice:
    """A GPU or a CPU core of this machine, under one Python interpreter."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool

    @property
    def hardware(self) -> Hardware:
        return self._pool.hardware

    @property
    def python(self) -> Path:
        return self._pool.python

    @property
    def named_core(self) -> int | None:
        """The core that was chosen as the device, if any."""
        return self._pool.named_core

    def cancel(self) -> None:
        """Makes a call that another thread is making on this device raise soon."""
        self._pool.cancel()

    @property
    def scratch(self) -> Path:
        """A temporary folder that sandboxed code can read."""
        return self._pool.folder

    @contextmanager
    def evaluator(self, repository: Repository, warn: Progress = lambda _: None) -> Iterator[Evaluator]:
        """Runs preflight on the repository's original. `warn` is told of profilers that fail."""
        with run_preflight(self._pool, repository) as prepared, closing(TableProbes(prepared.launcher)) as probes:
            table = LocalTableEvaluator(prepared, probes) if repository.target.config.table else None
            yield LocalEvaluator(prepared, warn, table)


class LocalEvaluator:
    """Implements `Evaluator` with the judge, the profilers and the compilers of this machine.

    It keeps built worktrees and a few results as caches. No call depends on an earlier one having been made.
    """

    def __init__(self, prepared: PreparedTarget, warn: Progress, table: LocalTableEvaluator | None = None) -> None:
        self.info = _describe_target(prepared)
        self.table = table
        self._plan = prepared.plan
        self._launcher = prepared.launcher
        self._harness = prepared.harness
        self._probes = prepared.probes
        self._doing = prepared.launcher.pool.stopwatch.doing
        self._no_call_reason = prepared.kind.no_call_reason

        self._judge = Judge(prepared)
        self._screener = Screener(self._judge, prepared.repository)
        self._scripts = ScriptRunner(self._launcher, self._harness)
        self._batches = BatchScreener(prepared, self._screener)
        self._compiler = IsaCompiler(self._launcher, self._harness, self._probes)
        self._vendor_profilers = VendorProfilers(self._launcher, self._harness, warn)
        self._baselines = BaselineMeter(prepared)
        self._profiler = CommitProfiler(
            repository=prepared.repository,
            plan=self._plan,
            on_gpu=self._launcher.device == "cuda",
            probes=self._probes,
            screener=self._screener,
            vendor_profilers=self._vendor_profilers,
            bandwidth=self._harness.bandwidth,
            floors=self._baselines.floors,
        )

    def check(self, commit: str) -> CheckResult:
        with self._doing("check"):
            error, warnings = self._judge.check(commit)
        return CheckResult(error=error, warnings=warnings, printed_error=self._launcher.printed_new_error(commit))

    def screen(self, incumbent: Incumbent, commit: str, activity: str = "timing") -> Comparison:
        with self._doing("timing"):
            comparison = self._screener.measure(incumbent, commit, activity)
        return comparison.model_copy(update={"printed_error": self._launcher.printed_new_error(commit)})

    def screen_batch(self, incumbent: Incumbent, commits: list[str], best: list[float]) -> list[TrialOutcome]:
        with self._doing("timing"):
            return self._batches.run(incumbent, commits, best)

    def judge(self, incumbent: Incumbent, commit: str) -> Verdict:
        if self.table:
            return self.table.judge_patch(incumbent, commit)
        with self._doing("check"):
            verdict = with_caveats(self._judge.verdict(incumbent, commit), self._launcher.workspace)
        if not verdict.accepted or self._no_call_reason:
            return verdict
        device_clock = self._plan.clock != "wall"
        with self._doing("profile"):
            return cross_check(self._vendor_profilers, verdict, incumbent.commit, commit, device_clock=device_clock)

    def measure_total(self, incumbent: Incumbent) -> Comparison:
        if self.table:
            return self.table.measure_total(incumbent)
        with self._doing("timing"):
            pairs = self._judge.measure_total(incumbent)
        return Comparison(timing=self._judge.summarise(pairs), pairs=pairs)

    def baselines(self, incumbent: Incumbent, kinds: list[BaselineKind] | None = None) -> list[Baseline]:
        self._harness.build_incumbent(incumbent)
        if self._no_call_reason or self._plan.interpreted:
            return []
        with self._doing("timing"):
            return self._baselines.measure(incumbent, kinds)

    def profile(self, incumbent: Incumbent, commit: str, request: ProfileRequest) -> Analysis:
        self._harness.build_incumbent(incumbent)  # first, since building `commit` would drop it if it is new
        if self._no_call_reason:
            return no_profile(self._no_call_reason)
        with self._doing("profile"):
            return self._profiler.analyse(incumbent, commit, request)

    def isa(self, commit: str, request: IsaRequest) -> Compiled:
        with self._doing("compile"):
            return self._compiler.compile(commit, request)

    def unlaunched_kernels(self, commit: str, request: IsaRequest) -> set[str]:
        with self._doing("profile"):
            return self._compiler.unlaunched_kernels(commit, request)

    def functions_used(self, commit: str) -> set[str]:
        with self._doing("profile"):
            return self._probes.functions_used(commit)

    def argument_sizes(self, commit: str) -> list[ArgumentSizes]:
        with self._doing("profile"):
            return self._probes.argument_sizes(commit)

    def run_script(self, commit: str, code: str, seconds: float) -> ScriptResult:
        with self._doing("check"):
            return self._scripts.run(commit, code, seconds)

    def take_log(self) -> str:
        return self._launcher.workspace.take_log()

    def take_time(self) -> TimeSpent:
        return self._launcher.pool.stopwatch.take()


def _batch_size(plan: Plan) -> int:
    cores = usable_cores()
    if cores < MIN_CORES_FOR_BATCHES or plan.interpreted:
        return 1
    return min(cores, MAX_BATCH_SIZE)


def _describe_target(prepared: PreparedTarget) -> TargetInfo:
    plan = prepared.plan
    hardware = prepared.launcher.pool.hardware
    workload = Workload(
        operator=prepared.repository.target.name,
        languages=prepared.repository.languages(),
        dtypes=plan.dtypes,
        shapes=plan.shapes,
        hardware=hardware,
        clock=plan.clock,
    )
    return TargetInfo(
        workload=workload,
        original=prepared.original,
        weights=plan.weights,
        sizes=plan.sizes,
        tensors=plan.tensors,
        detectable_gain=prepared.detectable_gain,
        checks_outputs=bool(plan.checks),
        reference=plan.reference,
        original_error=plan.original_error,
        allowed_error=plan.allowed_error,
        varied_keys=plan.varied_keys,
        interpreted=plan.interpreted,
        batch_size=_batch_size(plan),
        summary=describe_plan(plan, hardware, prepared.detectable_gain),
    )
