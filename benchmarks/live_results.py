"""Tabulates runs on the tasks of live_tasks.py: each one's speedup over PyTorch, and how that grew with the verdicts.

python -m benchmarks.live_results TASKS_FOLDER RUNS_FOLDER

Each shape is compared with the fastest of the original, eager mode and torch.compile, with TF32 allowed. A task
without a PyTorch form has only its original. A task that has no run counts as 1x, since its user keeps PyTorch.

Runs that were made `--without` some tools get a table of their own, beside the full runs on the same tasks. That
table has the judge's speedups over the original, so those runs need no final measurement.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from ratchet.agent.state.folder import STATE_NAME, RunFolder
from ratchet.tools.evaluator.interface import BASELINE_TITLES
from ratchet.tools.target.config import CONFIG_NAME

TORCH_KINDS = ("eager", "tf32", "compiled", "compiled_tf32")
ORIGINAL = "The original"
DEFAULT_KINDS = ("eager", "compiled")  # torch's defaults allow TF32 only in convolutions


def torch_times(baseline, kinds=TORCH_KINDS):
    """Returns one shape's times for the forms of PyTorch that were measured."""
    times = {kind: getattr(baseline, f"{kind}_us") for kind in kinds}
    return {kind: time for kind, time in times.items() if time}


def has_torch_times(run):
    return bool(run.baselines) and all(map(torch_times, run.baselines))


def best_rivals(run, kinds=TORCH_KINDS):
    """Returns, for each shape, the least speedup over any rival, and that rival's name.

    The original is a rival too, since it can be faster than the task's reference.
    """
    best = []
    for index, shape in enumerate(run.baselines):
        times = torch_times(shape, kinds)
        speedups = {BASELINE_TITLES[kind]: time / shape.incumbent_us for kind, time in times.items()}
        speedups[ORIGINAL] = run.overall.shapes[index].speedup if run.overall else 1
        best.append(min((speedup, name) for name, speedup in speedups.items()))
    return best


def final_speedup(run, kinds=TORCH_KINDS):
    if not has_torch_times(run):
        return run.speedup
    return geometric_mean(speedup for speedup, _ in best_rivals(run, kinds))


def product_of_steps(run, verdicts):
    """Multiplies the speedups that were accepted in so many verdicts."""
    return run.model_copy(update={"experiments": run.experiments[:verdicts], "overall": None}).speedup


def speedup_after(run, verdicts):
    """Returns the final speedup, less the steps that were accepted after so many verdicts."""
    return final_speedup(run) * product_of_steps(run, verdicts) / product_of_steps(run, len(run.experiments))


def rivals(run):
    """Names what the result is compared with."""
    if not has_torch_times(run):
        return ORIGINAL
    return ", ".join(dict.fromkeys(name for _, name in best_rivals(run)))


def load_runs(folder):
    """Returns the runs under a folder, by the tools that they lacked and then by their task's name."""
    runs = defaultdict(dict)
    for file in sorted(folder.rglob(STATE_NAME)):
        run_folder = RunFolder(file.parent)
        run = run_folder.load()
        if not run.setting:  # it never passed preflight
            continue
        without = tuple(sorted(run_folder.settings(run).without))
        if run.status != "completed" and not without:
            sys.exit(f"{file.parent} is {run.status}, so its final measurement is missing; use `ratchet resume`.")
        same_tools = runs[without]
        if run.target.name in same_tools:
            sys.exit(f"{run.target.name} has two runs with the same tools; move one out of {folder}.")
        same_tools[run.target.name] = run
    return runs


def print_results(tasks, runs):
    print("| Task | Verdicts | Accepted | Minutes | Over the original | Over PyTorch | Which is | At its defaults |")
    print("|---|--:|--:|--:|--:|--:|---|--:|")
    for task in tasks:
        run = runs.get(task)
        if run is None:
            print(f"| `{task}` | | | | | 1x | No run | |")
            continue
        cells = [len(run.experiments), run.accepted, f"{run.seconds / 60:.0f}", f"{run.speedup:.2f}x"]
        cells += [f"{final_speedup(run):.2f}x", rivals(run), f"{final_speedup(run, DEFAULT_KINDS):.2f}x"]
        print(f"| `{task}`", *cells, sep=" | ", end=" |\n")
    for task, run in runs.items():
        for note in run.baselines[0].notes if run.baselines else ["No baseline was timed."]:
            print(f"{task}: {note}")


def print_growth(tasks, runs):
    print(f"\n| Verdicts | Geometric mean of all {len(tasks)} tasks, over PyTorch | Of the {len(runs)} that have run |")
    print("|--:|--:|--:|")
    for verdicts in range(max(len(run.experiments) for run in runs.values()) + 1):
        speedups = [speedup_after(run, verdicts) for run in runs.values()]
        not_run = [1] * (len(tasks) - len(runs))
        print(f"| {verdicts} | {geometric_mean(speedups + not_run):.2f}x | {geometric_mean(speedups):.2f}x |")


def print_comparison(without, lacking, full):
    """Compares each pair of runs over the number of verdicts that both reached."""
    print(f"\n| Task | Verdicts | With all tools | Without {' and '.join(without)} |\n|---|--:|--:|--:|")
    for task in sorted(lacking.keys() & full.keys()):
        pair = [full[task], lacking[task]]
        verdicts = min(len(run.experiments) for run in pair)
        speedups = [f"{product_of_steps(run, verdicts):.2f}x" for run in pair]
        print(f"| `{task}`", verdicts, *speedups, sep=" | ", end=" |\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("runs", type=Path)
    options = parser.parse_args()
    tasks = sorted(config.parent.name for config in options.tasks.glob(f"*/{CONFIG_NAME}"))
    runs = load_runs(options.runs)
    full = {task: run for task, run in runs.pop((), {}).items() if task in tasks}
    if not full:
        sys.exit(f"{options.runs} has no run with all tools on a task in {options.tasks}.")

    for hardware, model in sorted({(run.setting.hardware.name, run.proposer) for run in full.values()}):
        print(f"By {model}, on {hardware}.")
    print_results(tasks, full)
    print_growth(tasks, full)
    for without, lacking in runs.items():
        print_comparison(without, lacking, full)


if __name__ == "__main__":
    main()
