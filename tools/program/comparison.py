"""Compares versions of the user's program with each other: their outputs, and their speed under the judge's rule."""

import random
import shutil
from collections.abc import Callable
from pathlib import Path

from ratchet.memory.records import Pair, Reason, Samples, Timing
from ratchet.tools.common.errors import Rejection
from ratchet.tools.judge import acceptance
from ratchet.tools.judge.statistics import summarise

from .outputs import ExpectedOutput
from .overlay import Overlay
from .running import ProgramResult, ProgramRunner

ORIGINAL_RUNS = 3
MIN_GAIN = 0.01
MAX_SLOWDOWN_PAIRS = 9
TIMEOUT_FACTOR = 10
MIN_TIMEOUT_SECONDS = 120


class ProgramComparison:
    """Learns from a few runs of the original what to expect. A version that falls short raises a `Rejection`."""

    def __init__(self, runner: ProgramRunner, original: Overlay, check: str | None) -> None:
        self._runner = runner
        self._check = check
        self._original = original
        results = [runner.run(original) for _ in range(ORIGINAL_RUNS)]
        self._reference = results[0]
        self.expected = ExpectedOutput.from_runs(*(result.printed for result in results))
        self._require_same_outputs(original, results[-1])
        self.original_seconds = min(result.seconds for result in results)
        runner.timeout = max(TIMEOUT_FACTOR * max(result.seconds for result in results), MIN_TIMEOUT_SECONDS)

    @property
    def compares_outputs(self) -> bool:
        return bool(self._check or self.expected.compared_lines)

    @property
    def description(self) -> str:
        """Says what is known of the outputs of a version that has passed."""
        if self._check:
            return "The outputs pass your --output-check."
        if not self.compares_outputs:
            return "Outputs were not compared, since it prints no result that stays the same. Give an --output-check."
        lines = f"{self.expected.compared_lines} of {self.expected.printed_lines}"
        return f"The printed output is the same. Lines that could be compared: {lines}."

    def require_use(self, version: Overlay, function: str, files: set[Path]) -> None:
        """Runs a version once, to see that it calls a function, and loads any of these patched files."""
        log = self._runner.record(version)[function]
        if not log.signatures:
            raise Rejection("incorrect", f"the program was not seen to call {function}")
        libraries = {library for trace in log.traces for library in trace.libraries}
        loaded_a_build = any(library.is_relative_to(version.folder) for library in libraries)
        if not (loaded_a_build or files & version.used_files()):
            raise Rejection("incorrect", "the program loads no patched file, so it must use another copy of that code")

    def check(self, version: Overlay) -> None:
        """Runs a version once, and compares its outputs. This also fills the caches of its compilers."""
        result = self._runner.run(version)
        self._require_same_outputs(version, result)
        shutil.rmtree(result.folder)

    def prove_gain(self, base: Overlay, version: Overlay) -> tuple[Reason, Timing]:
        """Times two versions until the judge's acceptance rule decides."""
        timing = self._measure(base, version, lambda timing: acceptance.decide(timing, MIN_GAIN) is None)
        return acceptance.decide(timing, MIN_GAIN) or "inconclusive", timing

    def look_for_slowdown(self, base: Overlay, version: Overlay) -> Timing:
        """Times two versions, for longer while the second seems slower but that is not proved. See `is_slower`.

        A loss is measured again in fresh pairs, and those decide. A campaign looks for one so often that noise alone
        would otherwise cost it good patches.
        """

        def is_in_doubt(timing: Timing) -> bool:
            return timing.speedup < 1 - MIN_GAIN and not is_slower(timing) and timing.pairs < MAX_SLOWDOWN_PAIRS

        timing = self._measure(base, version, is_in_doubt)
        if is_slower(timing):
            return self._measure(base, version, is_in_doubt)
        return timing

    def _measure(self, base: Overlay, version: Overlay, needs_more: Callable[[Timing], bool]) -> Timing:
        pairs: list[Pair] = []
        base_goes_first = random.random() < 0.5
        while True:
            for _ in range(acceptance.PAIRS_PER_LOOK):
                order = [base, version] if base_goes_first else [version, base]
                first, second = map(self._time, order)
                old, new = (first, second) if base_goes_first else (second, first)
                pairs.append(Pair(incumbent=[old], candidate=[new]))
                base_goes_first = not base_goes_first  # which cancels a steady drift
            timing = summarise(pairs, shapes=[{}], weights=[1.0])
            if not needs_more(timing):
                return timing

    def _time(self, version: Overlay) -> Samples:
        result = self._runner.run(version)
        shutil.rmtree(result.folder)
        if not self._check:  # the user's own check may be slow, so it is not repeated
            self._require_same_outputs(version, result)
        return Samples(seconds=[result.cost], round_trips=[result.seconds], latencies=[result.cost], calls=1)

    def _require_same_outputs(self, version: Overlay, result: ProgramResult) -> None:
        if self._check:
            self._runner.run_check(self._check, version, self._reference, result)
            return
        if not self.expected.difference(result.printed):
            return
        # The original's output may have changed too, as a printed date does.
        self.expected = self.expected.widened(self._runner.run(self._original).printed)
        difference = self.expected.difference(result.printed)
        if difference:
            raise Rejection("incorrect", difference)


def is_slower(timing: Timing) -> bool:
    """Tests whether a timing shows a loss of over 1%. As for a gain, three pairs can show only a large one."""
    least_loss = acceptance.EARLY_GAIN if timing.pairs == acceptance.PAIRS_PER_LOOK else MIN_GAIN
    return timing.interval[1] < 1 - least_loss
