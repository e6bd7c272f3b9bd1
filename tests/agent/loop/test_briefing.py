"""Tests what a proposer is told: hints, plans, the budget, and where to search."""

import re
import time

import pytest

from ratchet.agent import api
from ratchet.agent.iteration.remaining import remaining
from ratchet.agent.loop import runner
from ratchet.agent.state.folder import RunFolder
from ratchet.agent.state.settings import Settings
from ratchet.agent.view import View
from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Usage
from ratchet.tools.common.errors import Rejection
from tests.agent.loop.test_controller import Script, edit, optimise, submitting  # noqa: F401
from tests.agent.runs import command
from tests.fake_evaluator import HARDWARE, FakeEvaluator
from tests.scripted_server import calls

pytestmark = pytest.mark.usefixtures("fake_evaluator")


def brief(run_dir, number):
    return (run_dir / f"iteration-{number:03}/brief.md").read_text()


def slower(passes, **words):
    def step(iteration):
        edit(iteration, "= 8", f"= {passes}")
        iteration.call("submit", {"summary": f"Use {passes} passes", **words})

    return step


def test_a_hint_stays_text_and_a_resume_keeps_replaces_or_removes_it(make_target, tmp_path):
    recording = tmp_path / "replay.jsonl"
    recording.write_text("".join(f'{{"iteration": {number}, "tool": "bench"}}\n' for number in range(1, 5)))
    hint = "Try {{ 7 * 7 }} and ${HOME}\n```\n# 100% é"
    run = api.run(make_target(), runs_dir=tmp_path, model=f"replay:{recording}", iterations=1, hint=hint)
    command("resume", run.run_dir, "--iterations", 2)
    command("resume", run.run_dir, "--iterations", 3, "--hint", "Split K \udcff")
    command("resume", run.run_dir, "--iterations", 4, "--hint", "")
    briefs = [brief(run.run_dir, number) for number in range(1, 5)]
    assert [f"````\n{hint}\n````" in text for text in briefs] == [True, True, False, False]
    assert "Split K" in briefs[2] and "From the engineer" not in briefs[3]


def test_a_plan_lasts_until_it_is_replaced_even_across_a_resume(optimise):  # noqa: F811
    run = optimise(slower(9, plan="Tile first"), slower(10))
    steps = Script(slower(11, plan="Fuse next"), slower(12))
    runner.resume_run(RunFolder(run.run_dir), View(stderr=True), steps, Settings(iterations=4))
    briefs = [brief(run.run_dir, number) for number in range(1, 5)]
    assert ["Tile first" in text for text in briefs] == [False, True, True, False] and "Fuse next" in briefs[3]


def test_a_run_opens_with_designs_and_restarts_on_a_plateau(optimise):  # noqa: F811
    run = optimise(*[slower(passes, hypothesis="A stale idea") for passes in range(9, 15)])
    briefs = [brief(run.run_dir, number) for number in range(1, 6)]
    assert "Design 1 of 2" in briefs[0] and "Design 2 of 2" in briefs[1] and "## Design" not in briefs[2]
    assert "restarts from the best" in briefs[3] and "A stale idea" in briefs[2] and "A stale idea" not in briefs[3]
    assert "Stay with the new direction" in briefs[4] and all("look at memory traffic" in text for text in briefs[3:])


def test_the_brief_says_what_is_left_and_tools_do_once_it_is_little(optimise):  # noqa: F811
    answers = []

    def spend(iteration):
        answers.append(iteration.call("read_kernel", {}))
        iteration.budget.request(lambda: (None, Usage(input_tokens=300)))
        answers.append(iteration.call("read_kernel", {}))
        submitting("= 8", "= 4")(iteration)

    run = optimise(spend, submitting("= 4", "= 2"), max_tokens=1000, max_hours=2)
    assert "Left: 1 iteration after this one; 120 min of 120 min; 1,000 of 1,000 tokens" in brief(run.run_dir, 1)
    assert "Left" not in answers[0] and "700 of 1,000 tokens. Submit soon" in answers[1]


def test_the_pace_is_that_of_the_last_iteration_and_its_verdict(optimise, monkeypatch):  # noqa: F811
    real_clock, real_judge, skipped = time.monotonic, FakeEvaluator.judge, []
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + sum(skipped))

    def think(iteration):
        skipped.append(300)
        submitting("= 8", "= 4")(iteration)

    def judge(*arguments):
        skipped.append(180)
        return real_judge(*arguments)

    monkeypatch.setattr(FakeEvaluator, "judge", judge)
    run = optimise(think, submitting("= 4", "= 2"))
    assert "The last iteration took" not in brief(run.run_dir, 1)
    assert "The last iteration took 5 min, and its verdict another 3 min." in brief(run.run_dir, 2)


@pytest.mark.parametrize(("hours", "seconds", "is_short"), [(0.5, 1400, False), (0.5, 1500, True), (8, 27_000, False)])
def test_time_is_short_only_near_its_end(hours, seconds, is_short):
    assert remaining(Settings(max_hours=hours), seconds, Usage(), Usage()).is_short == is_short


@pytest.mark.parametrize("without", [[], ["run_script"]])
def test_a_tool_can_be_switched_off_for_a_model_and_a_replay(make_target, tmp_path, server, monkeypatch, without):
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    server.script = [calls(("run_script", {"code": "this"})), calls(("submit", {"summary": "Nothing"}))]
    options = {"runs_dir": tmp_path / "runs", "iterations": 1}
    run = api.run(make_target(), model="openai/scripted", api_base=server.url, without=without, **options)
    assert ("run_script" in str(server.requests[0])) == (not without)
    assert ("no tool named run_script" if without else "ran this") in str(server.requests[1])

    for replayed_without in ([], "run_script"):
        again = api.run(run.target, model=f"replay:{run.run_dir}", without=replayed_without, **options)
        transcript = (again.run_dir / "iteration-001/transcript.jsonl").read_text()
        assert again.status == "completed" and ("ran this" in transcript) == (not without and not replayed_without)


def test_only_an_optional_tool_can_be_switched_off():
    with pytest.raises(RatchetError, match=r"--without is submit\. It takes run_script or search_notes"):
        Settings().changed(without=["submit"])


@pytest.mark.parametrize(
    ("faulty", "words"),
    [("# a race", "The draft itself fails (incorrect), so fix that"), ("PASSES = 1\n", "PASSES=1 fails (incorrect)")],
)
def test_tune_says_why_a_faster_setting_was_not_kept(optimise, monkeypatch, faulty, words):  # noqa: F811
    answers = []

    def check(evaluator, commit):
        if faulty in evaluator.repository.read(commit, "kernel.py"):
            raise Rejection("incorrect", "wrong on a hidden case")

    def tune(iteration):
        edit(iteration, "return y", "return y  # a race")
        answers.append(iteration.call("tune", {"knobs": {"PASSES": [1]}}))
        iteration.call("submit", {"summary": "Tuned"})

    monkeypatch.setattr(FakeEvaluator, "check", check)
    optimise(tune)
    assert "Faster, but failed a check: PASSES=1" in answers[0] and words in answers[0]


@pytest.mark.parametrize(
    ("device", "toolchain", "offered"),
    [
        ("cpu", {"c++": "gcc 12"}, "C++"),
        ("cuda", {"c++": "gcc 12", "cuda": "13.0"}, "Triton or CUDA"),
        ("cuda", {"c++": "gcc 12", "hip": "7.0"}, "Triton or HIP"),
        ("cpu", {}, None),
    ],
)
def test_a_pytorch_targets_brief_says_which_native_code_it_may_carry(optimise, monkeypatch, device, toolchain, offered):  # noqa: F811
    hardware = HARDWARE.model_copy(update={"device": device, "toolchain": toolchain})
    monkeypatch.setattr("tests.fake_evaluator.HARDWARE", hardware)
    text = brief(optimise(submitting("= 8", "= 4")).run_dir, 1)
    assert re.findall(r"may also carry (.*?)\. Build", text) == ([offered] if offered else [])


@pytest.mark.parametrize("without", [[], ["search_notes"]])
def test_the_brief_says_if_searching_the_notes_is_futile(optimise, without):  # noqa: F811
    text = brief(optimise(submitting("= 8", "= 4"), without=without).run_dir, 1)
    assert ("search_notes will find little" in text) == (not without)


@pytest.mark.parametrize(
    ("limits", "ending"), [({"max_hours": 2}, " s. Left: 120 min of 120 min.]"), ({}, "then submit.")]
)
def test_a_measurement_says_what_is_left_if_the_run_has_a_limit(optimise, limits, ending):  # noqa: F811
    answers = []

    def measure(iteration):
        edit(iteration, "= 8", "= 4")
        answers.append(iteration.call("bench", {}))
        iteration.call("submit", {"summary": "Fewer passes"})

    optimise(measure, **limits)
    assert answers[0].endswith(ending)


def test_the_brief_lists_the_first_tensors_and_counts_the_rest(optimise, monkeypatch):  # noqa: F811
    real_init = FakeEvaluator.__init__

    def init(self, *arguments):
        real_init(self, *arguments)
        self.info = self.info.model_copy(update={"tensors": [f"[{index}]: float32 (8,)" for index in range(43)]})

    monkeypatch.setattr(FakeEvaluator, "__init__", init)
    assert "- [39]: float32 (8,)\n- and 3 more\n" in brief(optimise(submitting("= 8", "= 4")).run_dir, 1)
