import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.scripted_server import calls, fails, nothing, says
from tests.support import EXAMPLES, KERNEL, TASK, commit_all, diff, fingerprint, git, ratchet, write_files


def run(target, tmp_path, *options, **env):
    done = ratchet("run", target, "--runs-dir", tmp_path / "runs", "--json", *options, **env)
    assert done.stdout, done.stderr
    return done, json.loads(done.stdout)


def edit(old, new):
    return "apply_patch", {"path": "kernel.py", "old": old, "new": new}


def submit(summary, hypothesis="Less work."):
    return "submit", {"summary": summary, "hypothesis": hypothesis}


def verdicts(result):
    files = sorted(Path(result["run_dir"]).glob("iteration-*/verdict.json"))
    return [json.loads(file.read_text())["reason"] for file in files]


def test_a_model_drives_a_run_and_a_replay_repeats_it(make_target, server, tmp_path, embeddings):
    target = commit_all(make_target())
    before = fingerprint(target)
    server.script += [
        fails(429),
        calls(("read_kernel", {"path": "kernel.py"}), ("shell", {}), ("bench", '{"cut')),
        nothing(),
        says("Let me think."),
        calls(
            ("apply_patch", {"patch": diff("= 8", "= 3")}), submit("<b>Three</b> passes", "9x!\n---\ndiff --git a b")
        ),
        calls(edit("* 2", "* 3"), submit("Scale by three")),
        calls(("apply_patch", {"patch": diff("64", "1", path="task.py", text=TASK)}), submit("Shrink the task")),
        calls(edit("= 3", "= 1"), edit("absent", "x"), submit("Too early")),
        calls(submit("Make one pass")),
    ]
    model = ("--model", "openai/scripted", "--api-base", server.url)
    done, result = run(target, tmp_path, *model, "--iterations", 4)

    assert (done.returncode, result["status"], result["iterations"], result["accepted"]) == (0, "completed", 4, 2)
    assert verdicts(result) == ["faster", "incorrect", "protected", "faster"]
    assert result["speedup"] == result["overall"]["speedup"] > 1 and result["overall"]["pairs"] == 6
    assert result["usage"] == {"input_tokens": 1300, "output_tokens": 130, "cost": None}
    assert fingerprint(target) == before

    answers = [message["content"] for message in server.requests[2]["messages"] if message["role"] == "tool"]
    assert "PASSES = 8" in answers[0] and "no tool named shell" in answers[1] and "not valid JSON" in answers[2]
    _, third_brief = (message["content"] for message in server.requests[6]["messages"])
    assert "PASSES = 3" in third_brief and "Scale by three" in third_brief and "rejected (incorrect)" in third_brief
    assert "Not submitted" in server.requests[8]["messages"][-1]["content"]

    folder = Path(result["run_dir"])
    report = (folder / "report.html").read_text()
    assert "<svg" in report and "&lt;b&gt;Three" in report and "<b>" not in report
    assert "Make one pass" in (folder / "REPORT.md").read_text()
    found = json.loads(ratchet("history", "search", "multiply with 3", "--json", "--limit", 9).stdout)
    assert sorted(one["verdict"]["reason"] for one in found) == ["faster", "faster", "incorrect", "protected"]

    _, replayed = run(target, tmp_path, "--model", f"replay:{folder}", RATCHET_EMBEDDINGS="none")
    assert verdicts(replayed) == verdicts(result) and replayed["speedup"] != result["speedup"]
    assert "Make one pass" in Path(replayed["run_dir"], "iteration-001/brief.md").read_text().partition("other runs")[2]

    git(target, "am", *sorted(folder.glob("patches/*.patch")))
    assert (target / "kernel.py").read_text() == KERNEL.replace("= 8", "= 1")


def test_the_tuner_speeds_up_the_cpp_example_without_litellm_or_chromadb(tmp_path):
    files = {
        path.name: path.read_text()
        for path in (EXAMPLES / "cpp_matmul").iterdir()
        if path.suffix != ".so" and path.is_file()
    }
    files["matmul.cpp"] = (
        files["matmul.cpp"].replace("TILE_N 16", "TILE_N 2").replace("#define TILE_M 16", "int TILE_M = 16;")
    )
    files["matmul.cpp"] = files["matmul.cpp"].replace("#define TILE_K 16", "int TILE_K = 16;")
    files["ratchet.toml"] += "knobs = { TILE_N = [2, 256] }\n"
    files["task.py"] += "SHAPES = SHAPES[1:2]\n"
    absent = write_files(tmp_path / "absent", {f"{name}.py": "raise ImportError" for name in ("litellm", "chromadb")})
    done, result = run(
        write_files(tmp_path / "target", files), tmp_path, PYTHONPATH=f"{absent}:{os.environ.get('PYTHONPATH', '')}"
    )
    assert (result["status"], result["iterations"], result["accepted"]) == ("completed", 1, 1)
    assert "+#define TILE_N 256" in Path(result["run_dir"], result["patches"][0]).read_text()
    recording = [json.loads(line) for line in Path(result["run_dir"], "replay.jsonl").read_text().splitlines()]
    assert [call["tool"] for call in recording] == ["tune", "apply_patch", "submit"]
    assert "+#define TILE_N 256" in recording[1]["arguments"]["patch"]
    assert "keywords only" in done.stderr and "\x1b" not in done.stderr


def test_a_run_whose_model_never_answers_fails(make_target, server, tmp_path):
    server.aside_script += [fails(401, "wrong key sk-0123456789")]
    model = ("--model", "openai/scripted", "--api-base", server.url)
    done, result = run(make_target(), tmp_path, *model, OPENAI_API_KEY="sk-0123456789")
    assert (done.returncode, result["status"], result["iterations"], len(server.asides)) == (1, "failed", 0, 1)
    assert "wrong key" in result["note"] and "sk-0123456789" not in done.stdout + done.stderr


def test_a_stop_writes_the_report_and_leaves_no_worker(make_target, tmp_path):
    command = [sys.executable, "-m", "ratchet.agent", "run", make_target(), "--runs-dir", tmp_path / "runs", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "tuning" in line)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        result = json.loads(process.communicate()[0])
    assert result["status"] == "stopped" and "Run stopped" in Path(result["run_dir"], "REPORT.md").read_text()
    assert children and not any(child.is_running() for child in children)
