import math
import random
from statistics import stdev

import pytest

from ratchet.memory.records import Pair, Samples
from ratchet.tools.judge import acceptance, statistics
from ratchet.tools.judge.explain import explain_verdict

MIN_GAIN = 0.01


def float_stdev(values):
    mean = math.fsum(values) / len(values)
    return math.dist(values, [mean] * len(values)) / math.sqrt(len(values) - 1)


@pytest.fixture
def quick_stdev(monkeypatch):
    """The standard library's `stdev` computes in exact fractions, which would take most of a simulation's time."""
    monkeypatch.setattr(statistics, "stdev", float_stdev)


def samples(seconds, overhead=0.0):
    trips = [value + overhead for value in seconds]
    return Samples(seconds=seconds, round_trips=trips, latencies=seconds, calls=10)


def exact_pair(*speedups, latency=1.0):
    """Makes a pair without noise, with one shape for each speedup."""
    latencies = [1e-3 / latency] * 3
    incumbent = [samples([1e-3] * 3) for _ in speedups]
    candidate = [samples([1e-3 / speedup] * 3).model_copy(update={"latencies": latencies}) for speedup in speedups]
    return Pair(incumbent=incumbent, candidate=candidate)


def summarise(pairs, weights=None):
    count = len(pairs[0].incumbent)
    return statistics.summarise(pairs, [{"n": n} for n in range(count)], weights or [1.0] * count)


def verdict(draw_pair):
    """Follows the judge's whole sequence: a screen, then looks at 3, 6, 9 and 12 fresh pairs."""
    timing = summarise([draw_pair()])
    if not acceptance.is_promising(timing, MIN_GAIN):
        return "not_faster", timing
    pairs = []
    reason = None
    while reason is None:
        pairs += [draw_pair() for _ in range(acceptance.PAIRS_PER_LOOK)]
        timing = summarise(pairs)
        reason = acceptance.decide(timing, MIN_GAIN)
    return reason, timing


def noisy_pairs(seed, gain, offset, outliers):
    """Returns a function that draws pairs, in which each process keeps an offset.

    One process in 25 is slow by up to `outliers`, and so is one round in 10.
    """
    generator = random.Random(seed)

    def process(seconds):
        own_offset = math.exp(generator.gauss(0, offset))
        is_slow = generator.random() < 0.04
        slowdown = generator.uniform(0, outliers)
        if is_slow:
            own_offset *= 1 + slowdown
        return [samples([seconds * own_offset * jitter() for _ in range(3)])]

    def jitter():
        usual = generator.gauss(1, offset / 4)
        return usual + outliers if generator.random() < 0.1 else usual

    return lambda: Pair(incumbent=process(1e-3), candidate=process(1e-3 / (1 + gain)))


def test_the_simulations_stdev_agrees_with_the_exact_one():
    generator = random.Random(0)
    for count in (3, 6, 9, 12):
        values = [generator.gauss(0.03, 0.002) for _ in range(count)]
        assert float_stdev(values) == pytest.approx(stdev(values), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("offset", "outliers"),
    [(0.002, 0.05), (0.014, 0.13), (0.02, 0.13), (0.05, 0.3)],
    ids=["graph replay", "shared cpu", "queued launches", "very noisy"],
)
def test_under_one_no_op_in_a_thousand_is_accepted(quick_stdev, offset, outliers):
    draw = noisy_pairs(1, 0.0, offset, outliers)
    trials = 10_000
    assert sum(verdict(draw)[0] == "faster" for _ in range(trials)) < trials / 1000


def test_a_small_real_gain_is_found_and_its_interval_is_honest(quick_stdev):
    draw = noisy_pairs(2, 0.03, 0.002, 0.0)
    outcomes = [verdict(draw) for _ in range(2000)]
    assert sum(reason == "faster" for reason, _ in outcomes) > 1980
    assert 1860 < sum(timing.interval[0] <= 1.03 <= timing.interval[1] for _, timing in outcomes) < 1940


def test_the_interval_is_students_t_on_the_pairs():
    timing = summarise([exact_pair(math.exp(x)) for x in (0.1, 0.2, 0.3)])
    margin = 4.303 * 0.1 / math.sqrt(3)
    assert timing.interval == pytest.approx((math.exp(0.2 - margin), math.exp(0.2 + margin)))


def test_shapes_are_weighted_geometrically():
    assert summarise([exact_pair(8.0, 0.5)], [3.0, 1.0]).speedup == pytest.approx(4.0)


@pytest.mark.parametrize(
    ("pairs", "reason"),
    [
        ([exact_pair(1.11)] * 3, "faster"),
        ([exact_pair(1.09)] * 3, None),
        ([exact_pair(1.02)] * 6, "faster"),
        ([exact_pair(1.02), exact_pair(1.08)] * 3, None),
        ([exact_pair(1.02), exact_pair(1.08)] * 6, "faster"),
        ([exact_pair(1.005)] * 3, "not_faster"),
        ([exact_pair(0.95), exact_pair(1.15)] * 3, "inconclusive"),
        ([exact_pair(2.0, 0.98)] * 3, "faster"),
        ([exact_pair(2.0, 0.96)] * 3, "regression"),
        ([exact_pair(3.0, 0.8), exact_pair(3.0, 1.2)] * 3, None),
        ([exact_pair(3.0, 0.8), exact_pair(3.0, 1.2)] * 6, "inconclusive"),
        ([exact_pair(2.0, latency=0.79)] * 3, "regression"),
        ([exact_pair(2.0, latency=0.81)] * 3, "faster"),
    ],
)
def test_decisions(pairs, reason):
    assert acceptance.decide(summarise(pairs), MIN_GAIN) == reason


@pytest.mark.parametrize(("doubtful", "contradicted"), [(0, False), (1, False), (2, True)])
def test_the_outside_clock_must_deny_a_gain_in_most_pairs(doubtful, contradicted):
    forged = Pair(incumbent=[samples([1e-3] * 3)], candidate=[samples([5e-4] * 3, overhead=3e-4)])
    pairs = [forged] * doubtful + [exact_pair(2.0)] * (3 - doubtful)
    assert acceptance.clock_contradicts(pairs, summarise(pairs)) is contradicted


def test_late_wake_ups_do_not_make_an_honest_gain_look_forged():
    late = samples([7e-4] * 3).model_copy(update={"round_trips": [2e-3, 7e-4, 2e-3]})
    pairs = [Pair(incumbent=[samples([1e-3] * 3)], candidate=[late])] * 3
    assert not acceptance.clock_contradicts(pairs, summarise(pairs))


def test_a_real_gain_cannot_be_inflated():
    pairs = [Pair(incumbent=[samples([1e-3] * 3)], candidate=[samples([1e-5] * 3, overhead=2e-4)])] * 3
    assert acceptance.clock_contradicts(pairs, summarise(pairs))


@pytest.mark.parametrize("degrees", range(1, 12))
def test_the_tail_of_students_t_agrees_with_the_printed_table(degrees):
    angle = math.atan(statistics.T_975[degrees - 1] / math.sqrt(degrees))
    assert statistics.t_tail(angle, degrees) == pytest.approx(0.025, rel=2e-3)
    assert statistics.t_tail(-angle, degrees) == pytest.approx(0.975, rel=2e-3)


def row_verdict(draw_pair, among):
    pairs = []
    reason = None
    while reason is None:
        fresh = [draw_pair() for _ in range(acceptance.PAIRS_PER_LOOK)]
        pairs += fresh
        reason = acceptance.decide_row(summarise(pairs), fresh, MIN_GAIN, among)
    return reason


def test_a_row_of_a_large_table_needs_more_evidence_than_a_lone_patch():
    pairs = [exact_pair(speedup) for speedup in (1.04, 1.05, 1.06, 1.03, 1.07, 1.05)]
    timing = summarise(pairs)
    assert acceptance.decide(timing, MIN_GAIN) == "faster"
    assert acceptance.decide_row(timing, pairs[3:], MIN_GAIN, among=2) == "faster"
    assert acceptance.decide_row(timing, pairs[3:], MIN_GAIN, among=200) is None


def test_a_noisy_table_of_identical_rows_gets_none_while_real_gains_are_found(quick_stdev):
    identical = noisy_pairs(seed=1, gain=0, offset=0.05, outliers=0.5)
    assert "faster" not in [row_verdict(identical, among=1000) for _ in range(1000)]
    faster = noisy_pairs(seed=2, gain=0.1, offset=0.01, outliers=0)
    assert [row_verdict(faster, among=1000) for _ in range(20)] == ["faster"] * 20


def test_a_gain_that_clears_only_the_usual_interval_is_told_which_one_it_missed():
    timing = summarise([exact_pair(speedup) for speedup in (1.0, 1.13) * 6])
    assert timing.interval[0] > 1 + MIN_GAIN and acceptance.decide(timing, MIN_GAIN) == "inconclusive"
    assert "the 99.9% interval includes 1" in explain_verdict("inconclusive", timing, MIN_GAIN)
