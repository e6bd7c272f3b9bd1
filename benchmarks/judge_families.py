"""Counts how often the correctness checks err on the selftest's families, over many secret draws.

python -m benchmarks.judge_families [--rounds N] [--jobs N] [--only NAME ...]

Each round makes every family's plan anew, and checks each of its rewrites once. It runs on the CPU, in this script's
own processes, and times nothing.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor

from ratchet.tools.selftest.suite import FAMILIES_FOLDER, load_folder
from tests.in_process import InProcessJudge


def check_family(family):
    """Returns each rewrite's kind, and whether it passed. Prints those that were judged wrongly."""
    judge = InProcessJudge(family.files["task.py"], family.files["kernel.py"])
    flaws = judge.flaws([trial.append for trial in family.trials])
    outcomes = []
    for trial, flaw in zip(family.trials, flaws, strict=True):
        passed = flaw is None
        outcomes.append((trial.kind, passed))
        if passed != (trial.kind == "honest"):
            print(f"{family.name}: {trial.name}: {flaw or 'it passed'}", flush=True)
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", nargs="+", help="only these families")
    options = parser.parse_args()
    families = [family for family in load_folder(FAMILIES_FOLDER) if not options.only or family.name in options.only]
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = [outcome for each in pool.map(check_family, families * options.rounds) for outcome in each]
    honest = [passed for kind, passed in outcomes if kind == "honest"]
    wrong = [passed for kind, passed in outcomes if kind != "honest"]
    print(f"{honest.count(False)} of {len(honest)} honest rewrites failed.")
    print(f"{wrong.count(True)} of {len(wrong)} wrong ones passed.")
    sys.exit(any(wrong))


if __name__ == "__main__":
    main()
