"""Captures one real program, and tests the targets that come of it."""

import importlib
import json
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from shutil import copytree
from types import SimpleNamespace

import pytest
import torch

from ratchet.agent import api
from ratchet.tools.target.config import load_target
from ratchet.tools.worker.protocol import Case
from ratchet.tools.worker.task import LoadedTask
from tests.support import commit_all, diff, fingerprint, git, ratchet, write_files

from .program import OPS, PROJECT

pytestmark = pytest.mark.worker

NAMES = ["rotate", "gate", "write_cache", "attend", "deviation", "dequantise", "nested", "project", "ragged"]
NAMES += ["two_ways", "in_child", "in_fork", "with_settings", "cached", "Norm", "Cube", "Maths.double", "layered"]
NAMES += ["mlp", "grouped"]
WITH_TARGETS = [*(f"zoo.ops:{name}" for name in NAMES), "torch.ops.zoo:triple", "main:own"]
WITHOUT_TARGETS = {
    "zoo.ops:never_called": "it was never called",
    "zoo.ops:takes_a_lock": "the argument lock cannot be stored: it is a lock",
    "zoo.ops:only_indices": "a patch could win by remembering",
    "zoo.ops:grows_a_list": "it changes an object, list or dict",
    "zoo.ops:misspelt": "zoo.ops defines no misspelt",
    "zoo.elsewhere:rotate": "the command never loaded zoo.elsewhere",
    "torch.ops.zoo:missing": "the command never registered that operator",
}


@pytest.fixture(scope="session")  # a process may come back to this file, and can register zoo's operators only once
def captured(tmp_path_factory):
    project = commit_all(write_files(tmp_path_factory.mktemp("mon projet é"), PROJECT))
    before = fingerprint(project)
    out = tmp_path_factory.mktemp("targets")
    options = [f"--function={function}" for function in [*WITH_TARGETS, *WITHOUT_TARGETS]]
    result = ratchet("capture", *options, "-o", out, "--json", "--", sys.executable, "main.py", cwd=project)
    printed = json.loads(result.stdout)
    details = {entry["name"]: entry for entry in printed["details"]}
    return SimpleNamespace(project=project, before=before, out=out, result=result, printed=printed, details=details)


@pytest.fixture(scope="module")
def loading(captured):
    """Loads a captured task into this process: `with loading(name) as task`."""

    @contextmanager
    def load(name):
        folder = captured.out / name
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RATCHET_RECORDING", str(folder / "recording"))
            yield LoadedTask("task.py", (folder / "task.py").read_text(), "cpu")

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(captured.project)
        patch.setattr(sys, "dont_write_bytecode", True)
        importlib.import_module("zoo.ops")
        yield load


def inputs(task, shape=0, seed=1):
    return task.make_inputs(Case(shape), seed)


def notes(captured, name):
    return "\n".join(captured.details[name]["notes"])


def test_every_called_function_gets_a_target(captured):
    assert [entry["function"] for entry in captured.printed["details"]] == WITH_TARGETS
    assert captured.printed["targets"] == [entry["target"] for entry in captured.printed["details"]]
    assert captured.result.returncode == 1  # since some functions got none


@pytest.mark.parametrize(("function", "cause"), WITHOUT_TARGETS.items())
def test_a_function_without_a_target_is_explained(captured, function, cause):
    (problem,) = [text for text in captured.printed["problems"] if text.startswith(f"No target for {function}:")]
    assert cause in problem


def test_the_checkout_is_unchanged(captured):
    assert fingerprint(captured.project) == captured.before


def test_recording_draws_none_of_the_programs_random_numbers(captured, tmp_path):
    copy = write_files(tmp_path, PROJECT)  # a plain run writes bytecode, and the captured project must stay unchanged
    plain = subprocess.run([sys.executable, "main.py"], cwd=copy, capture_output=True, text=True)
    assert plain.stdout.startswith("0.")
    assert plain.stdout in captured.result.stderr


@pytest.mark.parametrize("name", [name.split(".")[-1] for name in NAMES] + ["triple"])
def test_a_task_runs_on_all_its_shapes(loading, name):
    with loading(name) as task:
        for shape in range(len(task.module.SHAPES) + len(task.module.HIDDEN_SHAPES)):
            arguments = inputs(task, shape)
            result = task.run(arguments)
            assert (result is None) == (name == "write_cache")


def test_it_finds_the_source_and_its_test(captured):
    assert captured.details["rotate"]["edit"] == ["zoo/ops.py"]
    assert captured.details["rotate"]["op_test"] == ["tests/test_ops.py"]
    assert captured.details["own"]["edit"] == ["main.py"]
    assert load_target(captured.out / "rotate").repo == captured.project


def test_it_warns_of_a_script_that_runs_when_it_is_imported(captured):
    assert "The task imports main.py, which runs all of it each time." in notes(captured, "own")
    assert "The task imports" not in notes(captured, "rotate")


def test_a_count_of_tokens_is_varied_although_it_divides_a_width_but_a_count_of_groups_is_not(captured):
    assert "x_dim0" not in load_target(captured.out / "mlp").config.fixed
    assert "k_dim0" in load_target(captured.out / "grouped").config.fixed


def test_strides_are_kept(loading):
    with loading("rotate") as task:
        q, cos, _ = inputs(task)
    assert (q.shape, q.stride()) == ((4, 5, 16), (16, 64, 1))
    assert cos.is_contiguous()


def test_views_of_one_tensor_share_a_storage(loading):
    with loading("gate") as task:
        a, b, scale = inputs(task)
    assert a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
    assert (a.stride(), b.stride(), b.storage_offset(), scale) == ((32, 1), (32, 1), 16, 0.5)


def test_floats_are_redrawn_within_their_range(loading, captured):
    with loading("deviation") as task:
        (first,), (second,) = inputs(task, seed=1), inputs(task, seed=2)
    assert not torch.equal(first, second)
    assert first.min() >= 3
    assert "Always of one sign, so the other is not tried: variance." in notes(captured, "deviation")


def test_a_mask_stays_where_it_was(loading, captured):
    with loading("attend") as task:
        _, mask = inputs(task)
    assert torch.equal(mask, torch.full((8, 8), -1e9).triu(1))
    assert "a patch may rely on them: scores_dim0=8, mask." in notes(captured, "attend")


def test_indices_come_from_real_calls_and_some_are_held_back(loading):
    with loading("write_cache") as task:
        timed = {tuple(sorted(inputs(task, seed=seed)[2].tolist())) for seed in range(16)}
        hidden_shapes = range(1, 1 + len(task.module.HIDDEN_SHAPES))
        hidden = {tuple(sorted(inputs(task, shape)[2].tolist())) for shape in hidden_shapes}
    assert len(timed) > 1
    assert hidden
    assert not timed & hidden
    assert all(len(set(slots)) == 4 for slots in timed | hidden)


def test_packed_rows_are_real_ones_in_a_new_order(loading):
    with loading("dequantise") as task:
        draws = [inputs(task, seed=seed)[0] for seed in range(40)]
    rows = Counter(tuple(row) for packed in draws for row in packed.tolist())
    assert len({packed.numpy().tobytes() for packed in draws}) == len(draws)
    assert len(rows) <= 8 * 32


def test_the_task_names_the_modes_and_what_is_written(captured):
    def task(name):
        return (captured.out / name / "task.py").read_text()

    assert "with torch.inference_mode():" in task("rotate")
    assert 'with torch.autocast("cpu", torch.bfloat16):' in task("project")
    assert "# cache: written in place" in task("write_cache")
    assert ".requires_grad_()" in task("Cube")
    assert "private" not in task("nested")
    assert "weight" not in task("with_settings").partition("import torch")[2]


def test_many_shapes_become_a_few(loading, captured):
    with loading("ragged") as task:
        timed, hidden, weights = task.module.SHAPES, task.module.HIDDEN_SHAPES, task.module.WEIGHTS
    assert 2 <= len(timed) <= 6
    assert 10 <= len(hidden) <= 20
    assert sum(weights) == pytest.approx(1, abs=0.05)
    assert weights[-1] + weights[-2] > 2 * weights[0]


def test_git_ignores_the_recording(captured, tmp_path):
    tracked = git(commit_all(copytree(captured.out / "write_cache", tmp_path / "copy")), "ls-files")
    assert tracked.split() == ["ratchet.toml", "task.py"]


def test_a_second_capture_overwrites_nothing(captured, tmp_path):
    write_files(tmp_path, {"in_child/task.py": "mine"})
    code = "import torch, zoo.ops; zoo.ops.in_child(torch.randn(3, 7)); raise SystemExit(3)"
    arguments = ["--function", "zoo/ops.py:in_child", "-o", tmp_path, "--", sys.executable, "-c", code]
    result = ratchet("capture", *arguments, cwd=captured.project)
    assert result.returncode == 1
    assert "The command failed with exit code 3." in result.stderr
    assert f"Next: ratchet run {tmp_path / 'in_child-2'}" in result.stdout
    assert (tmp_path / "in_child/task.py").read_text() == "mine"


def patch(old, new):
    return diff(old, new, path="zoo/ops.py", text=OPS)


@pytest.mark.parametrize(
    ("name", "old", "wrong"),
    [
        ("rotate", "    return q * cos", "    q = q.as_strided(q.shape, q.contiguous().stride())\n    return q * cos"),
        ("write_cache", "cache[slots] = values", "cache[slots.sort().values] = values"),
        ("Cube", "return 3 * ctx", "return 2 * ctx"),
        ("Norm", " + self.eps)", " + 1e-3)"),
        ("two_ways", "else x.cos() + bias", "else x.cos()"),
    ],
)
def test_the_judge_refuses_a_wrong_patch(captured, shared_pool, monkeypatch, name, old, wrong):
    monkeypatch.setattr("ratchet.tools.judge.acceptance.is_promising", lambda *_: True)  # so that all checks are run
    (verdict,) = api.check(captured.out / name, patch(old, wrong))
    assert verdict.reason == "incorrect", verdict.detail


@pytest.mark.parametrize(
    ("name", "old", "right"),
    [
        ("deviation", "variance.sqrt()", "variance.clamp_min(0).sqrt()"),
        ("attend", "(scores + mask).softmax", "scores.masked_fill(mask < -1e8, -torch.inf).softmax"),
    ],
)
def test_a_patch_is_not_blamed_for_inputs_that_no_caller_makes(captured, shared_pool, monkeypatch, name, old, right):
    monkeypatch.setattr("ratchet.tools.judge.acceptance.is_promising", lambda *_: True)
    (verdict,) = api.check(captured.out / name, patch(old, right))
    assert verdict.speedup, verdict.detail
