"""Running out of memory, as imitated by code that raises torch's error."""

import pytest

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.errors import OutOfMemory
from ratchet.tools.execution.turns import TurnTaker
from ratchet.tools.execution.worker_client import Worker
from ratchet.tools.judge import timing
from ratchet.tools.source.patching import replace_text
from tests.support import KERNEL, TASK

FAIL = "raise RuntimeError(f'CUDA out of memory. Tried to allocate {x.numel()} bytes')"
# The first process to get here fails, as if another run had held the memory just then.
ONCE = "not os.path.exists(mark := os.environ['TMPDIR'] + '/failed') and open(mark, 'w')"


def failing(condition):
    return KERNEL.replace("    for _ in", f"    import os\n    if {condition}: {FAIL}\n    for _ in")


def test_a_passing_shortage_costs_preflight_no_case(evaluating, make_target):
    with evaluating(make_target({"kernel.py": failing(f"len(x) > 200 and {ONCE}")})) as (_, evaluator):
        assert not [line for line in evaluator.info.summary if "memory" in line or "original fails" in line]


def test_a_case_that_never_fits_is_dropped_for_that_reason(evaluating, make_target):
    with evaluating(make_target({"kernel.py": failing("len(x) > 200")})) as (_, evaluator):
        summary = "\n".join(evaluator.info.summary)
    assert "runs out of memory" in summary and "original fails (" not in summary


def test_a_visible_shape_that_never_fits_is_not_blamed_on_the_original(evaluating, make_target):
    with pytest.raises(RatchetError, match="the device ran out of memory at rows=64 cols=512;") as raised:
        evaluating(make_target({"kernel.py": failing("True")})).__enter__()
    assert "original fails" not in str(raised.value)


def test_a_shape_that_fits_once_but_not_in_a_pair_is_named(evaluating, make_target, monkeypatch):
    def time_shape(*_, **__):
        raise OutOfMemory("CUDA out of memory")

    monkeypatch.setattr(timing, "time_shape", time_shape)
    with pytest.raises(OutOfMemory, match="while timing rows=64 cols=512;"):
        evaluating(make_target()).__enter__()


def test_no_batch_is_held_when_another_run_may_take_its_turn(evaluating, make_target, monkeypatch):
    holding = set()
    held_after_measuring = []
    send = Worker.send
    measure = TurnTaker.measure

    def watched_send(worker, verb, **arguments):
        if verb == "prepare":
            holding.add(worker)
        if verb == "release":
            holding.discard(worker)
        send(worker, verb, **arguments)

    def watched_measure(turns, work):
        result = measure(turns, work)
        held_after_measuring.append(sum(worker.alive for worker in holding))
        return result

    monkeypatch.setattr(Worker, "send", watched_send)
    monkeypatch.setattr(TurnTaker, "measure", watched_measure)
    with evaluating(make_target()) as (repository, evaluator):
        original = evaluator.info.original
        settings = [replace_text(repository, original.commit, "kernel.py", "= 8", new) for new in ("= 4", "= 2")]
        evaluator.screen(original, settings[0])
        evaluator.screen_batch(original, settings, [1.0])
        evaluator.baselines(original, ["roofline"])
    assert set(held_after_measuring) == {0}


def test_a_candidate_is_blamed_only_if_it_runs_out_with_the_device_alone(evaluating, make_target):
    with evaluating(make_target()) as (repository, evaluator):

        def judge(condition):
            slower = failing(condition).replace("= 8", "= 32")
            commit = replace_text(repository, repository.original, "kernel.py", KERNEL, slower)
            return evaluator.judge(evaluator.info.original, commit)

        assert judge(ONCE).reason == "not_faster"
        greedy = judge("len(x) != 64")
    assert (greedy.reason, greedy.detail) == ("crashed", "it runs out of memory, even with the device to itself")


def test_a_huge_case_that_no_longer_fits_is_skipped_with_a_warning(evaluating, make_target):
    """The task makes the case possible on a CPU, at a small size. Only the patch finds the memory gone."""
    setup = (
        "from ratchet_worker import placement\n"
        "placement.DISTANT_OFFSET = 1 << 20\n"
        "placement.has_room_for_distant = lambda tensor: True\n"
    )
    with evaluating(make_target({"task.py": setup + TASK})) as (repository, evaluator):
        patched = failing("x.numel() * 4 < 1 << 20 <= x.stride(0) * len(x)")
        result = evaluator.check(replace_text(repository, repository.original, "kernel.py", KERNEL, patched))
        assert evaluator.check(repository.original).warnings == []
    (warning,) = result.warnings
    assert "2^31" in warning and "too little of the GPU's memory" in warning
