"""What the overnight benchmarks share: a small CPU target, a way to start Ratchet, and checks of a run's folder."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.scripted_server import calls
from tests.support import FILES, KERNEL, commit_all, git, write_files

KEY = "sk-overnight-0123456789"
PASSES = 81


def make_target(folder, passes=PASSES):
    """Its kernel does the same work `passes` times, so each division by three is a clear gain."""
    files = {
        "kernel.py": KERNEL.replace("= 8", f"= {passes}"),
        "task.py": FILES["task.py"].replace('"rows": 64', '"rows": 32'),
        "ratchet.toml": FILES["ratchet.toml"] + "timeout = 4\nbaselines = []\n",
    }
    return commit_all(write_files(folder, files))


def environment(scratch):
    (scratch / "tmp").mkdir(exist_ok=True)
    return os.environ | {"RATCHET_HOME": str(scratch / "home"), "TMPDIR": str(scratch / "tmp"), "OPENAI_API_KEY": KEY}


def ratchet(*arguments, env, **options):
    command = [sys.executable, "-m", "ratchet.agent", *map(str, arguments), "--json"]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, **options)


def proposal(old, new, summary):
    return calls(("apply_patch", {"path": "kernel.py", "old": old, "new": new}), ("submit", {"summary": summary}))


def passes_in(request):
    return int(re.search(r"^PASSES = (\d+)$", request["messages"][1]["content"], re.MULTILINE)[1])


def win(request):
    now = passes_in(request)
    return proposal(f"PASSES = {now}\n", f"PASSES = {now // 3}\n", f"Make {now // 3} passes")


def state(folder):
    return json.loads((folder / "run.json").read_text())


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return found


def size(folder):
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(root, name).lstat().st_size
    return total


def audit(folder, target, home):
    """What is lost, doubled or leaked in a finished run. The patches are applied to `target`."""
    run = state(folder)
    experiments, patches = run["experiments"], sorted(folder.glob("patches/*"))
    wins = [one for one in experiments if one["verdict"]["verdict"] == "accepted"]
    numbers = list(range(1, len(experiments) + 1))
    with closing(sqlite3.connect(home / "history.sqlite")) as database:
        stored = [json.loads(record) for (record,) in database.execute("SELECT record FROM experiments")]
    recorded = [json.loads(line) for line in (folder / "replay.jsonl").read_text().splitlines()]
    if patches:
        git(target, "am", *patches)
    files = [file for top in (folder, home) for file in top.rglob("*") if file.is_file()]
    checks = {
        "the run completed": run["status"] == "completed" and run["iterations"] == run["planned_iterations"],
        "iterations are numbered without gaps": [one["iteration"] for one in experiments] == numbers,
        "history has each experiment once": [one["id"] for one in stored if one["run"] == folder.name]
        == [one["id"] for one in experiments],
        "the recording has each submit once": [one["iteration"] for one in recorded if one["tool"] == "submit"]
        == numbers,
        "there is one patch for each win": [folder / name for name in run["patches"]] == patches
        and len(patches) == len(wins),
        "the patches lead to the last win": not wins
        or re.search(r"^\+(PASSES = \d+)", wins[-1]["diff"], re.MULTILINE)[1] in (target / "kernel.py").read_text(),
        "no file holds the key": not any(KEY.encode() in file.read_bytes() for file in files),
    }
    return [f"{folder.name}: it is not so that {claim}" for claim, holds in checks.items() if not holds]


def conclude(problems):
    print("\n".join(f"FAILED: {problem}" for problem in problems) or "All checks hold.")
    sys.exit(bool(problems))
