"""Tests how a command's journals become a profile. The journals are made up, so they can be a GPU's."""

import json

import pytest
from pytest import approx

from ratchet.memory.errors import RatchetError
from ratchet.tools.capture.command import CommandEnding, UserCommand
from ratchet.tools.capture.recorder.journal import CALL_MARK, OVERHEAD_MARK, RUNNING_MARK
from ratchet.tools.hotspots import profile_command, profiling
from ratchet.tools.hotspots.roofline import CopyRoofline

from .traces import ADD, MUL, Trace, by_function

ROOFLINE = CopyRoofline([(0, 2), (1000, 12)])


@pytest.fixture
def profile_of(monkeypatch):
    def profile(events, trace=None, overhead=0):
        def run_recorded(command, functions, journals):
            window = {"event": "window", "file": "1.trace", "overhead": overhead, "python": "python"}
            if trace:
                trace.write(journals / "1.trace")
                events.append(window)
            (journals / "1.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in events))
            return CommandEnding(finished=True, seconds=1, problems=[])

        monkeypatch.setattr(profiling, "run_recorded", run_recorded)
        monkeypatch.setattr(profiling, "measure_roofline", lambda *_, **__: ROOFLINE)
        return profile_command(UserCommand(["program"]))

    return profile


def sampled(kind="steady", **seconds):
    return {"event": kind, "stacks": [[[f"ops:{name}"], time] for name, time in seconds.items()]}


def inspected(name, size=0, obstacle=None):
    return {"event": "call", "function": f"ops:{name}", "shape": "float32[4]", "size": size, "obstacle": obstacle}


def test_unsteady_time_and_the_first_tenth_are_left_out(profile_of):
    profile = profile_of([sampled("unsteady", load=50), sampled(warm=0.9), *[sampled(hot=0.75, cool=0.25)] * 9])
    assert {spot.function: spot.share for spot in profile.hotspots} == {"ops:hot": 0.75, "ops:cool": 0.25}
    assert profile.steady_seconds == 9


def test_without_a_steady_state_all_work_counts_and_a_note_says_so(profile_of):
    profile = profile_of([sampled("unsteady", once=1)])
    assert [(spot.function, spot.editable) for spot in profile.hotspots] == [("ops:once", True)]
    assert "No steady state" in profile.notes[0]


def test_a_command_without_samples_is_refused(profile_of):
    with pytest.raises(RatchetError, match="must import torch"):
        profile_of([])


def test_a_function_at_its_roofline_ranks_below_a_smaller_one_far_from_it(profile_of):
    trace = Trace()
    trace.operator(f"{CALL_MARK}ops:copy", 0, 102)
    trace.operator(f"{CALL_MARK}ops:slow", 200, 24)
    profile = profile_of([sampled(copy=8, slow=2), inspected("copy", 8500), inspected("slow", 400)], trace)
    assert [(spot.function, spot.gain) for spot in profile.hotspots] == [("ops:slow", approx(0.15)), ("ops:copy", 0)]


def test_what_was_seen_of_its_calls_decides_whether_a_function_is_editable(profile_of):
    events = [sampled(blocked=1, mixed=1, once=1, untraced=1), {"event": "repeated", "function": "ops:untraced"}]
    events += [inspected("blocked", obstacle="no tensor"), inspected("mixed", obstacle="no tensor"), inspected("mixed")]
    assert {spot.function: spot.reason for spot in profile_of(events).hotspots} == {
        "ops:blocked": "no tensor",
        "ops:mixed": None,
        "ops:once": "it was not seen to be called twice",
        "ops:untraced": None,
    }


def test_a_matrix_product_that_no_window_saw_is_no_gain(profile_of):
    stacks = [[["ops:head", "torch.nn.modules.linear:Linear.forward"], 9], [["ops:head"], 1]]
    assert by_function(profile_of([{"event": "steady", "stacks": stacks}]))["ops:head"].gain == approx(0.1)


def test_the_call_in_which_a_window_opened_does_not_lengthen_the_chain(profile_of):
    trace = Trace()
    for start, mark in ((0, RUNNING_MARK), (100, CALL_MARK)):
        trace.operator(f"{mark}ops:chain", start, 90)
        trace.operator("aten::sin", start + 1, 40)
        trace.operator("aten::cos", start + 45, 40)
    (chain,) = profile_of([sampled(chain=1), inspected("chain")], trace).hotspots
    assert (chain.calls, chain.fusable) == (1, 2)


def test_on_a_gpu_the_kernels_set_the_shares_and_the_samples_divide_the_idle_time(profile_of):
    trace = Trace()
    trace.operator(f"{CALL_MARK}ops:large", 0, 10)
    trace.launch(ADD, 1, runs_at=10, duration=50)
    trace.operator(OVERHEAD_MARK, 20, 10)
    trace.launch("inspection", 21, runs_at=60, duration=5)
    trace.operator(f"{CALL_MARK}ops:small", 110, 10)
    trace.launch(MUL, 111, runs_at=120, duration=10)
    events = [sampled(large=1, small=3), inspected("large"), inspected("small")]
    profile = profile_of(events, trace, overhead=65e-6 / 3)  # a third of the GPU's idle time
    assert (profile.device, profile.launch_share) == ("gpu", approx(0.4))
    assert {spot.function: spot.share for spot in profile.hotspots} == approx({"ops:large": 0.6, "ops:small": 0.4})


def test_tracing_outside_the_counted_gaps_does_not_cancel_the_time_lost_to_launches(profile_of):
    trace = Trace()
    trace.operator(OVERHEAD_MARK, 0, 4000)
    trace.operator(f"{CALL_MARK}ops:chain", 8000, 1000)
    for start in range(8000, 9000, 100):
        trace.launch(ADD, start, runs_at=start + 5, duration=10)
    profile = profile_of([sampled(chain=1), inspected("chain")], trace, overhead=4000e-6)
    assert 0.8 < profile.launch_share < 0.9


def test_a_gpu_that_waits_only_for_the_tracing_loses_nothing_to_launches(profile_of):
    trace = Trace()
    trace.operator(f"{CALL_MARK}ops:chain", 0, 1000)
    for start in range(0, 1000, 100):
        trace.launch(ADD, start, runs_at=start + 5, duration=90)
    profile = profile_of([sampled(chain=1), inspected("chain")], trace, overhead=150e-6)
    assert profile.launch_share == 0
