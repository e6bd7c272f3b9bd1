"""A judge's commits, as the profilers see them."""

from ratchet.memory.diagnosis import Diagnosis
from ratchet.memory.records import Verdict
from ratchet.tools.judge.judge import Judge
from ratchet.tools.rejection import Rejection


class Profiling:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge

    def diagnose(self, commit: str, shape: int | None = None) -> Diagnosis:
        try:
            rows = self._judge.profile(commit, self._judge.plan.slowest if shape is None else shape)
        except Rejection as rejection:
            return Diagnosis(limiter="unknown", summary="There is no profile.", notes=[str(rejection)])
        regions = [f"{1e6 * row.seconds:.2f} us {row.launches:g}x  {row.name[:120]}" for row in rows[:8]]
        return Diagnosis(limiter="unknown", summary="torch.profiler has only times.", regions=regions)

    def cross_check(self, commit: str, verdict: Verdict) -> Verdict:
        return verdict
