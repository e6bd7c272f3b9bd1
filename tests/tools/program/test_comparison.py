import random

import pytest

from ratchet.memory.records import Samples
from ratchet.tools.program.comparison import ProgramComparison, is_slower

TRIES = 400


class SimulatedComparison(ProgramComparison):
    """Runs no program. A version is its true cost, and each run is off by a random factor."""

    def __init__(self, noise):
        self._noise = noise
        self._random = random.Random(0)

    def _time(self, version):
        cost = [version * self._random.lognormvariate(0, self._noise)]
        return Samples(seconds=cost, round_trips=cost, latencies=cost, calls=1)


def share_called_slower(cost, noise):
    random.seed(0)
    comparison = SimulatedComparison(noise)
    return sum(is_slower(comparison.look_for_slowdown(1, cost)) for _ in range(TRIES)) / TRIES


@pytest.mark.parametrize("noise", [0.03, 0.3])
def test_noise_alone_hardly_ever_passes_for_a_loss(noise):
    assert share_called_slower(1, noise) < 0.01


def test_a_loss_near_the_noise_is_found_about_half_the_time():
    assert 0.4 < share_called_slower(1.05, 0.03) < 0.6


@pytest.mark.parametrize(("cost", "noise"), [(1.05, 0.01), (1.25, 0.05), (2, 0.2)])
def test_a_loss_well_above_the_noise_is_found(cost, noise):
    assert share_called_slower(cost, noise) > 0.95
