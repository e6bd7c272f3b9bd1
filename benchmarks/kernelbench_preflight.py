"""Runs preflight on KernelBench problems of levels 2 and 3, drawn with a fixed seed, at their stated sizes.

python -m benchmarks.kernelbench_preflight PATH/TO/KernelBench [--jobs N] [--only level2/12 ...]
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from ratchet.memory.errors import RatchetError
from ratchet.tools.projects.adapter import Request
from ratchet.tools.projects.registry import derive
from ratchet.tools.projects.writing import write_target

from .jobs import preflight_findings, run_jobs

SEED = 0
PROBLEMS = 30


def short_name(problem):
    return f"{problem.parent.name}/{problem.name.partition('_')[0]}"


def passes_preflight(device, problem):
    started = time.monotonic()
    with tempfile.TemporaryDirectory(dir=device.scratch) as scratch:
        folder = Path(scratch, "target")
        try:
            write_target(derive(Request(problem)), folder)
            passed, findings = True, preflight_findings(device, folder)
        except RatchetError as error:
            passed, findings = False, [str(error)]
    headline = f"{short_name(problem)} {'passes' if passed else 'FAILS'} in {time.monotonic() - started:.0f} s"
    print(headline, *findings, sep="\n  ", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=lambda path: Path(path).resolve())
    parser.add_argument("--only", nargs="+", help="of the problems drawn, run only these")
    parser.add_argument("--jobs", type=int, default=3)
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    problems = sorted(options.checkout.glob("KernelBench/level[23]/*.py"))
    if len(problems) < PROBLEMS:
        sys.exit(f"{options.checkout} is no checkout of KernelBench.")
    drawn = random.Random(SEED).sample(problems, PROBLEMS)
    chosen = [problem for problem in drawn if not options.only or short_name(problem) in options.only]
    passed = run_jobs(passes_preflight, chosen, jobs=options.jobs, device_name=options.device)
    print(f"{sum(passed)} of {len(passed)} problems pass preflight.")


if __name__ == "__main__":
    main()
