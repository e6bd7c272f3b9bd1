"""What `ratchet history` does."""

import json
from contextlib import closing

from ratchet.agent.view import View, harmless
from ratchet.memory.history import History, default_home
from ratchet.tools.toolbox.reading import card


def search_history(query: str, *, limit: int, as_json: bool) -> int:
    with closing(History(default_home(), View(stderr=True).say)) as history:
        found = history.search(query, limit)
    if as_json:
        print(json.dumps([e.model_dump(mode="json", exclude={"verdict": {"samples"}}) for e in found]))
    else:
        print(harmless("\n".join(map(card, found))) or f"No experiment in {default_home()} is like that.")
    return 0
