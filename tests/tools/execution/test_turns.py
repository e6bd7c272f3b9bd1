from types import SimpleNamespace

import pytest

from ratchet.tools.common.stopwatch import Stopwatch
from ratchet.tools.devices import locks
from ratchet.tools.devices.queue import DeviceQueue
from ratchet.tools.execution import turns as turns_module
from ratchet.tools.execution.turns import TurnTaker


@pytest.fixture
def events():
    return []


@pytest.fixture
def queue(tmp_path, monkeypatch, events):
    monkeypatch.setattr(locks, "LOCK_FOLDER", tmp_path)
    queue = DeviceQueue("test", memory=0)
    wait_for_turn = queue.wait_for_turn

    def note_ticket(*, exclusive, **options):
        events.append("exclusive" if exclusive else "shared")
        return wait_for_turn(exclusive=exclusive, **options)

    monkeypatch.setattr(queue, "wait_for_turn", note_ticket)
    return queue


@pytest.fixture
def turns(queue, events):
    occupant = SimpleNamespace(
        is_busy=lambda: False, vacate=lambda: events.append("vacate"), resume=lambda: None, check_open=lambda: None
    )
    return TurnTaker(queue, occupant, Stopwatch(), lambda: None)


def test_work_after_a_measurement_does_not_queue_again_within_the_slice(turns, events, monkeypatch):
    monkeypatch.setattr(turns_module, "SLICE_SECONDS", 3600)
    with turns.turn(exclusive=False):
        turns.measure(lambda: events.append("first"))
        turns.before_request()
        turns.measure(lambda: events.append("second"))
    assert events == ["shared", "vacate", "exclusive", "first", "vacate", "second", "vacate"]
    assert not turns.held


def test_work_after_a_measurement_shares_the_device_once_the_slice_is_over(turns, queue, events, monkeypatch):
    with turns.turn(exclusive=False):
        turns.measure(lambda: None)
        events.clear()
        monkeypatch.setattr(turns_module, "SLICE_SECONDS", 0)
        waiters = iter([True, False])
        monkeypatch.setattr(queue, "has_waiters", lambda: next(waiters))
        turns.before_request()
        turns.measure(lambda: events.append("measured"))
    assert events == ["vacate", "shared", "vacate", "exclusive", "measured", "vacate"]


def test_a_check_inside_a_measurement_keeps_the_device_alone(turns, queue, events, monkeypatch):
    monkeypatch.setattr(turns_module, "SLICE_SECONDS", 0)
    monkeypatch.setattr(queue, "has_waiters", lambda: True)
    with turns.turn(exclusive=True), turns.turn(exclusive=False):
        turns.before_request()
        turns.give_way()
    assert events == ["exclusive", "vacate", "exclusive", "vacate"]


def test_a_failed_measurement_leaves_the_queue_empty(turns, tmp_path):
    with pytest.raises(ZeroDivisionError), turns.turn(exclusive=False):
        turns.measure(lambda: 1 / 0)
    assert list(tmp_path.glob("*.queue/*")) == []
