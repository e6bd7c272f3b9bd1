import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from ratchet.agent.cli import app
from ratchet.memory.errors import RatchetError
from ratchet.memory.history import History
from ratchet.tools.common.errors import OutOfMemory
from tests.fake_evaluator import FakeEvaluator
from tests.scripted_server import calls, cut_off, fails, nothing, says
from tests.support import EXAMPLES, FILES, KERNEL, TASK, commit_all, diff, fingerprint, git, ratchet, write_files

QUICK = {"ratchet.toml": FILES["ratchet.toml"] + "baselines = []\n"}


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `ratchet` in this process, and returns its exit code and its JSON."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ratchet.agent.cli.handlers.run.stop_on_signals", lambda: None)

    def command(*arguments):
        done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        return done.exit_code, json.loads(done.stdout)

    return command


@pytest.fixture
def model(server):
    return "--model", "openai/scripted", "--api-base", server.url


def edit(old, new):
    return "apply_patch", {"path": "kernel.py", "old": old, "new": new}


def submit(summary, hypothesis="Less work."):
    return "submit", {"summary": summary, "hypothesis": hypothesis}


def verdicts(result):
    files = sorted(Path(result["run_dir"]).glob("iteration-*/verdict.json"))
    return [json.loads(file.read_text())["reason"] for file in files]


def test_a_model_drives_a_run_and_a_replay_repeats_it(command, shared_pool, make_target, server, model, home):
    target = commit_all(make_target(QUICK | {"kernel.py": KERNEL.replace("= 8", "= 16")}))
    before = fingerprint(target)
    server.script += [
        fails(429),
        calls(("read_kernel", {"path": "kernel.py"}), ("shell", {}), ("bench", '{"cut')),
        nothing(),
        says("Let me think."),
        calls(edit("= 16", "= 4"), submit("<b>Four</b> passes", "9x!\n---\ndiff --git a b")),
        calls(edit("* 2", "* 3"), submit("Scale by three")),
        calls(("apply_patch", {"patch": diff("64", "1", path="task.py", text=TASK)}), submit("Shrink the task")),
        calls(edit("= 4", "= 1"), edit("absent", "x"), submit("Too early")),
        cut_off(calls(submit("Make o"))),
        calls(submit("Make one pass")),
    ]
    server.aside_script += [says("OK"), says("Fewer passes pay.")]
    code, result = command("run", target, *model, "--iterations", 4)

    assert (code, result["status"], result["iterations"], result["accepted"]) == (0, "completed", 4, 2)
    assert verdicts(result) == ["faster", "incorrect", "protected", "faster"]
    assert result["speedup"] == result["overall"]["speedup"] > 1 and result["overall"]["pairs"] == 6
    assert result["usage"] == {"input_tokens": 1400, "output_tokens": 140, "cost": None}
    assert fingerprint(target) == before

    answers = [message["content"] for message in server.requests[2]["messages"] if message["role"] == "tool"]
    assert "PASSES = 16" in answers[0] and "no tool named shell" in answers[1] and "not valid JSON" in answers[2]
    _, third_brief = (message["content"] for message in server.requests[6]["messages"])
    assert "PASSES = 4" in third_brief and "Scale by three" in third_brief and "rejected (incorrect)" in third_brief
    assert "Not submitted" in server.requests[8]["messages"][-1]["content"]
    assert "cut off" in server.requests[9]["messages"][-1]["content"]

    folder = Path(result["run_dir"])
    step, total = (
        [pair["candidate"][0]["calls"] for pair in json.loads((folder / name).read_text())]
        for name in ("iteration-001/samples.json", "overall-samples.json")
    )
    assert 0.8 * max(total) <= min(step), "the total is timed in longer batches than a re-check would be"
    report = (folder / "report.html").read_text()
    assert "<svg" in report and "&lt;b&gt;Four" in report and "<b>Four" not in report
    assert "Make one pass" in (folder / "REPORT.md").read_text()
    (first,) = History(home, print).search("four", 1)
    assert first.lesson == "Fewer passes pay." and first.verdict.samples and first.diagnosis_after

    _, replayed = command("run", target, "--model", f"replay:{folder}", "--iterations", 2)
    assert verdicts(replayed) == ["faster", "incorrect"]
    git(target, "am", *sorted(folder.glob("patches/*.patch")))
    assert (target / "kernel.py").read_text() == KERNEL.replace("= 8", "= 1")


@pytest.mark.usefixtures("fake_evaluator")
def test_a_draft_is_judged_on_top_of_what_was_accepted_meanwhile(command, make_target, server, model):
    """Each of the three drafts is much faster than the original, from which they all start."""
    accepted, all_asked = threading.Event(), threading.Barrier(3)

    def reply(*edits, late):
        def answer(_):
            all_asked.wait(60)
            assert not late or accepted.wait(300)
            return calls(*edits)

        return answer

    server.script += [
        reply(edit("= 16", "= 4"), submit("Four"), late=True),
        reply(edit("= 16", "= 1"), submit("One"), late=True),
        reply(edit("= 16", "= 1"), submit("First"), late=False),
    ]
    server.aside_script += [says("OK"), lambda _: accepted.set() or says("It won.")]
    target = make_target(QUICK | {"kernel.py": KERNEL.replace("= 8", "= 16")})
    _, result = command("run", target, *model, "--iterations", 3, "--conversations", 3)

    folder = Path(result["run_dir"])
    first, *later = experiments = json.loads((folder / "run.json").read_text())["experiments"]
    assert (first["summary"], result["accepted"]) == ("First", 1)
    assert {one["summary"]: one["verdict"]["reason"] for one in later} == {"Four": "not_faster", "One": "bad_patch"}
    assert any("-PASSES = 1\n+PASSES = 4" in one["diff"] and one["parent"] == first["id"] for one in later)
    for number, one in enumerate(experiments, 1):
        assert f'"summary": "{one["summary"]}"' in (folder / f"iteration-00{number}/transcript.jsonl").read_text()


@pytest.mark.usefixtures("fake_evaluator")
def test_a_budget_is_never_overdrawn_and_carries_over(command, make_target, server, model):
    server.script += [calls(("read_kernel", {}))] * 2 + [fails(400, "maximum context length is 9")]
    server.script += [calls(edit("* 2", "* 3"))] + [calls(edit("absent", "x"))] * 9
    prices = ("--input-price", 10_000, "--output-price", 0)  # a dollar a reply
    code, result = command("run", make_target(QUICK), *model, *prices, "--max-dollars", 4.5)
    assert (code, result["status"], result["usage"]["cost"], verdicts(result)) == (0, "completed", 4, ["incorrect"])
    assert "--max-dollars" in result["note"] and "cut to fit" in server.requests[3]["messages"][1]["content"]

    assert command("resume", result["run_dir"]) == (0, result) and len(server.requests) == 4
    _, resumed = command("resume", result["run_dir"], "--max-dollars", 99, "--max-tokens", 800, "--max-calls", 2)
    assert (resumed["usage"]["cost"], verdicts(resumed)) == (7, ["incorrect", "bad_patch"])
    assert "--max-tokens" in resumed["note"] and resumed["seconds"] > result["seconds"]


@pytest.fixture
def outage(monkeypatch):
    """A step for the server's script: the provider asks for a long wait, and the run's hours pass meanwhile."""

    def reply(_):
        monkeypatch.setattr("ratchet.agent.iteration.budget.time", type("Later", (), {"monotonic": lambda: 1e12}))
        return fails(429, retry_after="3000")

    return reply


@pytest.mark.usefixtures("fake_evaluator")
def test_the_hours_end_a_wait_for_the_provider(command, make_target, server, model, outage):
    server.script += [outage]
    code, result = command("run", make_target(QUICK), *model, "--max-hours", 1)
    assert (code, result["iterations"], len(server.requests)) == (0, 0, 1) and "--max-hours" in result["note"]


@pytest.mark.usefixtures("fake_evaluator")
def test_the_best_benched_draft_is_judged_when_the_hours_end(command, make_target, server, model, outage):
    bench = ("bench", {})
    server.script += [calls(edit("= 8", "= 2"), bench, edit("= 2", "= 4"), bench, edit("* 2", "* 3")), outage]
    target = make_target(QUICK)
    code, result = command("run", target, *model, "--max-hours", 1)
    assert (code, verdicts(result), result["speedup"]) == (0, ["faster"], pytest.approx(4))

    _, replayed = command("run", target, "--cold", "--model", f"replay:{result['run_dir']}/replay.jsonl")
    assert replayed["speedup"] == pytest.approx(4)


@pytest.mark.usefixtures("fake_evaluator")
def test_a_model_that_only_talks_fails_the_run_and_uses_no_iteration(command, make_target, server, model):
    server.script += [says("Let me think.")] * 20
    code, result = command("run", make_target(QUICK), *model)
    assert (code, result["iterations"], len(server.requests)) == (1, 0, 12) and "no valid tool call" in result["note"]


@pytest.mark.usefixtures("fake_evaluator")
def test_a_wrong_key_fails_before_preflight_and_is_kept_nowhere(command, make_target, server, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    server.aside_script += [fails(401, "wrong key sk-0123456789")]
    code, result = command("run", make_target(), *model, "--on-end", 'echo "$RATCHET_STATUS $RATCHET_RUN_DIR" > told')
    assert (code, result["status"], result["setting"], len(server.asides)) == (1, "failed", None, 1)
    assert "wrong key" in result["note"] and Path("told").read_text() == f"failed {result['run_dir']}\n"
    assert not any(b"sk-0123" in file.read_bytes() for file in Path(result["run_dir"]).rglob("*") if file.is_file())


@pytest.mark.worker
def test_the_tuner_is_stopped_and_resumed_without_litellm_or_chromadb(command, tmp_path):
    example = EXAMPLES / "cpp_matmul"
    files = {name: (example / name).read_text() for name in ("matmul.cpp", "ratchet.toml", "task.py")}
    for old, new in {
        "N 16": "N 2",
        "#define TILE_M 16": "int TILE_M = 16;",
        "#define TILE_K 16": "int TILE_K = 16;",
    }.items():
        files["matmul.cpp"] = files["matmul.cpp"].replace(old, new)
    files["ratchet.toml"] += "knobs = { TILE_N = [2, 256] }\n"
    files["task.py"] += "SHAPES = SHAPES[1:2]\n"
    target = write_files(tmp_path / "target", files)
    absent = write_files(tmp_path / "absent", {f"{name}.py": "raise ImportError" for name in ("litellm", "chromadb")})
    bare = {"PYTHONPATH": os.pathsep.join([str(absent), *filter(None, [os.environ.get("PYTHONPATH")])])}

    start = [sys.executable, "-m", "ratchet.agent", "run", target, "--iterations", "1", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(start, env=os.environ | bare, text=True, **pipes) as process:
        next(line for line in process.stderr if "tuning" in line)
        process.send_signal(signal.SIGSTOP)
        try:
            (live,) = command("status")[1]
            with pytest.raises(RatchetError, match="still running"):
                command("resume", live["run_dir"])
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGTERM)
            process.send_signal(signal.SIGCONT)
        stopped, folder = json.loads(process.communicate()[0]), Path(live["run_dir"])
    assert (live["status"], live["pid"], stopped["status"], process.returncode) == (
        "running",
        process.pid,
        "stopped",
        130,
    )
    assert "stopped" in (folder / "REPORT.md").read_text()
    assert children and not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children)

    (target / "matmul.cpp").write_text("The run has its own copy.")
    done = ratchet("resume", folder, "--json", **bare)
    result = json.loads(done.stdout)
    assert (result["status"], result["iterations"], result["accepted"]) == ("completed", 1, 1)
    assert "+#define TILE_N 256" in (folder / result["patches"][0]).read_text()
    recording = [json.loads(line) for line in (folder / "replay.jsonl").read_text().splitlines()]
    assert [call["tool"] for call in recording] == ["tune", "apply_patch", "submit"]
    assert "+#define TILE_N 256" in recording[1]["arguments"]["patch"]
    assert "keywords only" in done.stderr and "\x1b" not in done.stderr


def test_a_model_hears_of_a_lack_of_memory_and_its_conversation_goes_on(
    command, fake_evaluator, make_target, server, model, monkeypatch, tmp_path
):
    def check(*_):
        raise OutOfMemory("CUDA out of memory")

    monkeypatch.setattr(FakeEvaluator, "check", check)
    server.script += [calls(edit("= 8", "= 2"), ("run_op_test", {})), calls(("submit", {"summary": "Fewer passes"}))]
    _, result = command("run", make_target(), *model, "--iterations", 1)

    assert "ran out of memory" in server.requests[1]["messages"][-1]["content"]
    assert verdicts(result) == ["faster"]
    (recording,) = tmp_path.rglob("replay.jsonl")
    assert [json.loads(line)["tool"] for line in recording.read_text().splitlines()] == ["apply_patch", "submit"]


def test_the_model_is_told_its_calls_and_its_draft_is_judged_once_they_run_out(
    command, shared_pool, make_target, server, model
):
    target = commit_all(make_target(QUICK))
    read = ("read_kernel", {"path": "kernel.py"})
    server.script += [calls(read, read), calls(read), calls(edit("* 2", "* 3"), *[read] * 5)]
    _, result = command("run", target, *model, "--iterations", 1, "--max-calls", 8)

    answers = [message["content"] for message in server.requests[2]["messages"] if message["role"] == "tool"]
    assert "left" not in answers[0] and answers[1].endswith("[6 tool calls left.]")
    assert "[5 tool calls left. Submit soon" in answers[2]
    assert verdicts(result) == ["incorrect"]
