"""Measures how many verdicts an hour several runs reach on one GPU, for this checkout and for an earlier one.

python -m benchmarks.throughput TARGET... --earlier PATH/TO/CHECKOUT [--first-patch TARGET=NAME]

Each target gets a run, and all run at once. A scripted model takes 10 s for each reply. In every iteration it edits
each Triton file, so that all kernels compile anew; benches, profiles and tunes the draft; submits what the tuner
chose; and gives a lesson. A target whose original has no Triton kernel needs a first patch that adds one.
NAME is one of those in suite_patches/, such as level2_12.

All runs go on until the slowest has its --iterations, so the GPU is shared to the end. A run that has no verdict
after --max-seconds counts as if it had one at that moment, so its rate is an upper bound.

With --alone, only the first target runs, and the model answers at once. That shows the time to the first brief, and
the time of a tuning trial.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from ratchet.tools.source.repository import scratch_repository
from ratchet.tools.target.config import load_target
from tests.scripted_server import ScriptedServer, calls, says

from .overnight import common
from .suite_patches import read_edits

CHECKOUT = Path(__file__).parents[1]
PACKAGES = ("agent", "examples", "memory", "prompts", "tools")
STEPS = ("apply_patch", "bench", "profile", "tune", "submit")
ENDLESS = 1000  # iterations
SAVING_SECONDS = 2  # for a run to store its last verdict
TRIAL_LINE = re.compile(r"^[\w#]+=\d+.*?: ", re.MULTILINE)


class ScriptedModel(ScriptedServer):
    """Takes the same steps in every iteration, and notes how long Ratchet takes over each."""

    def __init__(self, target, first_patch, options):
        super().__init__()
        target = load_target(target)
        with scratch_repository(target) as repository:
            sources = repository.editable(repository.original)
        self._files = [path for path, text in sources.items() if first_patch or "@triton.jit" in text]
        self._first_edits = read_edits(first_patch, target.repo) if first_patch else []
        self._options = options
        self._edits = 0
        self._replied_at = None
        self.first_brief_at = None
        self.last_lesson_at = None
        self.tool_seconds = {step: [] for step in STEPS}
        self.trials = 0
        self.lessons = 0

    def reply_to(self, request):
        if not request.get("tools") and self.first_brief_at is None:
            return says("OK")  # the check of the key
        self.first_brief_at = self.first_brief_at or time.monotonic()
        done = sum(message["role"] == "tool" for message in request["messages"])
        if not request.get("tools"):
            self.tool_seconds["submit"].append(time.monotonic() - self._replied_at)
        elif done:
            self._note_answer(STEPS[done - 1], request["messages"][-1]["content"])

        time.sleep(0 if self._options.alone else self._options.reply_seconds)
        self._replied_at = time.monotonic()
        if not request.get("tools"):
            self.last_lesson_at = self._replied_at
            self.lessons += 1
            return says("It went as the verdict says.")
        return calls((STEPS[done], self._arguments(STEPS[done])))

    def _note_answer(self, step, answer):
        self.tool_seconds[step].append(time.monotonic() - self._replied_at)
        if step == "tune":
            self.trials += len(TRIAL_LINE.findall(answer))

    def _arguments(self, step):
        if step == "apply_patch":
            return self._next_edit()
        if step == "tune":
            return {"trials": self._options.trials}
        return {"summary": f"Edit {self._edits}, tuned"} if step == "submit" else {}

    def _next_edit(self):
        """Triton's cache knows a kernel by its source and its line number, so a new first line makes it compile."""
        self._edits += 1
        if self._first_edits and self._edits == 1:
            (edit,) = self._first_edits
            return edit
        diffs = [f"--- a/{file}\n+++ b/{file}\n@@ -0,0 +1 @@\n+# edit {self._edits}\n" for file in self._files]
        return {"patch": "".join(diffs)}


def environment_for(checkout, scratch):
    """Returns variables under which `python -m ratchet.agent` is a copy of that checkout's code."""
    site = scratch / "site"
    for package in PACKAGES:
        shutil.copytree(checkout / package, site / "ratchet" / package)
    path = [str(site), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return common.environment(scratch) | {"PYTHONPATH": os.pathsep.join(path)}


def start_run(target, model, env, runs_dir, options):
    command = [sys.executable, "-m", "ratchet.agent", "run", target, "--runs-dir", runs_dir, "--past-roofline"]
    command += ["--model", "openai/scripted", "--api-base", model.url, "--iterations", str(ENDLESS)]
    command += ["--device", options.device, "--cold"]
    stderr = None if options.verbose else subprocess.DEVNULL
    return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=stderr)


def measure(checkout, runs_dir, options):
    """Runs all targets at once, prints a row for each, and returns their verdicts an hour.

    It also returns whether every run had a verdict.
    """
    first_patches = dict(options.first_patch)
    with ExitStack() as stack:
        env = environment_for(checkout, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        models = [
            stack.enter_context(ScriptedModel(target, first_patches.get(target), options)) for target in options.targets
        ]
        started = time.monotonic()
        runs = []
        for number, (target, model) in enumerate(zip(options.targets, models, strict=True)):
            runs.append(stack.enter_context(start_run(target, model, env, runs_dir / str(number), options)))
            stack.callback(runs[-1].kill)  # the final measurements are no part of the figure
        while any(is_iterating(run, model, options) for run, model in zip(runs, models, strict=True)):
            if time.monotonic() - started > options.max_seconds:
                break
            time.sleep(0.2)
        time.sleep(SAVING_SECONDS)
        ended = time.monotonic()

    print("| Target | First brief | Bench | Profile | A tuning trial | Verdict | Longest wait | Verdicts an hour |")
    print("|---|" + "--:|" * 7)
    rate = sum(report(model, runs_dir / str(number), started, ended) for number, model in enumerate(models))
    return rate, all(model.lessons for model in models)


def is_iterating(run, model, options):
    return run.poll() is None and model.lessons < options.iterations


def report(model, runs_dir, started, ended):
    """Prints one run's row, and returns its verdicts an hour, from its first brief to its last lesson."""
    if model.first_brief_at is None:
        sys.exit(f"The run in {runs_dir} reached no brief; see its run.json, or use --verbose.")
    (file,) = runs_dir.glob("*/run.json")
    run = json.loads(file.read_text())
    if "bad_patch" in common.verdict_reasons(run):
        sys.exit(f"A patch in {runs_dir} did not apply, and such a verdict takes no time.")
    rate = 3600 * max(model.lessons, 1) / ((model.last_lesson_at or ended) - model.first_brief_at)
    means = {step: fmean(seconds) if seconds else None for step, seconds in model.tool_seconds.items()}
    trial = sum(model.tool_seconds["tune"]) / model.trials if model.trials else None
    longest_wait = run.get("time_spent", {}).get("longest_wait")
    times = [model.first_brief_at - started, means["bench"], means["profile"], trial, means["submit"], longest_wait]
    cells = ["" if seconds is None else f"{seconds:.1f} s" for seconds in times]
    reasons = ", ".join(common.verdict_reasons(run)) or "no verdict"
    print(f"| {run['setting']['operator']} ({reasons}) | {' | '.join(cells)} | {rate:.1f} |", flush=True)
    return rate


def parse_options():
    def absolute(path):
        return Path(path).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="+", type=absolute)
    parser.add_argument("--earlier", type=absolute, help="a checkout of an earlier Ratchet, to compare with")
    parser.add_argument("--first-patch", action="append", default=[], type=lambda text: text.rsplit("=", 1))
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--iterations", type=int, default=2)
    parser.add_argument("--max-seconds", type=float, default=1800)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--reply-seconds", type=float, default=10)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--runs-dir", type=absolute, default=Path("runs", time.strftime("throughput-%Y%m%d-%H%M%S")))
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    options.first_patch = [(absolute(target), name) for target, name in options.first_patch]
    if options.alone:
        options.targets = options.targets[:1]
    return options


def main():
    options = parse_options()
    rate, is_exact = measure(CHECKOUT, options.runs_dir / "this", options)
    if not is_exact:
        sys.exit("A run of this checkout had no verdict; raise --max-seconds.")
    print(f"This checkout: {rate:.0f} verdicts an hour.", flush=True)
    if options.earlier:
        earlier_rate, is_exact = measure(options.earlier, options.runs_dir / "earlier", options)
        at_most, at_least = ("", "") if is_exact else ("at most ", "at least ")
        print(f"The earlier one: {at_most}{earlier_rate:.0f}.")
        print(f"This checkout gives {at_least}{rate / earlier_rate:.2f}x.")


if __name__ == "__main__":
    main()
