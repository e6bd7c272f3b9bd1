"""Draws ten tasks with a fixed seed, and writes their targets, for a model to optimise live on an NVIDIA GPU.

python -m benchmarks.live_tasks FOLDER --kernelbench PATH --atrex PATH --sol PATH --flashinfer PATH --aiter PATH
ratchet campaign FOLDER/* --model MODEL --cold
python -m benchmarks.live_results FOLDER runs

Each source has a draw of its own, so one that is left out changes no other. aiter's op is recorded on the GPU.
"""

import argparse
import random
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from ratchet.memory.errors import RatchetError
from ratchet.tools.projects.adapter import Request
from ratchet.tools.projects.registry import derive
from ratchet.tools.projects.writing import check_free, write_target

from . import capture_aiter
from .live_results import TORCH_KINDS
from .suite_tasks import find_tasks, needs_amd

SEED = 0
BASELINES = [*TORCH_KINDS, "roofline"]


def kernelbench_problems(level, checkout):
    return sorted(checkout.glob(f"KernelBench/level{level}/*.py"))


def suite_tasks(download):
    """Lists a download's tasks, without those that `init` refuses, as for lack of data, or that need an AMD GPU."""
    usable = []
    for path in find_tasks(download):
        with suppress(RatchetError):
            if not needs_amd(derive(Request(path))):
                usable.append(path)
    return usable


SOURCES = [
    # The option that gives the checkout, how to list its tasks, and how many to draw.
    ("kernelbench", partial(kernelbench_problems, 2), 3),
    ("kernelbench", partial(kernelbench_problems, 3), 2),
    ("atrex", suite_tasks, 2),
    ("sol", suite_tasks, 1),
    ("flashinfer", suite_tasks, 1),
    ("aiter", lambda _: capture_aiter.OPS, 1),
]


def write_task(path, folder):
    blueprint = derive(Request(path))
    blueprint.config["baselines"] = BASELINES
    check_free(folder / blueprint.name)
    write_target(blueprint, folder / blueprint.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    for option in dict.fromkeys(option for option, _, _ in SOURCES):
        parser.add_argument(f"--{option}", type=lambda path: Path(path).resolve(), metavar="PATH")
    options = parser.parse_args()

    for option, list_tasks, count in SOURCES:
        checkout = getattr(options, option)
        if not checkout:
            continue
        tasks = list_tasks(checkout)
        if len(tasks) < count:
            sys.exit(f"{checkout} has too few tasks; is it the right folder for --{option}?")
        for task in random.Random(f"{SEED} {option} {len(tasks)}").sample(tasks, count):
            print(f"Of {len(tasks)} in {option}: {task}", flush=True)
            if option == "aiter":
                capture_aiter.capture(checkout, options.folder, task)
            else:
                write_task(task, options.folder)


if __name__ == "__main__":
    main()
