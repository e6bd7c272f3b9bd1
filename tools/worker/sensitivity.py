"""Finds out how far a case's correct results move when the reference is disturbed, as by another order of rounding."""

from collections.abc import Callable, Iterator
from time import monotonic

import torch
from torch import Tensor

from .noise import Noise, NoiseSource
from .results import Values
from .tolerance import CHUNK_ELEMENTS, absolute_differences, is_inexact

SPREAD_RUNS = 8
THOROUGH_SPREAD_RUNS = 32
ROUNDING_INTERVAL = 6  # among the thorough runs, one in so many rounds its products
MAX_TIE_RUNS = 256
STABLE_AFTER_RUNS = 64  # an integer that has not moved in this many runs is at no tie
# The search ends sooner if, after this many runs, over this number and share of the suspects have not moved.
HOPELESS_AFTER_RUNS = 16
HOPELESS_COUNT = 16
HOPELESS_SHARE = 0.1
STRENGTHS = (1.0, 1.0, 0.25, 1.0, 1.0, 0.0625)  # weak noise finds the outcomes that lie closest to the exact one
MAX_CHECKED_ROWS = 4096

MIN_RUNS = 4
PATIENT_SECONDS = 15  # after this long, a slow reference gets only MIN_RUNS for each question
LAST_SECONDS = 50  # and after this long none, so that the oracle answers within its timeout

DisturbedRun = Callable[[Noise, NoiseSource, Tensor | None], Values]
"""Runs the reference with noise. The third argument holds indices in whose favour it breaks ties."""


class Patience:
    """Limits the time and memory that one case spends on further runs of its reference. The first starts the clock."""

    def __init__(self, *, has_memory: bool) -> None:
        self.has_memory = has_memory
        """Whether the device can hold a second set of the case's tensors beside the first."""
        self._started: float | None = None

    def runs(self, start: int, stop: int) -> Iterator[int]:
        """Counts from `start` towards `stop`, for as long as there is time."""
        self._started = self._started or monotonic()
        for number in range(start, stop):
            limit = LAST_SECONDS if number < MIN_RUNS else PATIENT_SECONDS
            if monotonic() - self._started > limit:
                return
            yield number


class Sensitivity:
    """Runs the reference of one case with noise. This is costly, so it serves only results that fail the plain test."""

    def __init__(self, expected: Values, run: DisturbedRun, patience: Patience) -> None:
        self._expected = expected
        self._run = run
        self._patience = patience
        self._spreads: dict[Noise, Values] = {}
        self._spread_runs: dict[Noise, int] = {}

    def spread(self, name: str, noise: Noise, runs: int) -> Tensor | None:
        """Returns the farthest that each element of a float result moves in at least so many runs, as a flat tensor.

        It returns None if there is no memory to find out.
        """
        if not self._patience.has_memory:
            return None
        if noise not in self._spreads:
            self._spread_runs[noise] = 0
            self._spreads[noise] = {
                result: torch.zeros(expected.numel(), dtype=torch.float32, device=expected.device)
                for result, expected in self._expected.items()
                if is_inexact(expected) and expected.numel()
            }
        for number in self._runs(self._spread_runs[noise], runs):
            rounds_products = number >= SPREAD_RUNS and number % ROUNDING_INTERVAL == 0
            source = NoiseSource(number, rounds_products=rounds_products)
            self._widen(self._spreads[noise], self._run(noise, source, None))
            self._spread_runs[noise] = number + 1
        return self._spreads[noise][name]

    def unfair_integers(self, name: str, actual: Tensor, suspects: Tensor, noise: Noise) -> Tensor:
        """Returns the mask of those `suspects` whose value in `actual` no disturbed run gives."""
        expected = self._expected[name].to(actual.device, actual.dtype)
        unfair = suspects.clone()
        moved = torch.zeros_like(suspects)
        # A tie between two indices must not yield the same one twice.
        repeats = _has_repeats(actual, suspects) & ~_has_repeats(expected, suspects)
        hopeless_count = max(HOPELESS_SHARE * int(suspects.count_nonzero()), HOPELESS_COUNT)

        for number, results in enumerate(self._tie_runs(noise, actual), start=1):
            outcome = results[name].to(actual.device, actual.dtype)
            unfair &= outcome != actual
            moved |= outcome != expected
            if repeats.any():
                repeats &= ~_has_repeats(outcome, suspects)
            if not unfair.any() and not repeats.any():
                break
            if number >= HOPELESS_AFTER_RUNS:
                tolerated = hopeless_count if number < STABLE_AFTER_RUNS else 0
                if (unfair & ~moved).count_nonzero() > tolerated:
                    break
        return suspects if repeats.any() and not unfair.any() else unfair

    def _runs(self, start: int, stop: int) -> Iterator[int]:
        return self._patience.runs(start, stop if self._patience.has_memory else start)

    def _tie_runs(self, noise: Noise, favoured: Tensor) -> Iterator[Values]:
        """Yields disturbed results: one with the ties steered, and then noisy ones, steered in every other pair."""
        for _ in self._runs(0, 1):
            yield self._run(noise, NoiseSource(0, strength=0), favoured)
        for number in self._runs(0, MAX_TIE_RUNS):
            pair = number // 2
            source = NoiseSource(number, STRENGTHS[pair % len(STRENGTHS)])
            yield self._run(noise, source, favoured if pair % 2 else None)

    def _widen(self, spreads: Values, results: Values) -> None:
        for name, spread in spreads.items():
            differences = absolute_differences(self._expected[name], results[name])
            for chunk, difference in zip(spread.split(CHUNK_ELEMENTS), differences, strict=True):
                chunk.copy_(chunk.maximum(difference.float()))


def _has_repeats(values: Tensor, suspects: Tensor) -> Tensor:
    """Tells, for the first rows that have a suspect, whether a value occurs twice in that row."""
    columns = values.shape[-1] if values.dim() else 1
    rows = suspects.reshape(-1, columns).any(1).nonzero()[:, 0]
    rows = rows[: min(MAX_CHECKED_ROWS, CHUNK_ELEMENTS // columns)]
    if values.dtype not in (torch.int16, torch.int32, torch.int64):  # other types hold codes or flags, not indices
        return torch.zeros_like(rows, dtype=torch.bool)
    ordered = values.reshape(-1, columns)[rows].sort(1).values
    return (ordered[:, 1:] == ordered[:, :-1]).any(1)
