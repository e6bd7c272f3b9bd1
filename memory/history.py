"""Records experiments, and finds the ones nearest to a question."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_data_path

from .index import Index, IndexUnavailable
from .records import Experiment
from .store import Store

FUSION_OFFSET = 60  # reciprocal rank fusion's customary constant
POOL = 30


def default_home() -> Path:
    return Path(os.environ.get("RATCHET_HOME") or user_data_path("ratchet")).expanduser().absolute()


class History:
    def __init__(self, home: Path, warn: Callable[[str], None]) -> None:
        self._store = Store(home)
        self._index: Index | None = Index(home)
        self._warn = warn

    def record(self, experiment: Experiment) -> None:
        """The index learns of it at the next search or `catch_up`."""
        self._store.add(experiment)

    def catch_up(self) -> None:
        self._nearest("", 1)

    def search(self, query: str, limit: int) -> list[Experiment]:
        """Fuses the ranking by meaning with the ranking by keywords."""
        scores: Counter[int] = Counter()
        pool = max(limit, POOL)
        for ranking in (self._nearest(query, pool), self._store.matching(query, pool)):
            scores.update({number: 1 / (FUSION_OFFSET + rank) for rank, number in enumerate(ranking)})
        return self._store.get([number for number, _ in scores.most_common(limit)])

    def close(self) -> None:
        if self._index:
            self._index.close()

    def _nearest(self, query: str, limit: int) -> list[int]:
        if self._index is None or not self._store.count():
            return []
        try:
            return self._index.nearest(query, limit)
        except IndexUnavailable as reason:
            self._warn(f"History is searched by keywords only: {reason}")
            self._index = None
            return []
