import pytest

from ratchet.tools.judge.judge import judge_at


@pytest.fixture
def on_station(station, monkeypatch):
    """Runs in this process use the session's station, and so need not wait for torch."""
    monkeypatch.setattr(
        "ratchet.agent.runner.open_judge",
        lambda target, device, progress, snapshot: judge_at(station, target, snapshot),
    )
