"""Imports every task in a download of SOL-ExecBench, FlashInfer Trace or Atrex-Bench, and runs it.

python -m benchmarks.suite_tasks PATH [--only NAME ...] [--preflight [--device cuda:0] [--jobs N] [--small]]

Without --preflight, every shape's inputs are made on the meta device, which allocates nothing. The smallest shape is
then run there or, if the reference reads values, on the CPU at small sizes. A task that lacks its workloads or blobs is
skipped, and so is the preflight on an NVIDIA GPU of one that uses AMD's fp8 type.
"""

import argparse
import json
import runpy
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from ratchet.memory.errors import RatchetError
from ratchet.tools.projects.adapter import Request
from ratchet.tools.projects.registry import derive
from ratchet.tools.projects.shapes import ShapeRequest
from ratchet.tools.projects.writing import write_target

from .jobs import preflight_findings, run_jobs

TASK_MODULES = ("kernel", "problem", "problem_inputs", "drawing", "arguments")
LACKS_DATA = ("has no workload", "needs the blob")
SMALL_SIZE = 256


def find_tasks(download):
    folders = [file.parent for file in download.rglob("definition.json")]
    folders += [file.parent for file in download.rglob("shapes.json") if file.with_name("input.py").exists()]
    return sorted([*folders, *download.glob("**/definitions/**/*.json")])


def lacks_data(error):
    return isinstance(error, RatchetError) and any(words in str(error) for words in LACKS_DATA)


def needs_amd(blueprint):
    """Tells whether a task uses AMD's fp8 type without asking torch for the GPU's vendor."""
    return any("fnuz" in text and "torch.version" not in text for text in blueprint.files.values())


def small_blueprint(path, blueprint):
    """Imports a task again, with only its smallest shape, in which no size that may be set is over SMALL_SIZE."""
    smallest = blueprint.shapes[0]
    settable = [key for key, size in smallest.items() if type(size) is int and size > 0]
    if "drawing.py" in blueprint.files:
        settable = [key for key in settable if key not in blueprint.config["fixed"]]
    sizes = {key: min(smallest[key], SMALL_SIZE) for key in settable}
    return derive(Request(path, shapes=ShapeRequest([sizes])))


def load_task(folder):
    for name in TASK_MODULES:
        sys.modules.pop(name, None)
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        return runpy.run_path(str(folder / "task.py"))


def layouts(values):
    return [(leaf.shape, leaf.dtype) for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def run_smallest(task, device):
    inputs = task["make_inputs"](task["SHAPES"][0], device)
    result = task["run"](*inputs)
    assert layouts(result) and layouts(result) == layouts(task["reference"](*inputs))


def try_task(folder, path, blueprint):
    """Returns where the task's smallest shape ran, and how many shapes it has."""
    task = load_task(folder)
    shapes = task["SHAPES"] + task["HIDDEN_SHAPES"]
    # Shuffling reads values, and meta tensors have none.
    with mock.patch.object(task.get("arguments", mock.Mock()), "shuffle_indices", dict):
        for shape in shapes:
            task["make_inputs"](shape, "meta")
        try:
            run_smallest(task, "meta")
            return "runs on the meta device", [f"{len(shapes)} shapes"]
        except (NotImplementedError, RuntimeError, ValueError):
            pass
    small_folder = folder.with_name("small")
    write_target(small_blueprint(path, blueprint), small_folder)
    run_smallest(load_task(small_folder), "cpu")
    return "runs on the CPU", [f"{len(shapes)} shapes"]


def outcome_of(options, device, path, folder):
    """Returns what became of a task, and lines with details. Without a device, it is only imported and run."""
    blueprint = derive(Request(path))
    write_target(small_blueprint(path, blueprint) if options.small else blueprint, folder)
    if not device:
        return try_task(folder, path, blueprint)
    if "cuda" in device.hardware.toolchain and needs_amd(blueprint):
        return "is skipped", ["It uses AMD's fp8 type."]
    return "passes preflight", preflight_findings(device, folder)


def check(options, device, path):
    started = time.monotonic()
    with tempfile.TemporaryDirectory(dir=device.scratch if device else None) as scratch:
        try:
            outcome, details = outcome_of(options, device, path, Path(scratch, "target"))
        except Exception as error:
            outcome = "is skipped" if lacks_data(error) else "FAILS"
            details = [f"{type(error).__name__}: {error}"]
    headline = f"{path.relative_to(options.download)} {outcome} ({time.monotonic() - started:.0f} s)"
    print(headline, *details, sep="\n  ", flush=True)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("download", type=lambda path: Path(path).resolve())
    parser.add_argument("--only", nargs="+", help="take only the tasks of these names")
    parser.add_argument("--preflight", action="store_true", help="run preflight on each task")
    parser.add_argument("--small", action="store_true", help=f"take one shape, with sizes of at most {SMALL_SIZE}")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    tasks = [path for path in find_tasks(options.download) if not options.only or path.stem in options.only]
    if not tasks:
        sys.exit(f"{options.download} has no such task.")
    if options.preflight:
        outcomes = Counter(run_jobs(partial(check, options), tasks, jobs=options.jobs, device_name=options.device))
    else:
        outcomes = Counter(check(options, None, task) for task in tasks)
    print(f"Of {len(tasks)} tasks: {json.dumps(outcomes)}")
    sys.exit(1 if outcomes["FAILS"] else 0)


if __name__ == "__main__":
    main()
