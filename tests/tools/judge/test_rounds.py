from dataclasses import replace
from types import SimpleNamespace

import pytest

from ratchet.tools.judge.plan import Plan
from ratchet.tools.judge.rounds import SCREENING_CALLS, batch_size, for_screening, time_shape

PLAN = Plan(shapes=[{"rows": 1}, {"rows": 2}], weights=[1, 1], sizes=[8, 16], max_calls=[100, 3], clock="graph")


class FakeWorker:
    """Notes when each request begins and ends."""

    def __init__(self, events):
        self.events = events

    def send(self, verb, **_):
        self.verb = verb
        self.events.append(f"{verb} begins")

    def wait(self):
        self.events.append(f"{self.verb} ends")

    def receive(self, _):
        self.wait()
        return {"sample": [[1.0]], "tampering": []}.get(self.verb, 1e-3)

    def ask(self, verb, kind=None, **_):
        self.send(verb)
        return self.receive(kind)

    do = ask

    def descendants(self):
        return []


def events_of_timing(clock):
    events = []
    oracle = SimpleNamespace(verify_timed=lambda *_: None)
    plan = replace(PLAN, clock=clock)
    time_shape(FakeWorker(events), FakeWorker(events), oracle=oracle, plan=plan, shape=0, seconds=1e-5)
    return events


def test_graphs_are_built_side_by_side_after_each_kernel_has_tuned_itself_alone():
    tuning = ["warm_up begins", "warm_up ends"] * 2
    building = ["prepare begins"] * 2 + ["prepare ends"] * 2
    assert events_of_timing("graph")[:8] == tuning + building


@pytest.mark.parametrize("clock", ["wall", "events"])
def test_other_batches_are_built_one_at_a_time(clock):
    assert events_of_timing(clock)[:4] == ["prepare begins", "prepare ends"] * 2


def test_only_graphs_are_shorter_in_screening():
    assert for_screening(PLAN).max_calls == [SCREENING_CALLS, 3]
    assert batch_size(PLAN, 0, seconds=1e-5)[0] >= 80
    assert for_screening(replace(PLAN, clock="wall")).max_calls == PLAN.max_calls
