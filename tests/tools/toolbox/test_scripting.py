"""Runs scripts for real, beside a task that has a hidden shape."""

import json
import sys

import psutil
import pytest

from ratchet.memory.history import History
from ratchet.tools.capture.command import UserCommand
from ratchet.tools.capture.targets import capture
from ratchet.tools.toolbox import find_tool
from ratchet.tools.toolbox.context import ToolContext
from ratchet.tools.toolbox.scripting import MAX_OUTPUT_CHARACTERS, NO_MEASUREMENT
from ratchet.tools.tuning.tuner import Tuner
from tests.agent.test_captured_run import PROJECT
from tests.support import FILES, TASK, ended, write_files
from tests.tools.execution.test_sandbox import needs_bubblewrap

HIDDEN_SIZE = "437"


@pytest.fixture(scope="module")
def target(evaluating, tmp_path_factory):
    task = TASK + f'\nHIDDEN_SHAPES = [\n    {{"rows": 3, "cols": {HIDDEN_SIZE}}},\n]\n'
    timed = {"shape": {"rows": 64}, "tensors": {"x": {"file": "timed.tensor"}}}
    hidden = {"shape": {"rows": int(HIDDEN_SIZE)}, "tensors": timed["tensors"] | {"w": {"file": "hidden.tensor"}}}
    origin = {"hidden_shapes": [hidden["shape"]], "recorded": [timed, hidden]}
    imported = {"benchmark.json": json.dumps(origin), "timed.tensor": "shown", "hidden.tensor": HIDDEN_SIZE}
    with evaluating(write_files(tmp_path_factory.mktemp("target"), FILES | imported | {"task.py": task})) as opened:
        yield opened


@pytest.fixture
def call(target, home):
    repository, evaluator = target
    context = ToolContext(
        repository=repository,
        evaluator=evaluator,
        history=History(home, lambda _: None),
        tuner=Tuner(repository, evaluator),
        run="this run",
        base=evaluator.info.original,
    )
    return lambda name, **arguments: find_tool(name).call(context, find_tool(name).parse(arguments))


def test_a_script_runs_the_draft_and_leaves_it_as_it_was(call):
    call("apply_patch", path="kernel.py", old="    return y", new="    print('from the kernel')\n    return y")
    code = """
import ctypes, pathlib
print(run(*make_inputs(SHAPES[0], device)).stride())
ctypes.CDLL(None).printf(b"from C\\n")
pathlib.Path("kernel.py").write_text("broken")
print("x" * 50_000)
1 / 0
"""
    answer = call("run_script", code=code)
    assert answer.startswith("from the kernel\n(512, 1)\nfrom C\n") and len(answer) < MAX_OUTPUT_CHARACTERS + 300
    assert 'File "script.py", line 7' in answer and "runpy" not in answer
    assert answer.endswith(f"ZeroDivisionError: division by zero\nThe script exited with code 1.\n{NO_MEASUREMENT}")
    assert call("run_op_test").startswith("Passed")


def test_a_script_that_hangs_is_stopped_with_all_that_it_started(call):
    call("apply_patch", path="kernel.py", old="PASSES = 8", new="PASSES = eight")
    code = """
import subprocess, time
print("child", subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
time.sleep(100)
"""
    answer = call("run_script", code=code, seconds=1)
    assert "The task cannot be imported" in answer and "NameError" in answer
    assert 'File "script.py", line 4' in answer and "stopped at its time limit of 1 s" in answer
    pid = int(answer.partition("\nchild ")[2].split()[0])
    assert not psutil.pid_exists(pid) or ended(psutil.Process(pid))


@needs_bubblewrap
def test_a_script_sees_no_hidden_shape_and_no_other_worktree(call, target, pool):
    repository, _ = target
    code = f"""
from pathlib import Path
print(task.HIDDEN_SHAPES)
files = [*Path({str(pool.folder)!r}).glob("*/tree-*/task.py"), Path({str(repository.target.task_path)!r})]
print([{HIDDEN_SIZE!r} in file.read_text() for file in files])
Path("/tmp/left-by-a-script").touch()
"""
    assert call("run_script", code=code) == f"[]\n[False, False]\n{NO_MEASUREMENT}"
    assert not (pool.folder / "tmp/left-by-a-script").exists()


@needs_bubblewrap
def test_a_script_sees_only_the_timed_workloads_of_an_imported_benchmark(call, target):
    repository, _ = target
    code = f"""
from pathlib import Path
for folder in (Path.cwd(), Path({str(repository.target.folder)!r})):
    texts = [(folder / name).read_text() for name in ("benchmark.json", "hidden.tensor", "timed.tensor")]
    print({HIDDEN_SIZE!r} in "".join(texts), "timed.tensor" in texts[0], texts[2])
"""
    assert call("run_script", code=code) == f"False True shown\nFalse True shown\n{NO_MEASUREMENT}"


def test_read_kernel_withholds_the_hidden_workloads_of_an_imported_benchmark(call):
    assert "timed.tensor" in (origin := call("read_kernel", path="benchmark.json")) and HIDDEN_SIZE not in origin
    assert HIDDEN_SIZE not in call("read_kernel", path="hidden.tensor")
    assert call("read_kernel", pattern=HIDDEN_SIZE) == "No match."


def test_read_kernel_withholds_the_hidden_shapes(call):
    assert "HIDDEN_SHAPES = []" in (task := call("read_kernel", path="task.py")) and HIDDEN_SIZE not in task
    assert "512" in (matches := call("read_kernel", pattern="cols")) and HIDDEN_SIZE not in matches


@needs_bubblewrap
def test_a_script_gets_only_the_timed_calls_of_a_recording(evaluating, tmp_path):
    project = write_files(tmp_path / "project", PROJECT)
    (target,) = capture(["ops:lookup"], UserCommand([sys.executable, "main.py"], project), project / "t").targets
    recording = target.folder / "recording"
    manifest = json.loads((recording / "calls.json").read_text())
    held_back = next(call for call in manifest["calls"] if call["shape"].get("hidden") == "held back")
    code = f"""
import os
print(run(*make_inputs(SHAPES[0], device)).shape, task.HIDDEN_SHAPES)
for folder in (os.environ["RATCHET_RECORDING"], {str(recording)!r}):
    print(os.listdir(folder), open(folder + "/calls.json").read())
"""
    with evaluating(target.folder) as (repository, evaluator):
        result = evaluator.run_script(repository.original, code, 30)
    assert not result.failure and result.output.startswith("torch.Size([32, 64]) []")
    assert "held back" not in result.output and held_back["samples"][0]["ids"]["file"] not in result.output
