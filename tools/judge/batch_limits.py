"""Limits how many calls a timed batch may have, by the memory that their arguments need and the time to draw them."""

from collections.abc import Callable

from ratchet.tools.execution.launcher import WorkerLauncher

from .task_facts import ShapeSurvey

MAX_CALLS = 100
BATCH_BYTES = {"cuda": 2 << 30, "cpu": 256 << 20}
REFILL_SECONDS = {"cuda": 0.05, "cpu": 0.01}


def max_calls(survey: ShapeSurvey, device: str, most: int = MAX_CALLS) -> int:
    """Returns how many calls of a shape fit a batch's memory and refill budgets, up to `most`."""
    by_time = int(REFILL_SECONDS[device] / survey.draw_seconds)
    return max(1, min(_max_calls_if_draws_were_free(survey, device, most), by_time))


def survey_for_timing(
    launcher: WorkerLauncher, take_survey: Callable[[], ShapeSurvey], most: int = MAX_CALLS
) -> ShapeSurvey:
    """Surveys a shape. If slow draws would shorten its batches, it does so again with the device alone.

    Other runs' checks slow a draw too, and must not decide how a shape is timed.
    """
    survey = take_survey()
    if max_calls(survey, launcher.device, most) == _max_calls_if_draws_were_free(survey, launcher.device, most):
        return survey
    return launcher.pool.measure(take_survey)


def _max_calls_if_draws_were_free(survey: ShapeSurvey, device: str, most: int) -> int:
    if survey.random:
        return 1  # the oracle can repeat only the random numbers of a batch's first call
    by_memory = BATCH_BYTES[device] // (survey.size + 1)
    return max(1, min(most, by_memory))
