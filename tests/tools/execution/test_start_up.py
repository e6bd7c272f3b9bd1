"""Machines on which workers cannot be forked or frozen, or on which few of them may be alive."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.errors import HarnessError
from ratchet.tools.evaluator.local import LocalDevice, open_device
from ratchet.tools.execution.start_up import probe_start_up
from ratchet.tools.execution.worker_client import StartMethod, Worker
from ratchet.tools.execution.worker_pool import WorkerPool
from ratchet.tools.source.patching import replace_text
from ratchet.tools.source.repository import scratch_repository
from ratchet.tools.target.config import load_target
from tests.support import write_files


def probe(*, forked, fresh, try_profiler=True):
    """Probes with workers that behave as told: `works`, `fails`, `blind` or `dies frozen`."""

    def start(method):
        behaviour = forked if method.forked else fresh

        def ask(*_, **__):
            if behaviour == "fails":
                raise HarnessError("HIP error: no device")
            return behaviour != "blind"

        def do(*_, **__):
            if behaviour == "dies frozen":
                raise HarnessError("queue lost")

        return SimpleNamespace(ask=ask, do=do, close=lambda: None)

    return probe_start_up(start, "cuda", try_profiler=try_profiler)


@pytest.mark.parametrize(
    ("forked", "fresh", "method", "words"),
    [
        ("works", "fails", StartMethod(), []),
        ("fails", "works", StartMethod(forked=False), ["forked one fails (HIP error: no device)"]),
        ("fails", "blind", StartMethod(forked=False), ["forked one fails"]),
        ("blind", "works", StartMethod(forked=False), ["shows no kernels"]),
        ("blind", "blind", StartMethod(), []),
        ("dies frozen", "works", StartMethod(frozen=False), ["not frozen between requests"]),
    ],
)
def test_the_best_way_that_works_is_chosen_and_a_fallback_is_named(forked, fresh, method, words):
    start_up = probe(forked=forked, fresh=fresh)
    assert start_up.method == method
    for expected, note in zip(words, [*start_up.notes, *start_up.caveats], strict=True):
        assert expected in note


def test_a_device_that_no_worker_can_use_is_an_error_with_the_cause():
    with pytest.raises(RatchetError, match=r"no worker can use the device.*HIP error: no device"):
        probe(forked="fails", fresh="fails")


def judge_edits(device, folder, *edits):
    with scratch_repository(load_target(folder)) as repository, device.evaluator(repository) as evaluator:
        commits = [replace_text(repository, repository.original, "kernel.py", *edit) for edit in edits]
        return evaluator.info, [evaluator.judge(evaluator.info.original, commit) for commit in commits]


@pytest.mark.worker
def test_where_a_forked_worker_fails_fresh_ones_reach_the_verdict(make_target, tmp_path, monkeypatch):
    # In the fork server alone, this breaks what a child needs, as a GPU runtime does that cannot survive a fork.
    script = (
        "import os, sys\n"
        "def break_child():\n"
        "    sys.modules['ratchet_worker.server'].WorkerProcess.warm = None\n"
        "if sys.orig_argv[1].endswith('start.py') and sys.orig_argv[2].isdigit():\n"
        "    os.register_at_fork(after_in_child=break_child)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(write_files(tmp_path / "site", {"sitecustomize.py": script})))
    monkeypatch.setattr("ratchet.tools.judge.preflight.PAIRS_PER_LOOK", 2)  # each new interpreter takes seconds
    with open_device(Path(sys.executable), "cpu", {}, lambda _: None, [tmp_path]) as device:
        info, (verdict,) = judge_edits(device, make_target(), ("* 2", "* 3"))
    assert verdict.reason == "incorrect" and "output" in verdict.detail
    assert any("Each worker starts a new interpreter" in line for line in info.summary)


@pytest.mark.worker
def test_where_a_frozen_worker_fails_an_accepted_patch_says_so(make_target, tmp_path, monkeypatch):
    do = Worker.do

    def die_if_frozen(worker, verb, **arguments):
        if verb == "warm":
            raise HarnessError("queue lost")
        do(worker, verb, **arguments)

    monkeypatch.setattr(Worker, "do", die_if_frozen)
    with open_device(Path(sys.executable), "cpu", {}, lambda _: None, [tmp_path]) as device:
        _, (fast, wrong) = judge_edits(device, make_target(), ("= 8", "= 1"), ("* 2", "* 3"))
    assert (fast.reason, wrong.reason) == ("faster", "incorrect")
    assert any("not frozen between requests" in warning for warning in fast.warnings)


def test_on_amd_at_most_four_workers_are_alive_and_one_between_verdicts(pool, make_target, monkeypatch):
    """A timed process takes up to 4 of the 24 queues that an AMD GPU has for all processes."""
    monkeypatch.setattr(WorkerPool, "has_few_queues", True)
    monkeypatch.setattr(pool, "start_up", pool.__dict__.get("start_up") or probe(forked="works", fresh="works"))
    workers = []
    alive_counts = []
    create = Worker.__init__

    def count(worker, *arguments):
        create(worker, *arguments)
        workers.append(worker)
        alive_counts.append(sum(other.alive for other in workers))

    monkeypatch.setattr(Worker, "__init__", count)
    with scratch_repository(load_target(make_target())) as repository, LocalDevice(pool).evaluator(repository) as judge:
        faster = replace_text(repository, repository.original, "kernel.py", "= 8", "= 1")
        assert judge.judge(judge.info.original, faster).accepted
        assert sum(worker.alive for worker in workers) == 1
    assert max(alive_counts) == 4


def test_on_amd_retired_workers_end_before_a_measurement_that_follows_shared_work(pool, monkeypatch):
    monkeypatch.setattr(WorkerPool, "has_few_queues", True)
    events = []
    with pool.lock(exclusive=False):
        monkeypatch.setattr(pool, "_has_dying_workers", False)
        monkeypatch.setattr(pool, "settle", lambda: events.append("settled"))
        pool.measure(lambda: events.append("measured"))
    assert events == ["settled", "measured"]


def test_workers_start_under_a_python_that_lacks_memfd_create_as_condas_does(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    with open_device(Path(sys.executable), "cpu", {}, lambda _: None) as device:
        assert device.hardware.device == "cpu"
