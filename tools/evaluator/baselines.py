"""Sets the incumbent beside PyTorch, the vendor's library and the roofline. None of it decides a verdict."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ratchet.tools.common.errors import HarnessError, Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.execution.worker_client import Worker
from ratchet.tools.judge.oracle_client import new_seed
from ratchet.tools.judge.preflight import PreparedTarget
from ratchet.tools.profile.floor import Floor
from ratchet.tools.target.config import BaselineKind
from ratchet.tools.worker.protocol import Case, Layouts

from .baseline_timer import MAX_COMPILE_SECONDS, BaselineTimer, cause_of
from .floors import FloorMeter
from .interface import BASELINE_TITLES, INCUMBENT, Baseline

TF32_KINDS = ("tf32", "compiled_tf32")
CPU_DEFAULTS: tuple[BaselineKind, ...] = ("eager", "vendor", "roofline")  # torch.compile takes long on a CPU

PeakBytes: Any = int | None


@dataclass(frozen=True)
class CallFacts:
    """What one call costs in memory and in accuracy. A figure that could not be measured is None."""

    peak_bytes: int | None
    error: float | None


@dataclass
class Measurements:
    """What has been measured so far. Each list has an entry for each shape."""

    ratios: dict[str, list[float]] = field(default_factory=dict)
    """Each baseline's time over the incumbent's."""
    facts: dict[str, list[CallFacts]] = field(default_factory=dict)
    """The same keys, and INCUMBENT."""
    floors: list[Floor] = field(default_factory=list)
    vendor: str = ""
    notes: list[str] = field(default_factory=list)


class BaselineMeter:
    """Measures the baselines of one target. A baseline that fails becomes a note, never an error."""

    def __init__(self, prepared: PreparedTarget) -> None:
        self._launcher = prepared.launcher
        self._plan = prepared.plan
        self._harness = prepared.harness
        self._oracle = prepared.oracle
        self._original_seconds = prepared.original.seconds
        self._configured = prepared.launcher.target.config.baselines
        self._floor_meter = FloorMeter(prepared.oracle)
        self._seed = new_seed()  # errors are compared on the same values

    def measure(self, incumbent: Incumbent, kinds: Collection[BaselineKind] | None) -> list[Baseline]:
        """Measures `kinds`, or else those that the target asks for."""
        built = self._harness.build_incumbent(incumbent)
        timer = BaselineTimer(self._launcher, self._plan, self._harness.original_tree, self._original_seconds, built)
        if kinds is None:
            kinds = self._default_kinds(timer)
        if not kinds:
            return []

        found = Measurements()
        for kind, title in BASELINE_TITLES.items():
            if kind not in kinds:
                if kind in ("eager", "compiled", "roofline"):
                    found.notes.append(f"{title} was not timed; list {kind!r} under `baselines` in ratchet.toml.")
                continue
            try:
                self._measure_kind(kind, timer, found)
            except (Rejection, HarnessError) as error:
                found.notes.append(f"{title} could not be timed: {cause_of(error)}")
        self._launcher.pool.restock()
        return [self._record(found, shape, timer.incumbent_us(shape)) for shape in timer.shapes]

    def floors(self, incumbent: Incumbent) -> list[Floor]:
        """Returns each shape's floor, which is measured once. It is empty if that fails, or the target wants none."""
        is_wanted = self._configured is None or "roofline" in self._configured
        if self._floor_meter.floors is None and is_wanted and not self._plan.interpreted:
            self.measure(incumbent, ["roofline"])
        return self._floor_meter.floors or []

    def _default_kinds(self, timer: BaselineTimer) -> Collection[BaselineKind]:
        if self._configured is not None:
            return self._configured
        if self._launcher.device == "cpu":
            return CPU_DEFAULTS
        # max-autotune keeps the GPU for minutes, which is worth it only beside a result.
        return [kind for kind in BASELINE_TITLES if kind != "max_autotune" or not timer.incumbent_is_original]

    def _measure_kind(self, kind: BaselineKind, timer: BaselineTimer, found: Measurements) -> None:
        """Adds one baseline to `found`, if it applies to this target."""
        title = BASELINE_TITLES[kind]
        if kind == "roofline":
            self._launcher.progress("timing the roofline")
            found.floors = self._floor_meter.measure(timer)
            found.notes += self._floor_meter.notes
        elif kind == "vendor":
            with self._launcher.pool.lock(exclusive=False), self._oracle.in_use() as oracle:
                found.vendor = oracle.ask("vendor_name", str)
            if found.vendor:
                self._time_beside_incumbent(kind, timer, found)
        elif self._plan.reference == "original":
            if kind in ("eager", "compiled"):
                found.notes.append(f"{title} was not timed, since the task has no `reference`.")
        elif kind not in TF32_KINDS or self._wants_tf32(kind):
            self._time_beside_incumbent(kind, timer, found)

    def _wants_tf32(self, kind: BaselineKind) -> bool:
        """Tells whether to time a TF32 baseline. A target without fp32 arguments may list one, since it may upcast."""
        is_listed = kind in (self._configured or ())
        return self._launcher.device == "cuda" and (is_listed or "float32" in self._plan.dtypes)

    def _time_beside_incumbent(self, kind: BaselineKind, timer: BaselineTimer, found: Measurements) -> None:
        pool = self._launcher.pool
        self._launcher.progress(f"timing {BASELINE_TITLES[kind]}")
        with timer.pair(f"{kind}(globals())") as pair:
            # A baseline compiles in its first calls. max-autotune times its choices then, so it needs the GPU alone.
            with pool.lock(exclusive=kind == "max_autotune"):
                found.facts[kind] = self._inspect(pair.baseline, timer.shapes)
            if INCUMBENT not in found.facts:
                with pool.lock(exclusive=False):
                    found.facts[INCUMBENT] = self._inspect(pair.incumbent, timer.shapes)
            found.ratios[kind] = timer.ratios(pair)

    def _inspect(self, worker: Worker, shapes: range) -> list[CallFacts]:
        """Calls a worker's kernel on each shape, in the way that it is timed."""
        deadline = time.monotonic() + MAX_COMPILE_SECONDS
        facts = []
        for shape in shapes:
            if time.monotonic() > deadline:
                raise HarnessError(f"only {shape} of {len(shapes)} shapes were ready after {MAX_COMPILE_SECONDS} s")
            case = Case(shape, self._seed, fixed_sizes=True)
            worker.do("prepare", case=case, clock=self._plan.clock, calls=1)
            worker.do("arm", case=case)
            worker.ask("fire", float)
            error = self._error(worker, case)
            peak_bytes = worker.ask("peak_memory", PeakBytes, case=case)
            facts.append(CallFacts(peak_bytes, error))
        worker.do("release")
        return facts

    def _error(self, worker: Worker, case: Case) -> float | None:
        """Returns how far the call that a worker has just made is from the reference, if the two can be compared."""
        if self._plan.reference == "original":
            return None
        layouts = worker.ask("hand_over", Layouts, position=0)
        with suppress(Rejection, HarnessError), self._oracle.in_use() as oracle:
            return oracle.ask("error_of", float, case=case, reference=self._plan.reference, layouts=layouts)
        return None

    def _record(self, found: Measurements, shape: int, incumbent_us: float) -> Baseline:
        times = {f"{kind}_us": incumbent_us * ratios[shape] for kind, ratios in found.ratios.items()}
        floor = found.floors[shape] if found.floors else None
        facts = {name: by_shape[shape] for name, by_shape in found.facts.items()}
        if floor:
            # The baselines' times are known to be possible, so they cap the roofline. The incumbent's is in question.
            times["roofline_us"] = min([floor.microseconds, *times.values()])
        return Baseline(
            shape=self._plan.shapes[shape],
            incumbent_us=incumbent_us,
            floor=floor,
            vendor=found.vendor,
            peak_bytes={name: fact.peak_bytes for name, fact in facts.items() if fact.peak_bytes is not None},
            errors={name: fact.error for name, fact in facts.items() if fact.error is not None},
            notes=found.notes,
            **times,
        )
