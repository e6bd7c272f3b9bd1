"""The truth about past experiments: one append-only SQLite file."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import ValidationError

from .errors import RatchetError
from .records import Experiment

VERSION = 1
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS experiments (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, record TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS vectors (number INTEGER, model TEXT, vector BLOB NOT NULL, PRIMARY KEY (model, number));
CREATE VIRTUAL TABLE IF NOT EXISTS texts USING fts5(text, tokenize = 'porter unicode61');
CREATE TRIGGER IF NOT EXISTS no_updates BEFORE UPDATE ON experiments BEGIN SELECT RAISE(ABORT, 'append-only'); END;
CREATE TRIGGER IF NOT EXISTS no_deletes BEFORE DELETE ON experiments BEGIN SELECT RAISE(ABORT, 'append-only'); END;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Store:
    """Experiments are numbered from 1 in the order of their arrival."""

    def __init__(self, home: Path) -> None:
        self.path = home / "history.sqlite"
        with self._connection() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise RatchetError(
                    f"{self.path} was written by a newer Ratchet; upgrade, or set RATCHET_HOME elsewhere"
                )
            if version < VERSION:
                database.executescript(SCHEMA)

    def add(self, experiment: Experiment) -> None:
        with self._connection() as database:
            row = (experiment.id, experiment.model_dump_json())
            number = database.execute("INSERT INTO experiments (id, record) VALUES (?, ?)", row).lastrowid
            database.execute("INSERT INTO texts (rowid, text) VALUES (?, ?)", (number, experiment.search_text()))

    def count(self) -> int:
        with self._connection() as database:
            return int(database.execute("SELECT coalesce(max(number), 0) FROM experiments").fetchone()[0])

    def get(self, numbers: list[int]) -> list[Experiment]:
        with self._connection() as database:
            rows = [
                database.execute("SELECT record FROM experiments WHERE number = ?", (n,)).fetchone() for n in numbers
            ]
        try:
            return [Experiment.model_validate_json(row[0]) for row in rows if row]
        except ValidationError as error:
            mend = "upgrade Ratchet, or set RATCHET_HOME elsewhere"
            raise RatchetError(f"{self.path} holds an experiment that cannot be read; {mend}") from error

    def matching(self, query: str, limit: int) -> list[int]:
        """The best keyword matches, best first."""
        words = " OR ".join(f'"{word}"' for word in dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))
        if not words:
            return []
        with self._connection() as database:
            sql = "SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY rank, rowid DESC LIMIT ?"
            return [number for (number,) in database.execute(sql, (words, limit))]

    def texts_after(self, number: int, model: str, limit: int) -> list[tuple[int, str, bytes | None]]:
        """Number, text and, where it is already known, vector."""
        sql = """SELECT texts.rowid, text, vector FROM texts LEFT JOIN vectors ON number = texts.rowid AND model = ?
                 WHERE texts.rowid > ? ORDER BY texts.rowid LIMIT ?"""
        with self._connection() as database:
            return database.execute(sql, (model, number, limit)).fetchall()

    def keep_vectors(self, model: str, vectors: dict[int, bytes]) -> None:
        """Embedding is slow, so a rebuilt index takes its vectors from here."""
        with self._connection() as database:
            rows = [(number, model, vector) for number, vector in vectors.items()]
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", rows)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise RatchetError(f"cannot use {self.path} ({error}); mend it, or set RATCHET_HOME elsewhere") from error
