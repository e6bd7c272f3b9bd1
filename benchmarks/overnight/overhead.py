"""Measures the controller's own time per iteration, and what several conversations gain, with a scripted model.

python -m benchmarks.overnight.overhead

The overhead is all the time between two verdicts that the judge did not take, with a model that answers at once.
"""

import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tests.scripted_server import ScriptedServer, says

from . import stage

ITERATIONS = 60
MAX_OVERHEAD = 0.3
THINKING_SECONDS = 5
ROUNDS = 4  # iterations for each conversation
LEAST_GAIN = 3


class Model(ScriptedServer):
    def __init__(self, seconds, edit):
        super().__init__()
        self._seconds, self._edit, self._numbers = seconds, edit, itertools.count()
        self.first = self.last = None

    def reply_to(self, request):
        if request.get("tools"):
            self.first = self.first or time.monotonic()
        time.sleep(self._seconds if self.first else 0)
        self.last = time.monotonic()
        if not request.get("tools"):
            return says("It went as the verdict says.")
        return stage.proposal("    return y", f"    {self._edit}  # {next(self._numbers)}\n    return y", "An edit")


def run(model, iterations, conversations):
    with tempfile.TemporaryDirectory() as name, model:
        scratch = Path(name)
        arguments = ["run", stage.make_target(scratch / "target", passes=1), "--runs-dir", scratch / "runs"]
        arguments += ["--model", "openai/scripted", "--api-base", model.url, "--past-roofline"]
        arguments += ["--iterations", iterations, "--conversations", conversations]
        process = stage.ratchet(*arguments, env=stage.environment(scratch), stderr=subprocess.DEVNULL)
        return stage.state(Path(json.loads(process.communicate()[0])["run_dir"]))["experiments"]


def overhead():
    experiments = run(Model(0, "y += 1"), ITERATIONS, 1)
    gaps = [
        (datetime.fromisoformat(one["created"]) - datetime.fromisoformat(before["created"])).total_seconds()
        - one["verdict"]["seconds"]
        for before, one in itertools.pairwise(experiments)
    ]
    mean, median = statistics.fmean(gaps), statistics.median(gaps)
    print(f"Overhead over {len(gaps)} iterations: mean {mean:.3f} s, median {median:.3f} s, most {max(gaps):.2f} s")
    return mean


def verdicts_per_hour(conversations):
    """Each patch is correct and slower, so it is checked and timed. The reply and the lesson take 5 s each."""
    experiments = run(model := Model(THINKING_SECONDS, "y = 2 * torch.sin(x)"), ROUNDS * conversations, conversations)
    seconds, judging = model.last - model.first, sum(one["verdict"]["seconds"] for one in experiments)
    rate = 3600 * len(experiments) / seconds
    print(
        f"{conversations} at once: {rate:.0f} verdicts an hour, with the judge busy {judging / seconds:.0%} of the time"
    )
    return rate


def main():
    problems = [f"the overhead is over {MAX_OVERHEAD} s"] if overhead() > MAX_OVERHEAD else []
    one, four = verdicts_per_hour(1), verdicts_per_hour(4)
    print(f"Four conversations give {four / one:.2f}x. The load is {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores.")
    stage.conclude(problems + ([f"four conversations give under {LEAST_GAIN}x"] if four < LEAST_GAIN * one else []))


if __name__ == "__main__":
    main()
