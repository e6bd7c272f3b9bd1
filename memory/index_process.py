"""Serves the Chroma index from a process of its own, because a damaged index can crash whoever opens it.

Reads a JSON request per line, `[query, limit]`, and prints a JSON reply per line. The first reply says whether the
index can be had at all. Without a query, a request only brings the index up to date.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import RatchetError
from .store import Store

if TYPE_CHECKING:
    from chromadb import Collection

    from .embedding import Embedder

BATCH = 2000  # Chroma refuses more than 5,461 rows at once


def main(home: Path, *, rebuild: bool) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not pass for a reply
    try:
        import chromadb
        from filelock import FileLock

        from .embedding import Embedder

        embedder = Embedder()
    except Exception as error:
        reason = str(error) if isinstance(error, RatchetError) else f"{type(error).__name__}: {error}"
        print(json.dumps({"unavailable": reason}), file=replies)
        return
    print("{}", file=replies)
    store, folder = Store(home), home / "index"
    for line in sys.stdin:
        query, limit = json.loads(line)
        # Two writers damage the index, and an open reader goes stale: it is open only under the lock.
        with FileLock(home / "index.lock"):
            if rebuild:
                shutil.rmtree(folder, ignore_errors=True)
                rebuild = False
            client: Any = chromadb.PersistentClient(folder, chromadb.config.Settings(anonymized_telemetry=False))
            collection = client.get_or_create_collection(
                f"experiments-{embedder.name}", embedding_function=None, configuration={"hnsw": {"space": "cosine"}}
            )
            _catch_up(collection, store, embedder)
            found = collection.query(embedder.embed([query]), n_results=limit, include=[])["ids"][0] if query else []
            client.close()
        print(json.dumps({"numbers": [int(number) for number in found]}), file=replies)


def _catch_up(collection: "Collection", store: Store, embedder: "Embedder") -> None:
    import numpy as np

    indexed = collection.count()
    if indexed and collection.get(str(indexed))["documents"] != [
        text for _, text, _ in store.texts_after(indexed - 1, embedder.name, 1)
    ]:
        raise RatchetError("the index was built from another history")
    while rows := store.texts_after(indexed, embedder.name, BATCH):
        missing = {number: text for number, text, vector in rows if vector is None}
        vectors = (vector.tobytes() for vector in embedder.embed(list(missing.values())))
        fresh = dict(zip(missing, vectors, strict=True))
        store.keep_vectors(embedder.name, fresh)
        collection.upsert(
            ids=[str(number) for number, _, _ in rows],
            embeddings=np.stack([np.frombuffer(vector or fresh[n], dtype=np.float32) for n, _, vector in rows]),
            documents=[text for _, text, _ in rows],
        )
        indexed = rows[-1][0]


if __name__ == "__main__":
    main(Path(sys.argv[1]), rebuild=sys.argv[2:] == ["rebuild"])
