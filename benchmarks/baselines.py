"""Times a target as it stands beside its baselines, as the end of a run does, but without a model.

python -m benchmarks.baselines TARGET [--device cuda:0]

`baselines` in the target's ratchet.toml chooses them. To compare a run's result, first apply its patches to the target.
"""

import argparse
from pathlib import Path

from ratchet.tools.evaluator.interface import BASELINE_TITLES, INCUMBENT
from ratchet.tools.evaluator.local import open_evaluator
from ratchet.tools.source.repository import scratch_repository
from ratchet.tools.target.config import load_target


def measure(folder, device_name):
    with (
        scratch_repository(load_target(folder)) as repository,
        open_evaluator(repository, device_name, lambda _: None) as evaluator,
    ):
        print(f"{folder.name}, on {evaluator.info.hardware.name}.")
        return evaluator.baselines(evaluator.info.original)


def print_table(shapes):
    print("| Shape | Version | Microseconds | The target's speedup over it | Error in norm |\n|---|---|--:|--:|--:|")
    for shape in shapes:
        times = {INCUMBENT: shape.incumbent_us} | {kind: getattr(shape, f"{kind}_us") for kind in BASELINE_TITLES}
        for kind, time in times.items():
            if time is None:
                continue
            error = f"{shape.errors[kind]:.1e}" if kind in shape.errors else ""
            cells = [BASELINE_TITLES.get(kind, "The target"), f"{time:.1f}", f"{time / shape.incumbent_us:.2f}x", error]
            print(f"| {shape.shape}", *cells, sep=" | ", end=" |\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", type=Path)
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    shapes = measure(options.target, options.device)
    if not shapes:
        parser.exit(1, f"{options.target} has no baseline that can be timed on {options.device}.\n")
    print_table(shapes)
    print(*shapes[0].notes, sep="\n")


if __name__ == "__main__":
    main()
