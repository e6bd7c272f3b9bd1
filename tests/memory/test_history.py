import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ratchet.memory.errors import RatchetError
from ratchet.memory.history import History
from ratchet.memory.store import Store
from tests.support import experiment

SUMMARIES = [
    "Pad shared memory to avoid bank conflicts",
    "Raise the number of warps",
    "Read 16 bytes per thread at once",
]


def search(home, query, warnings):
    with closing(History(home, warnings.append)) as history:
        return [found.summary for found in history.search(query, 1)]


@pytest.fixture
def filled(home):
    store = Store(home)
    for summary in SUMMARIES:
        store.add(experiment(summary))
    return home


def test_search_finds_by_meaning_even_after_the_index_is_damaged(filled, embeddings):
    warnings = []
    assert Store(filled).matching("RAM contention", 5) == []
    assert search(filled, "RAM contention", warnings) == [SUMMARIES[0]]
    for file in (filled / "index").rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    Store(filled).add(experiment("Approximate the exponential function"))
    assert search(filled, "faster logarithm and sine maths", warnings) == ["Approximate the exponential function"]
    assert warnings == []


def test_without_a_model_it_says_so_and_searches_by_keywords(filled):
    warnings = []
    assert search(filled, 'a "conflict" (in banks)?', warnings) == [SUMMARIES[0]]
    assert len(warnings) == 1 and "keywords only" in warnings[0] and "RATCHET_EMBEDDINGS" in warnings[0]


def test_an_experiment_comes_back_whole_and_cannot_be_changed(home):
    store, stored = Store(home), experiment("Fuse", "Less traffic")
    store.add(stored)
    assert store.get([1]) == [stored]
    with closing(sqlite3.connect(store.path)) as database, pytest.raises(sqlite3.IntegrityError, match="append-only"):
        database.execute("DELETE FROM experiments")


def test_a_newer_or_damaged_history_is_left_alone(filled):
    path = filled / "history.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(RatchetError, match="newer Ratchet"):
        Store(filled)
    path.write_text("not a database" * 99)
    with pytest.raises(RatchetError, match="RATCHET_HOME"):
        Store(filled)
    assert path.read_text() == "not a database" * 99


def test_an_unreadable_experiment_is_a_clear_error(home):
    store = Store(home)
    with closing(sqlite3.connect(store.path)) as database, database:
        database.execute("INSERT INTO experiments VALUES (1, 'x', '{}')")
    with pytest.raises(RatchetError, match="cannot be read"):
        store.get([1])


def test_a_version_1_history_opens_whole(home):
    home.mkdir()
    with closing(sqlite3.connect(home / "history.sqlite")) as database:
        database.executescript(Path(__file__).with_name("history-v1.sql").read_text())
    (found,) = Store(home).get(Store(home).matching("pass", 1))
    assert (found.summary, found.verdict.verdict, found.setting.dtypes) == ("Make one pass", "accepted", ["float32"])
    assert found.verdict.speedup > 1 and len(found.verdict.samples) == 3 and "+PASSES = 1" in found.diff
