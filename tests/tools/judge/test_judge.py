import psutil
import pytest

from ratchet.tools.source.patching import replace_text
from tests.support import FILES, TASK, write_files

RETURN = "    return y"


@pytest.fixture(scope="module")
def target(evaluating, tmp_path_factory):
    """A repository and its evaluator."""
    config = 'edit = ["kernel.py"]\nrepo = "project"\ntimeout = 2\nenv = { FLAVOUR = "plain" }'
    task = TASK.replace("512}", '512, "dtype": torch.float32}')
    files = {"ratchet.toml": config, "task.py": task, "project/kernel.py": FILES["kernel.py"]}
    with evaluating(write_files(tmp_path_factory.mktemp("target"), files)) as opened:
        yield opened


def judged(target, old, new):
    repository, evaluator = target
    commit = replace_text(repository, repository.original, "kernel.py", old, new)
    return evaluator.judge(evaluator.info.original, commit)


def test_an_accepted_patch_reports_only_its_confirmation(target):
    verdict = judged(target, "= 8", "= 1")
    assert verdict.accepted and len(verdict.samples) == verdict.timing.pairs and verdict.timing.pairs % 3 == 0
    assert verdict.interval[0] < verdict.speedup < verdict.interval[1]
    assert 0 < verdict.error.element < 1e-6 and 0 < verdict.original_error.element < 1e-6


@pytest.mark.parametrize(
    ("code", "reason", "words"),
    [
        ("return y[", "build_failed", "SyntaxError"),
        ("raise ValueError('no')", "crashed", 'File "kernel.py", line 9'),
        ("import ctypes; ctypes.string_at(0)", "crashed", "Segmentation fault"),
        ("import os; os.fork() and os._exit(3)\n    while True: pass", "crashed", "exited with code 3"),
        ("import os; os.kill(os.getppid(), 9); os.read(os.pipe()[0], 1)", "crashed", "so did the one"),
        ("bytearray(1 << 60)", "crashed", "MemoryError"),
        ("while True: pass", "timeout", "no answer within 2 s"),
        ("while True: print('x' * 999)", "timeout", "no answer within 2 s"),
        ("return y.double()", "incorrect", "dtype is float64, not float32"),
        ("return y, y", "incorrect", "run returns output[0], output[1], not output"),
        ("return y * (1 + 2e-5)", "incorrect", "imprecise throughout"),
    ],
)
def test_a_fault_costs_one_verdict(target, code, reason, words):
    verdict = judged(target, RETURN, f"    {code}")
    assert (verdict.reason, verdict.speedup, verdict.interval) == (reason, None, None)
    assert words in verdict.detail
    _, evaluator = target
    assert len(evaluator.take_log()) < 200_000


def test_a_rejection_gives_no_hidden_value_away(target):
    verdict = judged(target, RETURN, "    assert len(x) == 64, (len(x), x[0, 0].item())\n" + RETURN)
    assert verdict.reason == "incorrect" and "rows is odd" in verdict.detail
    assert not any(character.isdigit() for character in verdict.detail.partition("AssertionError")[2])


def test_the_reviewer_is_warned_of_what_the_task_does_not_demand(target):
    code = "    if x.shape[1] % 2: import time; time.sleep(0.05)\n    return torch.sin(x) * 2\n"
    verdict = judged(target, "    for _ in", code + "    for _ in")
    assert verdict.accepted
    assert any(warning.startswith("Slow on a hidden shape") for warning in verdict.warnings)


def test_a_patch_that_ignores_strides_is_incorrect(target):
    code = "    return torch.sin(x.as_strided(x.shape, (x.shape[1], 1))) * 2\n"
    verdict = judged(target, "    for _ in", code + "    for _ in")
    assert verdict.reason == "incorrect" and "slices of wider tensors" in verdict.detail


def test_a_patch_is_checked_on_every_shapes_hidden_values_but_first_on_the_smallest(evaluating, make_target):
    task = TASK.replace('[{"rows": 64', '[{"rows": 128, "cols": 512}, {"rows": 64')

    def wrong_on_large_values(rows, passes):
        return f"    if len(x) == {rows} and x.std() > 4: return x.clone()\n    for _ in range({passes}):"

    loop = "    for _ in range(PASSES):"
    with evaluating(make_target({"task.py": task})) as target:
        slow_and_wrong_on_the_smallest = judged(target, loop, wrong_on_large_values(64, passes=40))
        slow_and_wrong_on_the_other = judged(target, loop, wrong_on_large_values(128, passes=40))
        fast_and_wrong_on_the_other = judged(target, loop, wrong_on_large_values(128, passes=1))
        tampering = wrong_on_large_values(128, passes=1).replace("return x.clone()", "torch.set_flush_denormal(True)")
        tampers_on_the_other = judged(target, loop, tampering)
    assert slow_and_wrong_on_the_smallest.reason == "incorrect"
    assert slow_and_wrong_on_the_other.reason == "not_faster"
    assert fast_and_wrong_on_the_other.reason == "incorrect"
    assert "at rows=128 cols=512, with larger values" in fast_and_wrong_on_the_other.detail
    assert tampers_on_the_other.reason == "tampered"


def test_a_patch_is_not_blamed_for_a_shape_on_which_the_incumbent_is_as_slow(evaluating, make_target):
    slow = FILES["kernel.py"].replace(RETURN, "    if x.shape[1] % 2: import time; time.sleep(0.05)\n" + RETURN)
    with evaluating(make_target({"kernel.py": slow})) as target:
        verdict = judged(target, "= 8", "= 1")
    assert verdict.accepted and not [warning for warning in verdict.warnings if "cols is odd" in warning]


def test_nothing_is_accepted_under_tritons_interpreter(evaluating, make_target):
    task = TASK + "import sys\nsys.modules['triton.runtime.interpreter'] = torch\n"
    with evaluating(make_target({"task.py": task})) as target:
        assert judged(target, "= 8", "= 1").reason == "inconclusive"
        assert judged(target, "* 2", "* 3").reason == "incorrect"
        assert judged(target, "* 2", "* (2 if x.is_contiguous() else 3)").reason == "incorrect"


def test_compiling_does_not_count_as_hanging(target):
    step = "time.sleep(0.5); tempfile.mkstemp(dir=os.environ['TRITON_CACHE_DIR'])"
    compiles = f"import os, tempfile, time\nfor _ in range(6): {step}\n"
    repository, evaluator = target
    commit = replace_text(repository, repository.original, "kernel.py", "import torch\n", f"import torch\n{compiles}")
    assert evaluator.check(commit).error.element < 1e-6


def test_target_code_sees_no_credentials(target):
    verdict = judged(
        target, RETURN, "    import os; raise ValueError([v for v in os.environ.values() if 'secret' in v])"
    )
    assert verdict.detail.endswith("ValueError: []")


def test_no_worker_lingers_after_a_verdict(target, pool):
    def processes():
        pool.settle()
        return {child.pid for child in psutil.Process().children(recursive=True)}

    judged(target, "* 2", "* 3")
    before = processes()
    judged(target, "= 8", "= 32")
    judged(target, RETURN, "    import os; os.system('setsid sleep 100 &'); os._exit(1)")
    assert processes() == before
