"""Tests the loop with a fake evaluator, and with proposers that are plain functions."""

import json
import threading
from contextlib import nullcontext

import pytest

from ratchet.agent.loop import runner
from ratchet.agent.loop.journal import Journal
from ratchet.agent.proposers.base import Proposer
from ratchet.agent.state.folder import RunFolder
from ratchet.agent.state.settings import Settings
from ratchet.agent.state.status import describe, table
from ratchet.agent.view import View
from ratchet.tools.common.errors import HarnessError
from ratchet.tools.evaluator.interface import Evaluator
from ratchet.tools.evaluator.pool import EvaluatorPool, PoolMember
from ratchet.tools.target.config import load_target
from tests.fake_evaluator import FakeEvaluator

pytestmark = pytest.mark.usefixtures("fake_evaluator")
PATIENCE_SECONDS = 20


class Script(Proposer):
    """Gives each iteration to the next of its functions."""

    name = "script"
    uses_model = True

    def __init__(self, *steps):
        self._steps = list(steps)

    def propose(self, iteration):
        self._steps.pop(0)(iteration)


def edit(iteration, old, new):
    assert "Applied" in iteration.call("apply_patch", {"path": "kernel.py", "old": old, "new": new})


def submitting(old, new):
    def step(iteration):
        edit(iteration, old, new)
        iteration.call("submit", {"summary": new})

    return step


@pytest.fixture
def optimise(make_target, tmp_path):
    def optimise(*steps, **options):
        settings = Settings(**{"iterations": len(steps)} | options)
        return runner.start(load_target(make_target()), settings, tmp_path / "runs", View(stderr=True), Script(*steps))

    return optimise


def test_the_fake_has_every_method_of_the_interface():
    methods = {name for name in vars(Evaluator) if not name.startswith("_")} - {"info"}
    assert "judge" in methods and methods <= vars(FakeEvaluator).keys()


def test_each_iteration_starts_from_the_last_win(optimise):
    run = optimise(submitting("= 8", "= 4"), submitting("= 4", "= 6"), submitting("= 4", "= 1"))
    assert [experiment.verdict.speedup for experiment in run.experiments] == pytest.approx([2, 4 / 6, 4])
    assert [experiment.base_commit for experiment in run.experiments[1:]] == [run.commits[0]] * 2
    assert (run.status, run.overall.speedup) == ("completed", pytest.approx(8))


def test_one_conversation_reads_and_edits_while_another_waits_for_a_measurement(optimise, monkeypatch):
    both_begun = threading.Barrier(2, timeout=PATIENCE_SECONDS)
    measuring = threading.Event()
    other_has_edited = threading.Event()
    overlapped = []
    real_check = FakeEvaluator.check

    def slow_check(self, commit):
        measuring.set()
        overlapped.append(other_has_edited.wait(PATIENCE_SECONDS))
        return real_check(self, commit)

    def measure(iteration):
        both_begun.wait()
        iteration.call("run_op_test", {})
        submitting("= 8", "= 4")(iteration)

    def read_and_edit(iteration):
        both_begun.wait()
        assert measuring.wait(PATIENCE_SECONDS)
        assert "PASSES = 8" in iteration.call("read_kernel", {"path": "kernel.py"})
        edit(iteration, "import torch", "import torch  # tensors")
        other_has_edited.set()
        iteration.call("submit", {"summary": "A comment"})

    monkeypatch.setattr(FakeEvaluator, "check", slow_check)
    run = optimise(measure, read_and_edit, conversations=2)
    assert overlapped[0] and (run.status, run.iterations, run.accepted) == ("completed", 2, 1)


def test_a_rebased_draft_is_recorded_whole_before_its_submission(optimise):
    both_begun = threading.Barrier(2, timeout=PATIENCE_SECONDS)
    first_recorded = threading.Event()

    def win(iteration):
        both_begun.wait()
        submitting("= 8", "= 4")(iteration)

    def late(iteration):
        edit(iteration, "return y", "return y  # done")
        both_begun.wait()
        assert first_recorded.wait(PATIENCE_SECONDS)
        iteration.call("submit", {"summary": "A comment"})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Script, "reflect", lambda *_: first_recorded.set() or "")
        run = optimise(win, late, conversations=2)
    calls = [json.loads(line) for line in (run.run_dir / "replay.jsonl").read_text().splitlines()]
    draft, submission = (call for call in calls if call["iteration"] == 2)
    assert draft["arguments"]["reset"] and "+    return y  # done" in draft["arguments"]["patch"]
    assert submission["tool"] == "submit" and run.experiments[1].base_commit == run.commits[0]


@pytest.mark.parametrize(("count", "judged"), [(1, "= 4"), (2, "= 2")])
def test_a_fault_of_the_machine_costs_no_iteration_and_its_draft_gets_one_more_try(
    optimise, monkeypatch, count, judged
):
    faults = [HarnessError("the GPU fell off the bus")] * count
    real_judge = FakeEvaluator.judge

    def judge(self, incumbent, commit):
        if faults:
            raise faults.pop()
        return real_judge(self, incumbent, commit)

    monkeypatch.setattr(FakeEvaluator, "judge", judge)
    run = optimise(submitting("= 8", "= 4"), submitting("= 8", "= 2"), iterations=1)
    assert [(experiment.iteration, experiment.summary) for experiment in run.experiments] == [(1, judged)]
    assert "fell off the bus" in (run.run_dir / "errors.log").read_text()


@pytest.fixture
def stopped_in_the_verdict(optimise, monkeypatch):
    """The folder of a run that was stopped while its second draft was being judged."""
    real_judge = FakeEvaluator.judge

    def judge(self, incumbent, commit):
        if incumbent != self.info.original:
            raise KeyboardInterrupt
        return real_judge(self, incumbent, commit)

    def second(iteration):
        iteration.proposer = "the fallback"
        edit(iteration, "= 4", "= 3")
        edit(iteration, "= 3", "= 1")
        iteration.call("submit", {"summary": "One repeat", "plan": "Go on."})

    with monkeypatch.context() as patch:
        patch.setattr(FakeEvaluator, "judge", judge)
        run = optimise(submitting("= 8", "= 4"), second)
    assert (run.status, run.iterations) == ("stopped", 1)
    return RunFolder(run.run_dir)


def test_a_resume_judges_a_submitted_draft_without_asking_the_model_again(stopped_in_the_verdict):
    iteration = stopped_in_the_verdict.path / "iteration-002"
    (iteration / "brief.md").write_text("what the model was told")
    run = runner.resume_run(stopped_in_the_verdict, View(stderr=True), Script())
    last = run.experiments[-1]
    assert (run.status, run.iterations, run.plan) == ("completed", 2, "Go on.")
    assert (last.summary, last.proposer, last.verdict.speedup) == ("One repeat", "the fallback", pytest.approx(4))
    assert (iteration / "brief.md").read_text() == "what the model was told"
    assert not list(run.run_dir.glob("*/submitted.json"))


def test_a_submitted_draft_for_another_incumbent_is_not_judged(stopped_in_the_verdict):
    file = stopped_in_the_verdict.path / "iteration-002" / "submitted.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_commit": "0" * 40}))
    run = runner.resume_run(stopped_in_the_verdict, View(stderr=True), Script(submitting("= 4", "= 2")))
    assert run.experiments[-1].summary == "= 2"


def test_a_damaged_submitted_draft_is_named_and_does_not_block_the_next_resume(stopped_in_the_verdict):
    (stopped_in_the_verdict.path / "iteration-002" / "submitted.json").write_text("{")
    run = runner.resume_run(stopped_in_the_verdict, View(stderr=True), Script())
    assert run.status == "failed" and "submitted.json is damaged" in run.note
    run = runner.resume_run(stopped_in_the_verdict, View(stderr=True), Script(submitting("= 4", "= 2")))
    assert (run.status, run.iterations) == ("completed", 2)


def test_a_fault_that_persists_fails_the_run(optimise):
    run = optimise(*[lambda _: 1 / 0] * 9)
    assert (run.status, run.iterations) == ("failed", 0) and "after 3 consecutive failures" in run.note


def test_ctrl_c_in_a_measurement_stops_the_run_and_its_threads(optimise, monkeypatch):
    threads = []

    def measure(iteration):
        threads.append(threading.current_thread())
        iteration.call("bench", {})

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(FakeEvaluator, "screen", interrupt)
    run = optimise(measure)
    threads[0].join(PATIENCE_SECONDS)
    assert not threads[0].is_alive() and RunFolder(run.run_dir).load().status == "stopped"


def test_no_other_verdict_overwrites_one_whose_recording_failed(optimise, monkeypatch):
    both_begun = threading.Barrier(2, timeout=PATIENCE_SECONDS)
    real_apply = Journal.apply
    failed = []

    def apply(self, pending):
        if not failed:
            failed.append(pending.experiment.id)
            raise ValueError("an odd write")
        real_apply(self, pending)

    def step(iteration):
        both_begun.wait()
        submitting("= 8", "= 4")(iteration)

    monkeypatch.setattr(Journal, "apply", apply)
    run = optimise(step, step, conversations=2)
    assert run.status == "failed" and [experiment.id for experiment in run.experiments] == failed


def test_a_win_that_another_device_overtook_is_judged_again(optimise, monkeypatch):
    both_judging = threading.Barrier(2, timeout=PATIENCE_SECONDS)

    class MeetingEvaluator(FakeEvaluator):
        def judge(self, incumbent, commit):
            if incumbent.commit == self.repository.original:
                both_judging.wait()
            return super().judge(incumbent, commit)

    def open_pool(repository, *_):
        return nullcontext(EvaluatorPool([PoolMember(MeetingEvaluator(repository)) for _ in range(2)]))

    monkeypatch.setattr(runner, "open_evaluator", open_pool)
    run = optimise(submitting("= 8", "= 2"), submitting("= 8", "= 2  # the same gain"))
    first, second = run.experiments
    assert (first.verdict.reason, second.verdict.reason) == ("faster", "not_faster")
    assert (second.base_commit, second.parent) == (run.commits[0], first.id)


def test_counters_are_collected_only_once_an_attempt_has_failed(optimise, monkeypatch):
    quick = []
    profile = FakeEvaluator.profile

    def note(evaluator, incumbent, commit, request):
        quick.append(request.quick)
        return profile(evaluator, incumbent, commit, request)

    monkeypatch.setattr(FakeEvaluator, "profile", note)
    optimise(submitting("= 8", "= 4"), submitting("= 4", "= 6"), submitting("= 4", "= 5"))
    assert quick == [True, True, True, False]  # the first brief, the win's review notes, and two more briefs


def test_the_report_and_status_show_where_the_time_went(optimise):
    run = optimise(submitting("= 8", "= 4"))
    assert run.time_spent.timing >= 1 and run.time_spent.model > 0
    shares = str(run.time_spent)
    assert shares in table([describe(RunFolder(run.run_dir))], run.run_dir.parent)
    assert all(shares in (run.run_dir / name).read_text() for name in ("REPORT.md", "report.html"))


def test_the_draft_itself_uses_up_none_of_the_tuners_trials(optimise):
    answers = []

    def tune(iteration):
        edit(iteration, "= 8", "= 6")
        answers.append(iteration.call("tune", {"knobs": {"PASSES": [7, 9, 10]}, "trials": 3}))
        iteration.call("submit", {"summary": "tuned"})

    optimise(tune)
    assert all(f"{label}: " in answers[0] for label in ("the draft as it is", "PASSES=7", "PASSES=9", "PASSES=10"))


def test_the_tuner_measures_in_batches_where_the_evaluator_offers_them(optimise, monkeypatch):
    answers = []

    def tune(iteration):
        evaluator = iteration.context.evaluator
        evaluator.info = evaluator.info.model_copy(update={"batch_size": 3})
        answers.append(iteration.call("tune", {"knobs": {"PASSES": [1, 2, 4, 16, 64]}, "trials": 5}))
        answers.append([len(batch) for batch in evaluator.batches])
        iteration.call("submit", {"summary": "tuned"})

    run = optimise(tune)
    answer, batch_sizes = answers
    assert sum(batch_sizes) == 5 and batch_sizes[0] == 3
    assert "PASSES=64: about 0.1" in answer and "dropped after a few calls" in answer
    assert run.speedup == pytest.approx(8)
