"""One long run on a CPU, with a scripted model whose provider and kernels keep failing, killed and resumed at random.

python -m benchmarks.overnight.soak [--iterations 500] [--kills 20] [--seed 0]

The kills fall in the first 60% of the run, so that the rest shows one process's memory.
"""

import argparse
import ctypes
import json
import random
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.scripted_server import ScriptedServer, calls, cut_off, fails, nothing, says

from . import stage

CONVERSATIONS = 2
OUTAGE_REQUESTS = 20
TOKENS_PER_REPLY = 110
MAX_GROWTH_PER_ITERATION = 100e3  # bytes of memory; a run does keep each experiment's record
MAX_DISK_PER_ITERATION = 100e3
MAX_SCRATCH = 50e6
PR_SET_CHILD_SUBREAPER = 36
KERNEL_FAULTS = {
    "hang": "import time; time.sleep(1000)",
    "segfault": "import ctypes; ctypes.string_at(0)",
    "out of memory": "torch.empty(1 << 46)",
    "flood": "print('x' * 50_000_000); y += 1",
    "stray child": "import subprocess; subprocess.Popen(['sleep', '1000'], start_new_session=True); y += 1",
}
PROVIDER_FAULTS = {
    "rate limit": lambda: fails(429, retry_after="0.2"),
    "server error": lambda: fails(500, f"it failed for {stage.KEY}"),
    "timeout": lambda: time.sleep(3.5) or fails(504),
    "empty reply": nothing,
    "prose": lambda: says(f"The key is {stage.KEY}."),
    "invalid arguments": lambda: calls(("apply_patch", '{"path": "ker')),
    "cut-off reply": lambda: cut_off(calls(("submit", {"summary": "Half"}))),
    "unknown tool": lambda: calls(("shell", {"command": "ls"})),
    "context overflow": lambda: fails(400, "This model's maximum context length is 8 tokens"),
    "outage": lambda: fails(503),
}


class FaultyModel(ScriptedServer):
    """Deals each kind of fault in turn, so that a short soak meets them all too."""

    def __init__(self, iterations, rng):
        super().__init__()
        self.injected, self.answered, self.invalid = Counter(), 0, 0
        self._rng, self._down_for = rng, 0
        self._outage = min(OUTAGE_REQUESTS, iterations // 4)
        wins = 1 + iterations // 150
        kinds = [*KERNEL_FAULTS] * (1 + iterations // 100)
        kinds += rng.choices(["wrong", "protected", "no such text"], k=max(0, iterations - len(kinds) - wins))
        rng.shuffle(kinds)
        for number in range(wins):
            kinds.insert(number * iterations // wins, "win")
        self._proposals = kinds
        self._faults = [*PROVIDER_FAULTS] * (1 + iterations // 50)
        rng.shuffle(self._faults)
        self._fault_rate = min(0.5, 1.2 * len(self._faults) / iterations)

    def reply_to(self, request):
        reply = self._choose(request)
        self.answered += reply[0] == 200
        return reply

    def _choose(self, request):
        messages = request["messages"]
        asked = [call["id"] for message in messages for call in message.get("tool_calls") or []]
        self.invalid += asked != [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        if self._down_for > 0:
            self._down_for -= 1
            return fails(503)
        if not request.get("tools"):
            return says("It went as the verdict says.")
        if self._faults and self._rng.random() < self._fault_rate:
            self.injected[fault := self._faults.pop()] += 1
            self._down_for = self._outage if fault == "outage" else 0
            return PROVIDER_FAULTS[fault]()
        return self._propose(request)

    def _propose(self, request):
        kind = self._proposals.pop(0) if self._proposals else "wrong"
        self.injected[kind] += 1
        mark = self._rng.randrange(10**9)  # so that history has no verdict on it yet
        if kind == "win" and re.search(r"^PASSES = \d+$", request["messages"][1]["content"], re.MULTILINE):
            return stage.win(request)
        if kind == "protected":
            return calls(("apply_patch", {"path": "task.py", "content": "x"}), ("submit", {"summary": kind}))
        old = "absent" if kind == "no such text" else "    return y"
        return stage.proposal(old, f"    {KERNEL_FAULTS.get(kind, 'y += 1')}  # {mark}\n    return y", kind)


class Soak:
    def __init__(self, scratch, model, iterations, rng):
        self.scratch, self.model, self.iterations, self.rng = scratch, model, iterations, rng
        self.target, self.env = stage.make_target(scratch / "target"), stage.environment(scratch)
        self.folder, self.process = None, None
        self.problems, self.memory, self.most_scratch = [], [], 0
        self.seen_patches, self.seen_experiments = {}, []

    def start(self):
        first = ["run", self.target, "--runs-dir", self.scratch / "runs", "--iterations", self.iterations]
        first += ["--model", "openai/scripted", "--api-base", self.model.url, "--model-timeout", 3]
        arguments = ["resume", self.folder] if self.folder else [*first, "--conversations", CONVERSATIONS]
        self.process = stage.ratchet(*arguments, env=self.env, stderr=subprocess.DEVNULL)
        while not self.folder and self.process.poll() is None:
            time.sleep(0.05)
            self.folder = next((file.parent for file in self.scratch.glob("runs/*/run.json")), None)

    def watch(self, until):
        """Until that many iterations have their verdict, or the process has ended."""
        self.memory = []
        while self.process.poll() is None and (done := len(list(self.folder.glob("*/verdict.json")))) < until:
            with suppress(psutil.Error):
                self.memory.append((done, psutil.Process(self.process.pid).memory_info().rss))
            self.most_scratch = max(self.most_scratch, stage.size(self.scratch / "tmp"))
            time.sleep(0.2)

    def strike(self, blow):
        time.sleep(self.rng.uniform(0, 0.5))
        if self.process.poll() is not None:
            self.problems.append(f"the run ended by itself: {stage.state(self.folder)['note']}")
        elif blow == "full disk":  # from now on, every write of the controller's to a file fails
            resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (0, 0))
        else:
            self.process.send_signal(blow)
        self.take_stock()

    def take_stock(self):
        printed = self.process.communicate()[0]
        deadline = time.monotonic() + 10
        while (orphans := stage.living(psutil.Process().children(recursive=True))) and time.monotonic() < deadline:
            time.sleep(0.05)
        for orphan in orphans:
            self.problems.append(f"an orphan was left: {orphan.cmdline()}")
            orphan.kill()
        patches = {file: file.read_bytes() for file in self.folder.glob("patches/*.patch")}
        experiments = [one["id"] for one in stage.state(self.folder)["experiments"]]
        if (
            self.seen_patches.items() - patches.items()
            or experiments[: len(self.seen_experiments)] != self.seen_experiments
        ):
            self.problems.append("a patch or an experiment that was there before has changed or gone")
        self.seen_patches, self.seen_experiments = patches, experiments
        return printed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"iterations": 500, "kills": 20, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a new folder to copy the run's to")
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # every orphan becomes a child of this process
    rng, started = random.Random(options.seed), time.monotonic()
    blows = [signal.SIGKILL] * options.kills + [signal.SIGTERM, "full disk"] * (options.kills // 10)
    rng.shuffle(blows)
    moments = sorted(rng.randint(1, int(0.6 * options.iterations)) for _ in blows)
    with tempfile.TemporaryDirectory() as scratch, FaultyModel(options.iterations, rng) as model:
        soak = Soak(Path(scratch), model, options.iterations, rng)
        for blow, moment in zip(blows, moments, strict=True):
            soak.start()
            soak.watch(until=moment)
            soak.strike(blow)
        soak.start()
        soak.watch(until=float("inf"))
        result = json.loads(soak.take_stock())
        print(f"{result['iterations']} iterations in {time.monotonic() - started:.0f} s, {result['accepted']} accepted")
        print("Blows:", dict(Counter(getattr(blow, "name", blow) for blow in blows)), "Injected:", dict(model.injected))
        problems = soak.problems + stage.audit(soak.folder, soak.target, soak.scratch / "home")
        problems += check_totals(soak, result, len(blows))
        if options.keep:
            shutil.copytree(soak.folder, options.keep)
    stage.conclude(problems)


def check_totals(soak, result, blows):
    reasons = Counter(one["verdict"]["reason"] for one in stage.state(soak.folder)["experiments"])
    charged = (result["usage"]["input_tokens"] + result["usage"]["output_tokens"]) // TOKENS_PER_REPLY
    settled = [sample for sample in soak.memory if soak.memory[0][0] + 10 <= sample[0] < soak.iterations]
    disk, uncharged = stage.size(soak.folder), soak.model.answered - charged
    print(f"Verdicts: {dict(reasons)}. Replies: {soak.model.answered} sent, {charged} charged.")
    print(f"Disk: {disk / 1e6:.1f} MB in the run's folder, and at most {soak.most_scratch / 1e6:.1f} MB of scratch.")
    checks = {
        "a conversation's history was invalid": soak.model.invalid,
        "more replies went uncharged than were under way": not 0 <= uncharged <= CONVERSATIONS * blows,
        "no patch was accepted": not result["accepted"],
        "the disk is not bounded": disk > MAX_DISK_PER_ITERATION * soak.iterations or soak.most_scratch > MAX_SCRATCH,
        "scratch files were left": stage.size(soak.scratch / "tmp"),
    }
    if settled and settled[-1][0] - settled[0][0] >= 50:
        (first, before), (last, after) = settled[0], settled[-1]
        print(f"Memory: {before / 1e6:.0f} MB at iteration {first}, and {after / 1e6:.0f} MB at {last}.")
        checks["memory grows"] = after - before > MAX_GROWTH_PER_ITERATION * (last - first)
    return [problem for problem, found in checks.items() if found]


if __name__ == "__main__":
    main()
