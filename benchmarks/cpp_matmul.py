"""Runs the tuner and then a model on the C++ example, and judges the model's kernel against the tuner's.

python benchmarks/cpp_matmul.py [--model M]

By default the model's part is a replay of cpp_matmul_model.jsonl, whose patches are model-written.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from difflib import unified_diff
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parent / "examples" / "cpp_matmul"


def ratchet(*arguments):
    command = [sys.executable, "-m", "ratchet.agent", *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)


def optimised(model, folder):
    """Leaves a copy of the example in `folder`, with the accepted patches applied."""
    shutil.copytree(EXAMPLE, folder)
    run = ratchet("run", folder, "--model", model, "--cold")
    for patch in run["patches"]:
        subprocess.run(["git", "apply", Path(run["run_dir"], patch)], cwd=folder, check=True)
    interval = run["overall"] and "{:.2f} to {:.2f}".format(*run["overall"]["interval"])
    print(f"{run['proposer']}: {run['accepted']} of {run['iterations']} accepted, {run['speedup']:.2f}x ({interval})")
    return (folder / "matmul.cpp").read_text().splitlines(keepends=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=f"replay:{HERE / 'cpp_matmul_model.jsonl'}")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as scratch:
        tuned, patch = Path(scratch, "tuned", EXAMPLE.name), Path(scratch, "model.diff")
        sources = optimised("tuner", tuned), optimised(model, Path(scratch, "model", EXAMPLE.name))
        patch.write_text("".join(unified_diff(*sources, "a/matmul.cpp", "b/matmul.cpp")))
        verdict = ratchet("check", tuned, "--patch", patch)
    print(f"The model's kernel against the tuner's: {verdict['verdict']}, {verdict['detail']}")


if __name__ == "__main__":
    main()
