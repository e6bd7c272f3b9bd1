"""Measures recall in the top three: of the search, of vectors alone, and of keywords alone.

python benchmarks/history_recall.py [--misses]

The experiments in history_experiments.psv are model-written and were never run. The queries in history_queries.psv are
model-written and model-labelled. A query's recall is the share of its relevant experiments that it finds.
"""

import argparse
import csv
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import fmean

from ratchet.memory.history import History
from ratchet.memory.records import Experiment, Hardware, Setting, Verdict

TOP = 3


def table(name):
    with Path(__file__).with_name(f"history_{name}.psv").open(newline="") as file:
        return list(csv.DictReader(file, delimiter="|", quoting=csv.QUOTE_NONE))


def experiments():
    for row in table("experiments"):
        device = "cuda" if row["arch"].startswith(("gfx", "sm_")) else "cpu"
        hardware = Hardware(device=device, name="None: an invented record", arch=row["arch"], compute_units=1)
        kind = {"operator": row["operator"], "languages": [row["language"]], "dtypes": [row["dtype"]]}
        yield Experiment(
            proposer="benchmark",
            setting=Setting(**kind, shapes=[{}], hardware=hardware, clock="wall"),
            base_commit="",
            diff=f"-{row['removed']}\n+{row['added']}\n",
            verdict=Verdict(reason=row["reason"], detail=""),
            **{name: row[name] for name in ("id", "summary", "hypothesis", "lesson", "limiter")},
        )


def fail(warning):
    raise SystemExit(warning)


def measure(home):
    """For each method, every query with its recall."""
    with closing(History(home, fail)) as history:
        store = history.store
        store.add(*experiments())
        methods = {
            "both": lambda query: history.search(query, TOP),
            "vectors": lambda query: store.get(history.nearest(query, TOP)),
            "keywords": lambda query: store.get(store.matching(query, TOP)),
        }
        return {
            name: [row | {"recall": recall(row, find)} for row in table("queries")] for name, find in methods.items()
        }


def recall(row, find):
    relevant = set(row["relevant"].split())
    return len(relevant & {found.id for found in find(row["query"])}) / len(relevant)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--misses", action="store_true", help="list the queries that missed something")
    misses = parser.parse_args().misses
    with tempfile.TemporaryDirectory() as home:
        results = measure(Path(home))
    print(f"{len(table('queries'))} queries over {len(table('experiments'))} experiments")
    for name, rows in results.items():
        kinds = {row["kind"]: [other["recall"] for other in rows if other["kind"] == row["kind"]] for row in rows}
        parts = ", ".join(f"{kind} {fmean(values):.3f} of {len(values)}" for kind, values in kinds.items())
        print(f"{name}: {fmean(row['recall'] for row in rows):.3f} ({parts})")
        if misses:
            print("".join(f"  {row['query']}\n" for row in rows if row["recall"] < 1), end="")


if __name__ == "__main__":
    main()
