"""Before any patch: prove that the original works, that its checks can fail, and how finely it can be timed."""

from collections.abc import Iterator
from contextlib import contextmanager

from ratchet.memory.errors import RatchetError
from ratchet.tools.rejection import Rejection
from ratchet.tools.worker.protocol import Case, Clock
from ratchet.tools.workspace import Worktree

from . import rule
from .correctness import new_seed
from .integrity import Loaded, check_provenance, meddling
from .plan import Plan
from .qualify import qualify
from .rig import Rig, blame_candidate
from .timing import Timer

TRIAL_CALLS = 3
PRELOADABLE = ("torch.", "triton")


@contextmanager
def original_must_pass(rig: Rig) -> Iterator[None]:
    try:
        yield
    except Rejection as rejection:
        raise RatchetError(f"{rig.target.config_path}: the unpatched target fails: {rejection}") from None


def prepare(rig: Rig, original: Worktree) -> Plan:
    rig.progress("preflight: building the original")
    rig.workspace.build(original)
    with rig.exclusive():
        rig.progress("preflight: testing the original")
        rig.workspace.test(original)
        plan = qualify(rig, original)
    plan.volatile_files |= original.touched()
    original.seal()
    return plan


def calibrate(rig: Rig, original: Worktree, plan: Plan, timer: Timer) -> None:
    """Completes the plan with the clock, the original's habits, and the smallest gain that can be proved."""
    rig.progress("preflight: timing the original against itself")
    on_device = rig.hardware.device == "cuda" and rig.target.config.objective == "device"
    with rig.exclusive():
        try:
            _try_clock(rig, original, plan, timer, "graph" if on_device else "wall")
        except Rejection:
            if not on_device:
                raise
            _try_clock(rig, original, plan, timer, "events")
        pairs = timer.pairs(original, original, rule.PAIRS_PER_LOOK)
    plan.seconds = [shape.incumbent_us / 1e6 for shape in rule.summarise(pairs, plan.shapes, plan.weights).shapes]
    plan.detectable_gain = rule.detectable_gain(pairs, plan.weights, rig.target.config.min_gain)
    plan.volatile_files |= original.touched()


def _try_clock(rig: Rig, original: Worktree, plan: Plan, timer: Timer, clock: Clock) -> None:
    """Verifying the timed calls also finds a kernel that is captured without complaint, but never replayed."""
    plan.clock, plan.seconds = clock, []
    with rig.worker(original, blame_candidate) as worker:
        for shape, most in enumerate(plan.max_calls):
            calls, batch = min(most, TRIAL_CALLS), Case(shape, new_seed())
            worker.do("prepare", case=Case(shape, new_seed()), clock=clock, calls=calls)
            worker.do("arm", seed=batch.seed)
            plan.seconds.append(worker.ask("fire", float) / calls)
            timer.verify(worker, batch, calls - 1)
        plan.habits |= meddling(worker)
        loaded = worker.ask("loaded", Loaded)
    check_provenance(loaded, original, rig.workspace)
    rig.pool.tell_parent("preload", [name for name in loaded.modules if name.startswith(PRELOADABLE)])
