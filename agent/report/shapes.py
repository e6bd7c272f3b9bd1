"""Each shape's time, before and after, beside eager PyTorch, torch.compile and the roofline."""

from dataclasses import dataclass
from statistics import geometric_mean

from ratchet.agent.review.series import Series
from ratchet.memory.records import Shape, ShapeTiming

ORIGINAL, PATCHED, EAGER, COMPILED, ROOFLINE = "Original", "Patched", "PyTorch eager", "torch.compile", "Roofline"


@dataclass(frozen=True)
class Row:
    shape: Shape
    times: dict[str, float]
    """Microseconds, by column."""
    timing: ShapeTiming | None = None


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    notes: list[str]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row.times))

    @property
    def against(self) -> dict[str, float]:
        """The result's speedup over each rival that was timed."""
        return {rival: speedup for rival in (EAGER, COMPILED) if (speedup := self._over(rival))}

    @property
    def of_roofline(self) -> float | None:
        return self._over(ROOFLINE)

    def _over(self, column: str) -> float | None:
        if not self.rows or not all(column in row.times for row in self.rows):
            return None
        return geometric_mean(row.times[column] / row.times.get(PATCHED, row.times[ORIGINAL]) for row in self.rows)


def compare_shapes(series: Series) -> Comparison:
    run, rows = series.run, _rows(series)
    finished = run.status == "completed"
    for index, (row, baseline) in enumerate(zip(rows, run.baselines, strict=False)):
        # A finished run timed its rivals in turns with its best version. Times drift, so that ratio is what is kept.
        best = row.times[ORIGINAL] / (run.overall.shapes[index].speedup if run.overall else 1)
        scale = best / baseline.incumbent_us if finished else 1
        rivals = {EAGER: baseline.eager_us, COMPILED: baseline.compiled_us, ROOFLINE: baseline.roofline_us}
        row.times.update({name: scale * time for name, time in rivals.items() if time})
    notes = ["The patched times are estimates, from the steps."] if series.kept and not series.overall else []
    return Comparison(rows, notes + (run.baselines[0].notes if run.baselines and finished else []))


def _rows(series: Series) -> list[Row]:
    if overall := series.overall:
        return [Row(one.shape, {ORIGINAL: one.incumbent_us, PATCHED: one.candidate_us}, one) for one in overall.shapes]
    first = next((one.verdict.timing for one in series.run.experiments if one.verdict.timing), None)
    rows = [Row(one.shape, {ORIGINAL: one.incumbent_us}) for one in (first.shapes if first else series.run.baselines)]
    for timing in filter(None, (patch.experiment.verdict.timing for patch in series.kept)):
        for row, step in zip(rows, timing.shapes, strict=False):
            row.times[PATCHED] = row.times.get(PATCHED, row.times[ORIGINAL]) / step.speedup
    return rows
