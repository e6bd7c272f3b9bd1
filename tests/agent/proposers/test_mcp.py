"""Tests runs that an MCP client drives, with a fake evaluator and without the protocol."""

import pytest

from ratchet.agent.loop import runner
from ratchet.agent.proposers.mcp import SOURCE_CHANGED, ClientProposer, ClientRequest
from ratchet.agent.state.settings import Settings
from ratchet.agent.view import View
from ratchet.tools.common.errors import HarnessError, OutOfMemory
from ratchet.tools.target.config import load_target
from tests.fake_evaluator import FakeEvaluator

READ = ("read_kernel", {"path": "kernel.py"})


def attempt(old, new, **submission):
    return ("apply_patch", {"path": "kernel.py", "old": old, "new": new}), ("submit", {"summary": new, **submission})


@pytest.fixture
def drive(fake_evaluator, make_target, tmp_path):
    """Makes these calls in a new run, and returns the run and the replies."""

    def drive(*calls):
        proposer = ClientProposer()
        requests = [ClientRequest(*call) for call in calls]
        for request in [*requests, None]:
            proposer.requests.put(request)
        settings = Settings(model=proposer.name)
        run = runner.start(load_target(make_target()), settings, tmp_path / "runs", View(stderr=True), proposer)
        return run, [request.reply.result(timeout=0) for request in requests]

    return drive


def test_a_second_run_starts_warm_and_tells_the_client_once(drive):
    _, replies = drive(*attempt("= 8", "= 2"), READ)
    assert replies[1].verdict["reason"] == "faster" and not any(SOURCE_CHANGED in reply.text for reply in replies)

    run, (first, second) = drive(READ, READ)
    assert [experiment.origin for experiment in run.wins] == ["warm_start"]
    assert first.text == f"{SOURCE_CHANGED}\n{second.text}" and "PASSES = 2" in second.text


def test_a_restructuring_is_continued(drive):
    _, replies = drive(*attempt("= 8", "= 9", restructuring=True), ("brief", {}), READ)
    assert "3 iterations left" in replies[2].text and "PASSES = 9" in replies[3].text


def test_a_known_rejection_is_answered_from_history(drive):
    run, replies = drive(*attempt("* 2", "* 3"), *attempt("* 2", "* 3"))
    assert replies[3].verdict["recalled"] == run.experiments[0].id


def test_the_client_hears_why_its_submission_got_no_verdict(drive, monkeypatch):
    def judge(*_):
        raise HarnessError("the GPU fell off the bus")

    monkeypatch.setattr(FakeEvaluator, "judge", judge)
    run, (_, submitted, source) = drive(*attempt("= 8", "= 2"), READ)
    assert submitted.failed and "fell off the bus" in submitted.text
    assert "PASSES = 8" in source.text and not run.experiments


def test_a_lack_of_memory_in_a_tool_keeps_the_draft(drive, monkeypatch):
    def check(*_):
        raise OutOfMemory("Tried to allocate 12345 bytes")

    monkeypatch.setattr(FakeEvaluator, "check", check)
    patch, submit = attempt("= 8", "= 2")
    run, (_, tested, _) = drive(patch, ("run_op_test", {}), submit)
    assert "out of memory" in tested.text and "12345" not in tested.text
    assert run.accepted == 1
