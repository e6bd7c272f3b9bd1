"""Tests that the local evaluator takes the incumbent from each call, and what it caches between calls."""

import pytest

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.evaluator.diagnose import diagnose
from ratchet.tools.execution.launcher import WorkerLauncher
from ratchet.tools.execution.workspace import Workspace
from ratchet.tools.judge.judge import Judge
from ratchet.tools.judge.timing import TaskTimer
from ratchet.tools.source.patching import replace_text
from tests.support import FILES, write_files
from tests.tools.judge.test_command_target import FILES as COMMAND_TARGET


def record_calls(monkeypatch, owner, method):
    """Returns a list that gets the positional arguments, without `self`, of each call of a method."""
    calls = []
    real = getattr(owner, method)

    def recording(self, *arguments, **options):
        calls.append(arguments)
        return real(self, *arguments, **options)

    monkeypatch.setattr(owner, method, recording)
    return calls


@pytest.fixture
def scripted(evaluating, tmp_path):
    """An evaluator whose times are free of noise, and a function that makes an incumbent with given times."""
    files = COMMAND_TARGET | {"ratchet.toml": 'build = "sh -n kernel.sh"' + COMMAND_TARGET["ratchet.toml"]}
    with evaluating(write_files(tmp_path / "target", files)) as (repository, evaluator):

        def taking(microseconds):
            source = f"ANSWER=42\nSMALL={microseconds}\nLARGE={microseconds}0\n"
            commit = repository.commit(repository.original, {"kernel.sh": source})
            return Incumbent(commit=commit, seconds=evaluator.info.original.seconds)

        yield evaluator, taking


@pytest.fixture(scope="module")
def target(evaluating, tmp_path_factory):
    with evaluating(write_files(tmp_path_factory.mktemp("target"), FILES)) as opened:
        yield opened


def test_each_call_names_its_own_incumbent(scripted):
    evaluator, taking = scripted
    original = evaluator.info.original
    draft = taking(200).commit
    speedups = [evaluator.screen(incumbent, draft).timing.speedup for incumbent in (taking(400), original, taking(800))]
    assert speedups == pytest.approx([2, 0.5, 4], rel=0.02)
    assert evaluator.measure_total(taking(400)).timing.speedup == pytest.approx(0.25, rel=0.02)
    assert evaluator.info.original == original


def test_neither_an_accepted_patch_nor_the_original_is_built_again_as_the_incumbent(scripted, monkeypatch):
    evaluator, taking = scripted
    winner = taking(50)
    draft = taking(25)
    builds = record_calls(monkeypatch, Workspace, "build")
    assert evaluator.judge(evaluator.info.original, winner.commit).accepted
    assert evaluator.judge(winner, draft.commit).accepted
    assert evaluator.judge(evaluator.info.original, draft.commit).accepted
    assert [tree.commit for (tree,) in builds] == [winner.commit, draft.commit]


def test_an_incumbent_that_does_not_build_is_an_error_and_no_verdict(scripted):
    evaluator, taking = scripted
    draft = taking(50).commit
    with pytest.raises(RatchetError, match="the accepted patches no longer build") as failure:
        evaluator.judge(taking("("), draft)
    assert failure.type is RatchetError
    assert evaluator.judge(evaluator.info.original, draft).accepted


def test_batches_are_sized_by_the_incumbent_but_for_the_total_by_the_original(target, monkeypatch):
    repository, evaluator = target
    commit = replace_text(repository, repository.original, "kernel.py", "= 8", "= 1")
    incumbent = Incumbent(commit=commit, seconds=[1.0])
    measurements = record_calls(monkeypatch, TaskTimer, "pairs")
    evaluator.screen(incumbent, commit)
    total = evaluator.measure_total(incumbent)
    original_seconds = evaluator.info.original.seconds
    assert [arguments[2] for arguments in measurements] == [[1.0], original_seconds, original_seconds]
    assert len(total.pairs) == 6


def test_profiling_reuses_the_last_screening_but_screening_always_measures(target, monkeypatch):
    repository, evaluator = target
    original = evaluator.info.original
    draft = replace_text(repository, original.commit, "kernel.py", "= 8", "= 2")
    detour = replace_text(repository, original.commit, "kernel.py", "= 8", "= 3")
    same_files = replace_text(repository, detour, "kernel.py", "= 3", "= 2")
    screenings = record_calls(monkeypatch, Judge, "screen")

    evaluator.screen(original, draft)
    last = evaluator.screen(original, draft)
    assert len(screenings) == 2

    evidence = diagnose(evaluator, original, same_files).evidence
    assert len(screenings) == 2
    shown_us = next(row.value for row in evidence if row.name == "Time for a call")
    assert shown_us == pytest.approx(1e6 * original.seconds[0] / last.timing.speedup, abs=0.01)

    another_incumbent = Incumbent(commit=detour, seconds=original.seconds)
    diagnose(evaluator, another_incumbent, draft)
    diagnose(evaluator, another_incumbent, draft)
    assert len(screenings) == 3


def test_a_method_that_runs_is_named_with_its_class_and_its_file(target):
    repository, evaluator = target
    classes = "class Used:\n    def forward(self): ...\n\n\nclass Idle:\n    def forward(self): ...\n"
    calls_it = "\n_inner = wave\n\n\ndef wave(*arguments):\n    Used().forward()\n    return _inner(*arguments)\n"
    text = repository.read(repository.original, "kernel.py") + classes + calls_it
    used = evaluator.functions_used(repository.commit(repository.original, {"kernel.py": text}))
    assert {"Used.forward", "kernel.py:forward"} <= used and "Idle.forward" not in used


def test_one_worker_profiles_a_commit_that_has_been_timed_and_names_its_functions(target, monkeypatch):
    repository, evaluator = target
    original = evaluator.info.original
    draft = replace_text(repository, original.commit, "kernel.py", "= 8", "= 5")
    evaluator.screen(original, draft)
    diagnose(evaluator, original, draft, quick=True)
    workers = record_calls(monkeypatch, WorkerLauncher, "worker")
    assert evaluator.functions_used(draft)
    assert workers == []
