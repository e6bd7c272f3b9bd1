"""The usual kind of target: its task.py makes the inputs and calls the kernel, and Ratchet checks and times that."""

from functools import partial

from ratchet.memory.records import describe_shape
from ratchet.tools.common.errors import Rejection, needing_memory
from ratchet.tools.execution.launcher import WorkerLauncher, blame_candidate
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.target.config import Config
from ratchet.tools.worker.protocol import Case, Clock

from .clock_check import check_clock
from .correctness import TaskChecker
from .explain import REFERENCE_NAMES
from .harness import Harness
from .integrity import REUSES_OUTPUTS, check_provenance, reuses_outputs, tampering
from .oracle_client import OracleClient, new_seed
from .plan import Plan
from .plan_builder import build_plan
from .probes import TaskProbes
from .target_kind import ClockTrial
from .timing import TaskTimer

TRIAL_CALLS = 3


class TaskTarget:
    """The `TargetKind` of a target that has a task.py."""

    no_call_reason = None

    def matches(self, config: Config) -> bool:
        return True

    def make_plan(self, launcher: WorkerLauncher, original: Worktree) -> Plan:
        return build_plan(launcher, original)

    def choose_clock(
        self, launcher: WorkerLauncher, original: Worktree, plan: Plan, oracle: OracleClient
    ) -> ClockTrial:
        """Prefers graph replay for a GPU's time, and falls back on events if the original cannot be captured."""
        launcher.pool.stock(2)
        on_device = launcher.device == "cuda" and launcher.target.config.objective == "device"
        if not on_device:
            return _try_clock("wall", launcher, original, plan, oracle)
        try:
            return _try_clock("graph", launcher, original, plan, oracle)
        except Rejection:
            return _try_clock("events", launcher, original, plan, oracle)

    def make_checker(
        self, launcher: WorkerLauncher, plan: Plan, oracle: OracleClient, original: Worktree
    ) -> TaskChecker:
        return TaskChecker(launcher, plan, oracle, original)

    def make_timer(self, launcher: WorkerLauncher, plan: Plan, oracle: OracleClient) -> TaskTimer:
        return TaskTimer(launcher, plan, oracle)

    def make_probes(self, launcher: WorkerLauncher, plan: Plan, harness: Harness) -> TaskProbes:
        return TaskProbes(launcher, plan, harness)

    def passed_checks(self, plan: Plan, config: Config) -> list[str]:
        visible = "1 visible shape" if len(plan.shapes) == 1 else f"{len(plan.shapes)} visible shapes"
        timed_checks = plan.timed_checks
        hidden_shapes = sum(1 for check in timed_checks if check.case.resized or check.case.shape >= len(plan.shapes))
        hidden_values = len(timed_checks) - hidden_shapes
        lines = [
            f"{visible}, against {REFERENCE_NAMES[plan.reference]}",
            f"{hidden_values} cases with hidden values, and {hidden_shapes} with hidden shapes, also as timed calls",
        ]
        layouts = sum(1 for check in plan.checks if check.case.placement != "as_drawn")
        if layouts:
            lines.append(f"Other strides, offsets or alignments of the arguments: {layouts} checked")
        if any(check.case.variation == "backward" for check in plan.checks):
            lines.append("The gradients of the backward pass")
        if config.test:
            lines.append(f"The op test: {config.test}")
        if config.kernels:
            lines.append("One of the target's kernels, or one that it adds, launched for every shape")
        return [
            *lines,
            "The outputs of timed calls, in every process",
            "Arguments, guard bands and earlier outputs left intact",
            "Its own worktree's code loaded, and no timer, setting or file tampered with",
        ]


def _try_clock(
    clock: Clock, launcher: WorkerLauncher, original: Worktree, plan: Plan, oracle: OracleClient
) -> ClockTrial:
    """Times a small batch of each shape. Raises `Rejection` if the original fails under this clock.

    Verifying the timed calls also finds a kernel that is captured without complaint, but never replayed.
    """
    pool = launcher.pool
    with pool.lock(exclusive=False), launcher.worker(original, blame_candidate) as worker:
        oracle.worker.wait()
        worker.wait()

        def time_small_batch(shape: int) -> float:
            calls = min(plan.max_calls[shape], TRIAL_CALLS)
            with needing_memory(f"while timing {describe_shape(plan.shapes[shape])}"):
                worker.do("prepare", case=Case(shape, new_seed()), clock=clock, calls=calls)
                batch_seconds = oracle.verify_batch(worker, Case(shape, new_seed()))
            worker.do("release")  # another run may have the next turn
            return batch_seconds / calls

        with pool.lock(exclusive=True):
            seconds = [pool.measure(partial(time_small_batch, shape)) for shape in range(len(plan.shapes))]

        findings = tampering(worker)
        if reuses_outputs(worker, plan.sizes, seconds):
            findings.add(REUSES_OUTPUTS)
        check_provenance(worker, original, launcher.workspace)
        with pool.lock(exclusive=True):
            check_clock(worker, launcher.workspace, clock, plan.max_calls, seconds)
    return ClockTrial(clock, seconds, frozenset(findings))
