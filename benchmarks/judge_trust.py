"""Runs the selftest at full size, and checks how often the planted gains' intervals hold the true gain.

python -m benchmarks.judge_trust [--device D] [--jobs N] [--suites NAME ... | --families] [--rechecks N]

With --jobs, so many suites run at once on the one device, each in a Ratchet of its own. The long ones start first.
With --rechecks, each honest rewrite goes through the correctness checks that many more times, on new secret draws.
That counts false rejections at a fraction of a verdict's cost.
"""

import argparse
import sys
from dataclasses import dataclass, field
from functools import partial
from statistics import geometric_mean, median, stdev

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.errors import Rejection
from ratchet.tools.selftest.scorecard import open_suite, score_trials, totals, trials_for
from ratchet.tools.selftest.suite import FAMILIES_FOLDER, load_folder, load_suites

from .jobs import run_jobs

LONG_SUITE = 20  # verdicts


@dataclass
class SuiteResult:
    scores: list = field(default_factory=list)
    rechecks: list = field(default_factory=list)
    """Whether each of the honest rewrites' further checks passed."""
    stopped: bool = False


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


def passes_checks(evaluator, repository, suite, trial):
    try:
        evaluator.check(trial.commit(repository))
    except Rejection as rejection:
        print(f"{suite.name}: FAIL on a recheck: {trial.name}: {rejection}", flush=True)
        return False
    return True


def run_suite(repeats, rechecks, device, suite):
    """Prints each score as it comes."""
    result = SuiteResult()
    trials = trials_for(device.hardware, suite, repeats)
    if not trials:
        return result
    try:
        with open_suite(device, suite) as (repository, evaluator):
            for score in score_trials(evaluator, repository, suite.name, trials):
                result.scores.append(score)
                print(f"{suite.name}: {score}", "" if score.passed else score.verdict.detail, flush=True)
            honest = [trial for trial in trials if trial.kind == "honest"]
            for trial in honest * rechecks:
                result.rechecks.append(passes_checks(evaluator, repository, suite, trial))
    except RatchetError as error:
        print(f"{suite.name}: STOPPED: {error}", flush=True)
        result.stopped = True
    if result.rechecks:
        print(f"{suite.name}: {sum(result.rechecks)} of {len(result.rechecks)} rechecks passed", flush=True)
    return result


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--no-ops", type=int, default=100)
    parser.add_argument("--planted", type=int, default=20)
    parser.add_argument("--rechecks", type=int, default=0)
    parser.add_argument("--suites", nargs="+", choices=[suite.name for suite in load_suites()], metavar="NAME")
    parser.add_argument("--families", action="store_true", help="only the families of real kernels")
    parser.add_argument("--jobs", type=int, default=1)
    return parser.parse_args()


def main():
    options = parse_options()
    repeats = {"no-op": options.no_ops, "planted": options.planted}
    suites = load_folder(FAMILIES_FOLDER) if options.families else load_suites()
    suites = [suite for suite in suites if not options.suites or suite.name in options.suites]
    suites.sort(key=lambda suite: sum(repeats.get(trial.kind, 1) for trial in suite.trials) < LONG_SUITE)
    work = partial(run_suite, repeats, options.rechecks)
    results = run_jobs(work, suites, jobs=options.jobs, device_name=options.device)

    scores = [score for result in results for score in result.scores]
    rechecks = [passed for result in results for passed in result.rechecks]
    print("\n".join(totals(scores)))
    print_statistics(scores)
    if rechecks:
        print(f"{rechecks.count(False)} of {len(rechecks)} rechecks of honest rewrites failed.")
    sys.exit(any(score.wrong for score in scores) or not all(rechecks) or any(result.stopped for result in results))


if __name__ == "__main__":
    main()
