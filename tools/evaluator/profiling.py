"""Finds what limits a commit: with torch.profiler and the roofline, and with a vendor's profiler if one works."""

import os
from collections.abc import Callable

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import describe_shape
from ratchet.tools.common.analysis import OUTSIDE_OPERATORS, Analysis
from ratchet.tools.common.errors import Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.judge.plan import Plan
from ratchet.tools.judge.target_kind import KernelRow, Probes
from ratchet.tools.profile import roofline
from ratchet.tools.profile.aim import Aim, NoSuchKernel, take_aim
from ratchet.tools.profile.floor import Floor, by_possible_gain, describe_floors
from ratchet.tools.profile.kernels import definition, describe_kernels, function_name
from ratchet.tools.profile.registry import PROFILERS, Profiler
from ratchet.tools.source.repository import Repository

from .diagnose import PROFILER_NAMES, no_profile
from .interface import ProfileRequest
from .screening import Screener
from .vendor_profilers import VendorProfilers

PROFILER_VARIABLE = "RATCHET_PROFILER"
PROFILER_WITH_BLOCKS = "rocprof-compute"


class CommitProfiler:
    """Profiles commits. A vendor's profiler is slow, so its results and its failures are cached by content."""

    def __init__(
        self,
        *,
        repository: Repository,
        plan: Plan,
        on_gpu: bool,
        probes: Probes,
        screener: Screener,
        vendor_profilers: VendorProfilers,
        bandwidth: Callable[[], float],
        floors: Callable[[Incumbent], list[Floor]],
    ) -> None:
        """`bandwidth` returns the device's, in bytes per second. `floors` returns one for each shape, or none."""
        self._repository = repository
        self._plan = plan
        self._on_gpu = on_gpu
        self._probes = probes
        self._screener = screener
        self._vendor_profilers = vendor_profilers
        self._bandwidth = bandwidth
        self._floors = floors
        self._users_choice = _profiler_from_environment()
        self._results: dict[tuple[object, ...], Analysis | RatchetError] = {}

    def analyse(self, incumbent: Incumbent, commit: str, request: ProfileRequest) -> Analysis:
        """Uses the first profiler that works, unless one is named. Raises if the commit does not build or run."""
        floors = self._floors(incumbent)
        shape = request.shape
        if shape is None:
            shape = by_possible_gain(incumbent.seconds, self._plan.weights, floors)[0]
        by_torch, rows = self._by_torch(incumbent, commit, shape, floors[shape] if floors else None)
        try:
            aim = take_aim(rows, hottest=by_torch.diagnosis.kernel, part=request.kernel, launch=request.launch)
        except NoSuchKernel as error:
            return self._with_location(by_torch, commit, shape).noting(str(error))

        analysis = self._with_location(self._with_counters(by_torch, commit, shape, aim, request), commit, shape)
        if len(floors) > 1 and commit == incumbent.commit:
            return analysis.noting(describe_floors(incumbent.seconds, self._plan.weights, floors))
        return analysis

    def _with_counters(
        self, by_torch: Analysis, commit: str, shape: int, aim: Aim, request: ProfileRequest
    ) -> Analysis:
        """Adds what the first of the vendor's profilers that works finds, or notes that say why none did."""
        wants_counters = aim.named or request.profiler or request.blocks
        if roofline.waits_for_host(by_torch.diagnosis) and not wants_counters:
            return by_torch
        named = self._named_profiler(request)
        notes = []
        for profiler in self._profilers_to_try(named):
            if request.quick and self._key(profiler, commit, shape, aim, request.blocks) not in self._results:
                notes.append(f"No hardware counters were collected. The `profile` tool runs {profiler.name}.")
                break
            result = self._by_vendor(profiler, commit, shape, aim, request.blocks)
            if isinstance(result, Analysis):
                return _combine(result, by_torch, aim).noting(*notes, *_aim_notes(aim, result, profiler))
            self._vendor_profilers.report(result)
            if named or not self._vendor_profilers.is_expected(result):
                notes.append(f"{result}.")
        return _without_counters(by_torch, aim).noting(*notes)

    def _named_profiler(self, request: ProfileRequest) -> str | None:
        if request.profiler:
            return request.profiler
        if request.blocks:
            return PROFILER_WITH_BLOCKS
        return self._users_choice

    def _profilers_to_try(self, named: str | None) -> list[Profiler]:
        if named:
            return [profiler for profiler in PROFILERS if profiler.name == named]
        return [profiler for profiler in PROFILERS if profiler.automatic and self._vendor_profilers.find(profiler)]

    def _by_torch(
        self, incumbent: Incumbent, commit: str, shape: int, floor: Floor | None
    ) -> tuple[Analysis, list[KernelRow]]:
        if self._plan.interpreted:
            return no_profile("Triton runs under its interpreter, whose times say nothing about the kernel"), []
        is_draft = bool(self._repository.changed(incumbent.commit, commit))
        try:
            rows = self._probes.profile(commit, shape)
        except Rejection as rejection:
            if is_draft:
                raise
            return no_profile(f"torch.profiler failed: {rejection}"), []  # a vendor's profiler may yet work
        seconds = self._draft_seconds(incumbent, commit, shape) if is_draft else incumbent.seconds[shape]
        if seconds is not None:
            rows = _without_profilers_overhead(rows, seconds)
        analysis = roofline.analyse(
            rows,
            size=self._plan.sizes[shape],
            judged=seconds,
            bandwidth=self._bandwidth(),
            floor=floor,
            eager_on_gpu=self._on_gpu and self._plan.clock != "graph",
        )
        return analysis, rows

    def _draft_seconds(self, incumbent: Incumbent, commit: str, shape: int) -> float | None:
        """Returns a draft's time per call, or None if it fails when it is screened.

        The time is on the incumbent's scale, since a profiler's own clock can read double.
        """
        try:
            timing = self._screener.latest(incumbent, commit).timing
        except Rejection:
            return None
        return incumbent.seconds[shape] / timing.shapes[shape].speedup

    def _by_vendor(
        self, profiler: Profiler, commit: str, shape: int, aim: Aim, blocks: list[str]
    ) -> Analysis | RatchetError:
        key = self._key(profiler, commit, shape, aim, blocks)
        if key not in self._results:
            try:
                self._results[key] = self._vendor_profilers.run(
                    profiler, profiler.drive, commit, shape, aim=aim, blocks=blocks
                )
            except RatchetError as error:
                self._results[key] = error
        return self._results[key]

    def _key(self, profiler: Profiler, commit: str, shape: int, aim: Aim, blocks: list[str]) -> tuple[object, ...]:
        named_aim = aim if aim.named else None  # noise may change which kernel is the costliest
        return profiler.name, self._repository.content_id(commit), shape, named_aim, frozenset(blocks)

    def _with_location(self, analysis: Analysis, commit: str, shape: int) -> Analysis:
        """Adds which shape was profiled, and where the source defines the hot kernel."""
        diagnosis = analysis.diagnosis
        definitions = definition(diagnosis.kernel, self._repository.editable(commit))
        located = diagnosis.amended(
            summary=f"At {describe_shape(self._plan.shapes[shape])} (shape {shape}). {diagnosis.summary}",
            regions=[*definitions, *diagnosis.regions],
        )
        return analysis.model_copy(update={"diagnosis": located})


def _profiler_from_environment() -> str | None:
    name = os.environ.get(PROFILER_VARIABLE)
    if not name:
        return None
    if name not in PROFILER_NAMES:
        raise RatchetError(f"{PROFILER_VARIABLE} is {name}; use one of {', '.join(PROFILER_NAMES)}")
    return name


def _without_profilers_overhead(rows: list[KernelRow], call_seconds: float) -> list[KernelRow]:
    """Limits the time outside a CPU's operators to what they leave of the call. The profiler's own work lands there."""
    operators = [row for row in rows if row.name != OUTSIDE_OPERATORS]
    left_over = call_seconds - sum(row.seconds for row in operators)
    outside = [
        KernelRow(name=row.name, launches=row.launches, seconds=min(row.seconds, left_over))
        for row in rows
        if row.name == OUTSIDE_OPERATORS and left_over > 0
    ]
    return sorted(operators + outside, key=lambda row: row.seconds, reverse=True)


def _combine(by_vendor: Analysis, by_torch: Analysis, aim: Aim) -> Analysis:
    """Prefers the limiter that a vendor's profiler found. torch.profiler adds the roofline and other kernels."""
    vendor = by_vendor.diagnosis
    torch = by_torch.diagnosis
    only_torch_knows = vendor.limiter == "unknown" and torch.limiter != "unknown"
    # torch.profiler's limiter is that of the whole call, which says little about a kernel that was asked for.
    leading = torch if (only_torch_knows or roofline.is_at_floor(torch)) and not aim.named else vendor
    diagnosis = leading.amended(
        kernel=vendor.kernel,
        evidence=[*vendor.evidence, *torch.evidence],
        regions=vendor.regions or torch.regions,
        notes=[*vendor.notes, *(note for note in torch.notes if note == roofline.WRONG_FLOOR)],
    )
    return by_vendor.model_copy(update={"diagnosis": diagnosis})


def _aim_notes(aim: Aim, by_vendor: Analysis, profiler: Profiler) -> list[str]:
    """Says which launch a vendor's figures are for, if that is in doubt."""
    if aim.named and function_name(by_vendor.diagnosis.kernel) != function_name(aim.kernel):
        return [f"{profiler.name} did not find the kernel that was asked for, so its figures are for the costliest."]
    if aim.launches == 1 or not function_name(aim.kernel):
        return []
    if aim.named:
        return [f"The figures of {profiler.name} are for launch {aim.launch} of this kernel's {aim.launches}."]
    return [f"A call launches this kernel {aim.launches} times. To diagnose one of those, name it with `launch`."]


def _without_counters(by_torch: Analysis, aim: Aim) -> Analysis:
    """Puts the times of a kernel that was asked for first, since they are all that is known about it."""
    if not aim.named:
        return by_torch
    kernels = sorted(by_torch.kernels, key=lambda kernel: kernel.name != aim.kernel)
    diagnosis = by_torch.diagnosis.amended(kernel=aim.kernel, regions=describe_kernels(kernels))
    diagnosis = diagnosis.noting("Without hardware counters, the limiter is that of the whole call.")
    return by_torch.model_copy(update={"diagnosis": diagnosis})
