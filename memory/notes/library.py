"""Searches notes by keywords, and chooses those for a brief."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from ratchet.memory.operators import Kind, kinds_of, words_of
from ratchet.memory.store.ranking import keywords

from .note import Note
from .situation import Situation

SHOWN_BUILT_IN = 4
SHOWN_USERS = 2
MAX_LISTED = 12
# A word counts most in the title, then in the tags, and least in the text.
BEST_MATCHES = "SELECT rowid FROM notes WHERE notes MATCH ? ORDER BY bm25(notes, 6, 3, 1), rowid"


@dataclass(frozen=True)
class Reading:
    """The notes for one brief."""

    shown: list[Note]
    """These are given in full."""
    listed: list[Note]
    """These are given by name and title, for the model to open."""


class Library:
    """A set of notes. Threads may share one, since it never changes."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self.notes = list(notes)

    def named(self, name: str) -> list[Note]:
        """Returns the notes that have this name. Two folders may each have one."""
        return [note for note in self.notes if note.name.casefold() == name.strip().casefold()]

    def search(self, query: str) -> list[Note]:
        """Returns the notes that have a word of the query, or a synonym, with the best match first."""
        phrases = keywords(query)
        if not phrases:
            return []
        rows = [
            (number, f"{note.name} {note.title}", " ".join(note.header.tags), note.text)
            for number, note in enumerate(self.notes)
        ]
        # There are so few notes that an index is built for each search, and never has to be kept up to date.
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("CREATE VIRTUAL TABLE notes USING fts5(title, tags, text, tokenize = 'porter unicode61')")
            database.executemany("INSERT INTO notes (rowid, title, tags, text) VALUES (?, ?, ?, ?)", rows)
            return [self.notes[number] for (number,) in database.execute(BEST_MATCHES, (" OR ".join(phrases),))]

    def choose(self, situation: Situation) -> Reading:
        """Chooses the notes that a situation calls for, and lists others that it could use. The user's come first."""
        workload = situation.workload
        words = [*words_of(workload.operator), *sorted(situation.kinds), workload.hardware.arch, *workload.languages]
        matches = self.search(" ".join(words))
        ranked = matches + [note for note in self.notes if note not in matches]
        usable = [note for note in ranked if situation.can_use(note)]
        called_for = [note for note in usable if situation.calls_for(note)]

        users = [note for note in called_for if note.is_users]
        built_in = [note for note in called_for if not note.is_users]
        named_kinds = kinds_of(workload.operator)
        named_kinds.add("fusion")  # no name shows this kind, yet it is as sure
        built_in.sort(key=lambda note: _specificity(note, named_kinds), reverse=True)
        shown = users[:SHOWN_USERS] + _one_on_each_topic_first(built_in)[:SHOWN_BUILT_IN]

        others = [note for note in usable if note not in shown]
        others.sort(key=lambda note: (note not in called_for, not note.is_users, not note.header.architectures))
        return Reading(shown, others[:MAX_LISTED])


def _specificity(note: Note, named_kinds: set[Kind]) -> int:
    """Scores a note that applies: a point if it is for the arguments' type, and one if the operator's name fits it.

    The name says what a kernel is for, while its source may also call other kinds of operator along the way.
    """
    return bool(note.header.dtypes) + (not named_kinds.isdisjoint(note.header.operators))


def _one_on_each_topic_first(notes: list[Note]) -> list[Note]:
    """Moves to the front the best note on the operator, the best on fusing eager code, and the best on the limiter."""
    best: dict[str, Note] = {}
    for note in notes:
        best.setdefault(_topic(note), note)
    firsts = list(best.values())
    return firsts + [note for note in notes if note not in firsts]


def _topic(note: Note) -> str:
    if note.header.bottlenecks:
        return "limiter"
    return "fusion" if "fusion" in note.header.operators else "operator"
