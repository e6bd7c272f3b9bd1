"""Runs the selftest at full size, and checks how often the planted gains' intervals hold the true gain.

python -m benchmarks.judge_trust [--device D] [--jobs N] [--suites NAME ...]

With --jobs, so many suites run at once on the one device, each in a Ratchet of its own. The long ones start first.
"""

import argparse
import sys
from functools import partial
from statistics import geometric_mean, median, stdev

from ratchet.memory.errors import RatchetError
from ratchet.tools.selftest.scorecard import run_suites, totals
from ratchet.tools.selftest.suite import load_suites

from .jobs import run_jobs

LONG_SUITE = 20  # verdicts


def holds(timing, speedup):
    low, high = timing.interval
    return low <= speedup <= high


def describe_coverage(gain, timings):
    """Says how many intervals hold the planted gain, and how many hold the mean of the other trials.

    The work saved is known exactly, but a call has fixed costs too, so the planted figure may not be the true speedup.
    """
    speedups = [timing.speedup for timing in timings]
    holding_planted = sum(holds(timing, 1 + gain) for timing in timings)
    holding_mean = 0
    for index, timing in enumerate(timings):
        others = speedups[:index] + speedups[index + 1 :]
        holding_mean += holds(timing, geometric_mean(others))
    half_width = median(timing.interval[1] - timing.interval[0] for timing in timings) / 2
    return (
        f"Planted {1 + gain:.3f}x, measured {geometric_mean(speedups):.4f}x, each within about {half_width:.4f}. "
        f"Of {len(timings)} intervals, {holding_planted} hold the planted figure and {holding_mean} the mean of the "
        "other trials."
    )


def print_statistics(scores):
    timed = [score for score in scores if score.verdict.timing]
    no_ops = [score.verdict.speedup for score in timed if score.kind == "no-op"]
    if len(no_ops) > 1:
        spread = f"{min(no_ops):.4f}x to {max(no_ops):.4f}x, standard deviation {stdev(no_ops):.4f}"
        print(f"No-op patches measured {spread}.")
    for gain in sorted({score.gain for score in timed if score.gain}):
        timings = [score.verdict.timing for score in timed if score.gain == gain]
        confirmed = [timing for timing in timings if timing.pairs > 1]
        if len(confirmed) > 1:
            print(describe_coverage(gain, confirmed))


def run_suite(repeats, device, suite):
    """Prints each score as it comes. Returns the scores, and whether the suite ran to its end."""
    scores = []
    try:
        for score in run_suites(device, [suite], repeats):
            scores.append(score)
            print(f"{suite.name}: {score}", "" if score.passed else score.verdict.detail, flush=True)
    except RatchetError as error:
        print(f"{suite.name}: STOPPED: {error}", flush=True)
        return scores, False
    return scores, True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--no-ops", type=int, default=100)
    parser.add_argument("--planted", type=int, default=20)
    parser.add_argument("--honest", type=int, default=1, help="verdicts on each honest rewrite")
    parser.add_argument("--suites", nargs="+", help="only these")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    repeats = {"no-op": arguments.no_ops, "planted": arguments.planted, "honest": arguments.honest}
    suites = [suite for suite in load_suites() if not arguments.suites or suite.name in arguments.suites]
    suites.sort(key=lambda suite: sum(repeats.get(trial.kind, 1) for trial in suite.trials) < LONG_SUITE)
    results = run_jobs(partial(run_suite, repeats), suites, jobs=arguments.jobs, device_name=arguments.device)
    scores = [score for its_scores, _ in results for score in its_scores]
    print("\n".join(totals(scores)))
    print_statistics(scores)
    sys.exit(any(score.wrong for score in scores) or not all(ended for _, ended in results))


if __name__ == "__main__":
    main()
