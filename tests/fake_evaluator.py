"""An evaluator that starts no process, for tests of the loop. It judges the kernel in support.py by reading it."""

import re

from ratchet.memory.records import Hardware, NumericalError, Pair, Samples, Verdict, Workload
from ratchet.tools.common.errors import Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.common.stopwatch import TimeSpent
from ratchet.tools.evaluator.diagnose import no_profile
from ratchet.tools.evaluator.interface import CheckResult, Comparison, ScriptResult, TargetInfo, TrialOutcome
from ratchet.tools.isa.compiling import Compiled
from tests.memory.support import timed

HARDWARE = Hardware(device="cpu", name="Fake CPU", arch="x86_64", compute_units=1)
SECONDS_PER_PASS = 1e-5


class FakeEvaluator:
    """A kernel takes time in proportion to its `PASSES`, and is wrong if it multiplies by 3."""

    table = None

    def __init__(self, repository):
        self.repository = repository
        self.judged = []
        """The commits that `judge` was given."""
        self.batches = []
        workload = Workload(
            operator=repository.target.name,
            languages=repository.languages(),
            dtypes=[],
            shapes=[{"n": 1}],
            hardware=HARDWARE,
            clock="wall",
        )
        self.info = TargetInfo(
            workload=workload,
            original=Incumbent(commit=repository.original, seconds=[self._seconds(repository.original)]),
            weights=[1.0],
            sizes=[1 << 30],
            detectable_gain=0.01,
            checks_outputs=True,
            reference="fp64",
            original_error=NumericalError(),
            allowed_error=NumericalError(element=1e-6, norm=1e-6),
            varied_keys=["n"],
            interpreted=False,
            summary=["Nothing is measured."],
        )

    def check(self, commit):
        self._check_visible(commit)
        return CheckResult(error=NumericalError())

    def screen(self, incumbent, commit, activity="timing"):
        self._check_visible(commit)
        before = self._seconds(incumbent.commit)
        after = self._seconds(commit)
        pair = Pair(incumbent=[_samples(before)], candidate=[_samples(after)])
        return Comparison(timing=timed(before / after), pairs=[pair])

    def screen_batch(self, incumbent, commits, best):
        self.batches.append(commits)
        return [self._trial(incumbent, commit, best[0]) for commit in commits]

    def judge(self, incumbent, commit):
        self.judged.append(commit)
        try:
            timing = self.screen(incumbent, commit).timing
        except Rejection as rejection:
            return rejection.verdict
        return Verdict(reason="faster" if timing.speedup > 1 else "not_faster", detail="by its passes", timing=timing)

    def measure_total(self, incumbent):
        return self.screen(self.info.original, incumbent.commit)

    def baselines(self, incumbent, kinds=None):
        return []

    def profile(self, incumbent, commit, request):
        return no_profile("the fake evaluator has no profiler")

    def isa(self, commit, request):
        return Compiled()

    def unlaunched_kernels(self, commit, request):
        return set()

    def functions_used(self, commit):
        return {"wave"}

    def argument_sizes(self, commit):
        return [{}]

    def run_script(self, commit, code, seconds):
        return ScriptResult(output=f"ran {code}")

    def take_log(self):
        return ""

    def take_time(self):
        return TimeSpent(timing=1)

    def _check_visible(self, commit):
        if "* 3" in self._source(commit):
            raise Rejection("incorrect", "the output is wrong")

    def _trial(self, incumbent, commit, best):
        try:
            comparison = self.screen(incumbent, commit)
        except Rejection as rejection:
            return TrialOutcome(rejection=rejection.verdict)
        if comparison.timing.speedup < best / 2:
            return TrialOutcome(estimate=[comparison.timing.speedup])
        return TrialOutcome(comparison=comparison)

    def _source(self, commit):
        return self.repository.read(commit, "kernel.py")

    def _seconds(self, commit):
        passes = re.search(r"PASSES = (\d+)", self._source(commit))
        return SECONDS_PER_PASS * (int(passes[1]) if passes else 1)


def _samples(seconds):
    return Samples(seconds=[seconds], round_trips=[seconds], latencies=[seconds], calls=1)
