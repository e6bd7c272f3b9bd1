"""Compares descent, Optuna's TPE, the two in turn, and random search, at equal numbers of evaluations.

Every setting of two C++ kernels is timed once. The searches then run on those tables, many times, from random starts
and with the noise of a screening added, and are scored by the true time of the setting that they choose.

python benchmarks/tuner_search.py
"""

import ctypes
import itertools
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

import optuna

from ratchet.tools.tuning.knobs import Knob, find_knobs, rewrite
from ratchet.tools.tuning.search import descend, explore

Point = tuple[int, ...]
Table = dict[Point, float]
Evaluate = Callable[[Point], float | None]

BUDGETS, REPEATS, NOISE, MARGIN = (10, 20, 40), 25, 0.01, 0.01
SHAPES = [(32, 512, 256), (192, 192, 192)]
TILED = (Path(__file__).parents[1] / "examples/cpp_matmul/matmul.cpp").read_text()
IN_REGISTERS = """
#define ROWS 2
#define COLS 8
#define DEPTH 32
extern "C" void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
    for (int i = 0; i < m * n; i++) c[i] = 0;
    for (int p0 = 0; p0 < k; p0 += DEPTH)
        for (int j = 0; j < n; j += COLS)
            for (int i = 0; i < m; i += ROWS) {
                float sums[ROWS][COLS] = {};
                for (int p = p0; p < p0 + DEPTH && p < k; p++)
                    for (int r = 0; r < ROWS; r++)
                        for (int s = 0; s < COLS; s++) sums[r][s] += a[(i + r) * k + p] * b[p * n + j + s];
                for (int r = 0; r < ROWS; r++)
                    for (int s = 0; s < COLS; s++) c[(i + r) * n + j + s] += sums[r][s];
            }
}
"""
KERNELS = {
    "cache tiles": (TILED, dict.fromkeys(("TILE_M", "TILE_N", "TILE_K"), (4, 8, 16, 32, 64, 128, 256))),
    "register tiles": (
        IN_REGISTERS,
        {"ROWS": (1, 2, 4, 8), "COLS": (4, 8, 16, 32, 64), "DEPTH": (4, 8, 16, 32, 64, 128)},
    ),
}


def time_all(source: str, knobs: list[Knob]) -> list[Table]:
    """For each shape, every setting's speed as a fraction of the best one's."""
    points = list(itertools.product(*(knob.values for knob in knobs)))
    versions = [rewrite({"k.cpp": source}, dict(zip(knobs, p, strict=True))).get("k.cpp", source) for p in points]
    with tempfile.TemporaryDirectory() as folder:
        unit = "".join(text.replace("matmul(", f"matmul{number}(") for number, text in enumerate(versions))
        command = ["c++", "-w", "-O3", "-march=native", "-shared", "-fPIC", "-xc++", "-", "-o", f"{folder}/all.so"]
        subprocess.run(command, input=unit, text=True, check=True)
        library = ctypes.CDLL(f"{folder}/all.so")
    buffers, tables = [(ctypes.c_float * 512**2)() for _ in "abc"], []
    for shape in SHAPES:
        best = dict.fromkeys(points, float("inf"))
        for _, (number, point) in itertools.product(range(7), enumerate(points)):
            started = time.thread_time()
            library[f"matmul{number}"](*buffers, *shape)
            best[point] = min(best[point], time.thread_time() - started)
        tables.append({point: min(best.values()) / seconds for point, seconds in best.items()})
    return tables


def by_descent(knobs: list[Knob], start: Point, evaluate: Evaluate, seed: int, *, exploring: bool = False) -> Point:
    own = [replace(knob, current=value, declared=False) for knob, value in zip(knobs, start, strict=True)]

    def measure(setting: dict[Knob, int]) -> float | None:
        return evaluate(tuple(setting[knob] for knob in own))

    best = descend(own, measure, MARGIN)
    while exploring:  # as in a run, where each accepted setting starts a new search
        own = [replace(knob, current=best[knob]) for knob in own]
        best = explore(own, measure, MARGIN, there := {knob: knob.current for knob in own}, seed := seed + REPEATS)
        exploring = best != there
    return tuple(best[knob] for knob in own)


def by_optuna(knobs: list[Knob], start: Point, evaluate: Evaluate, seed: int) -> Point:
    """On the ranks of the values. As for the descent, the start and any repeat cost no evaluation."""
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5))
    study.enqueue_trial({knob.name: knob.values.index(value) for knob, value in zip(knobs, start, strict=True)})
    for _ in range(3 * max(BUDGETS)):
        trial = study.ask()
        point = tuple(knob.values[trial.suggest_int(knob.name, 0, len(knob.values) - 1)] for knob in knobs)
        if (score := evaluate(point)) is None:
            break
        study.tell(trial, score)
    return tuple(knob.values[study.best_params[knob.name]] for knob in knobs)


def by_chance(knobs: list[Knob], start: Point, evaluate: Evaluate, seed: int) -> Point:
    points = list(itertools.product(*(knob.values for knob in knobs)))
    return max([start, *random.Random(seed).sample(points, max(BUDGETS))], key=lambda point: evaluate(point) or 0)


def outcome(search: Callable[..., Point], knobs: list[Knob], table: Table, budget: int, seed: int) -> tuple[float, int]:
    """The chosen setting's true speed, and the evaluations used."""
    chance = random.Random(-seed)
    start = chance.choice(list(table))
    seen = {start: table[start]}

    def evaluate(point: Point) -> float | None:
        if point not in seen and len(seen) <= budget:
            seen[point] = table[point] * chance.lognormvariate(0, NOISE)
        return seen.get(point)

    return table[search(knobs, start, evaluate, seed)], len(seen) - 1


def compare(kernel: str, knobs: list[Knob], tables: list[Table]) -> None:
    both = partial(by_descent, exploring=True)
    for name, search in {"descent": by_descent, "Optuna": by_optuna, "both": both, "random": by_chance}.items():
        cells = []
        for budget in BUDGETS:
            runs = [outcome(search, knobs, table, budget, seed) for table in tables for seed in range(1, REPEATS + 1)]
            speeds, used = zip(*runs, strict=True)
            cells.append(f"{fmean(speeds):.0%} +- {200 * stdev(speeds) / len(speeds) ** 0.5:.0f} ({fmean(used):.0f})")
        print(f"| {kernel} | {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("The speed reached, of the best setting's, with its 95% interval, and the evaluations used.\n")
    print(f"| Kernel | Search | {' | '.join(f'{budget} evaluations' for budget in BUDGETS)} |\n|---|---|--:|--:|--:|")
    for kernel, (source, values) in KERNELS.items():
        knobs = find_knobs({"k.cpp": source}, {name: list(one) for name, one in values.items()}, used=(), amd=False)
        compare(kernel, knobs, time_all(source, knobs))


if __name__ == "__main__":
    main()
