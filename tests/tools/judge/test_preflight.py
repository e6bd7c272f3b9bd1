import sys
from pathlib import Path

import pytest

from ratchet.memory.errors import RatchetError
from ratchet.tools.evaluator.local import open_device
from ratchet.tools.judge.explain import describe_plan
from ratchet.tools.judge.preflight import run_preflight
from ratchet.tools.source.repository import scratch_repository
from ratchet.tools.target.config import load_target
from tests.support import KERNEL, TASK, write_files

NO_REFERENCE = TASK + "del reference\n"
CONFIG = 'edit = ["kernel.py"]\n'


def preflight_plan(pool, folder):
    with scratch_repository(load_target(folder)) as repository, run_preflight(pool, repository) as prepared:
        return prepared.plan


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"task.py": TASK + "import absent\n"}, r"task.py does not load(.|\n)*No module named 'absent'"),
        ({"task.py": TASK + "del SHAPES\n"}, r"task.py: `SHAPES` is missing; write, for example, SHAPES = \["),
        ({"task.py": TASK + "SHAPES = [(1, 2)]\n"}, "`SHAPES.0` is wrong"),
        ({"task.py": TASK + "del run\n"}, "`run` is missing; write, for example, def run"),
        ({"task.py": TASK + "WEIGHTS = [1, 2]\n"}, "one weight for each shape"),
        ({"task.py": TASK + "make_inputs = lambda *_: torch.randn(3)\n"}, "return a tuple"),
        ({"task.py": TASK + "make_inputs = lambda *_: (torch.ones(3),)\n"}, "ignores the seed"),
        (
            {"task.py": TASK + "make_inputs = lambda *_: (torch.randn(9), torch.rand(()).item())\n"},
            "put other scalars in SHAPES",
        ),
        ({"task.py": TASK + "run = lambda x: None\n"}, "returns nothing and writes no argument"),
        ({"task.py": TASK + "reference = torch.cos\n"}, "does not match `reference`"),
        ({"task.py": TASK + "reference = lambda x: x[0]\n"}, r"reference gives \[512\]"),
        ({"task.py": NO_REFERENCE + "run = lambda x: 0 * x\n"}, "an output of zeros would pass"),
        ({"task.py": NO_REFERENCE + "run = lambda x: x * torch.nan\n"}, "unwritten memory would pass"),
        ({"task.py": TASK + "compare = lambda *_: True\n"}, "an output of zeros would pass"),
        (
            {"task.py": NO_REFERENCE + "import time\nrun = lambda x: x + time.time_ns() % 9973\n"},
            "different results for the same inputs",
        ),
        ({"kernel.py": KERNEL + "wave = lambda x: 1 / 0\n"}, r"the original fails at rows=64(.|\n)*ZeroDivisionError"),
        ({"ratchet.toml": CONFIG + 'fixed = ["col"]'}, "`fixed` names col; SHAPES has only rows, cols"),
        ({"ratchet.toml": CONFIG + 'build = "echo k.c:1: error: oops; false"'}, r"without any patch(.|\n)*error: oops"),
        ({"ratchet.toml": CONFIG + 'test = "echo is_equal=False"'}, "logged a failure"),
    ],
)
def test_a_task_that_cannot_be_judged_is_refused_with_its_cause(pool, make_target, files, words):
    with pytest.raises(RatchetError, match=words):
        preflight_plan(pool, make_target(files))


def test_an_installed_copy_must_not_stand_in_for_the_worktree(pool, make_target, tmp_path):
    installed = write_files(tmp_path / "site", {"kernel.py": KERNEL})
    task = f"import sys\nsys.path.insert(0, {str(installed)!r})\n{TASK}"
    with pytest.raises(RatchetError, match=r"`kernel` came from .*site/kernel\.py"):
        preflight_plan(pool, make_target({"task.py": task}))


def test_hidden_cases_that_the_original_fails_are_dropped_and_reported(pool, make_target):
    fragile = "import os\ndef wave(x):\n    if x.shape[1] % 2: os.abort()\n    return x.log()\n"
    task = NO_REFERENCE.replace("randn", "rand").replace("device),)", "device) + 1,)")
    files = {"kernel.py": fragile, "task.py": task, "ratchet.toml": CONFIG + 'fixed = ["rows"]'}
    plan = preflight_plan(pool, make_target(files))
    dropped = "\n".join(plan.dropped)
    assert "negated values: the original's result is not finite" in dropped
    assert dropped.count("cols is odd") == 2
    assert [check.case.resized["cols"] for check in plan.checks if check.case.resized] == [448, 576, 2112]


def test_what_no_case_varies_is_named(pool, make_target):
    task = TASK + "bias = torch.zeros(1)\nrun = reference = lambda x, n, eps: x[n] + eps\n"
    task += "make_inputs = lambda shape, device: (torch.randn(9, 9), torch.arange(3), 0.5)\n"
    plan = preflight_plan(pool, make_target({"task.py": task}))
    assert plan.constants == ["tensor argument 1", "the argument 0.5", "the task's `bias`"]


@pytest.mark.worker
def test_a_missing_gpu_is_an_error_and_no_silent_fallback():
    with (
        open_device(Path(sys.executable), "cuda:99", {}, print) as device,
        pytest.raises(RatchetError, match="sees no such GPU"),
    ):
        assert device.hardware


def test_draws_that_are_slow_only_at_first_as_beside_other_runs_do_not_shorten_the_batches(pool, make_target):
    slow_at_first = """
import itertools, time
SHAPES = [{"rows": 4, "cols": 64}]
DRAWS = itertools.count()
quick_inputs = make_inputs
def make_inputs(shape, device):
    time.sleep(0.02 if next(DRAWS) < 3 else 0)
    return quick_inputs(shape, device)
"""
    assert preflight_plan(pool, make_target({"task.py": TASK + slow_at_first})).max_calls[0] > 1


def test_cases_that_are_dropped_in_the_same_words_share_a_line(pool, make_target):
    task = TASK + "HIDDEN_SHAPES = [{}, {}]\n"
    findings = describe_plan(preflight_plan(pool, make_target({"task.py": task})), pool.hardware, 0.02)
    (line,) = [finding for finding in findings if "the task's hidden shapes" in finding]
    assert line.endswith("That is so for 2 cases.")
