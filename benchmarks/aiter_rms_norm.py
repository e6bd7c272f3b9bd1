"""Runs Ratchet on the Triton rms_norm of a ROCm/aiter checkout, and applies the result to a clone with `git am`.

python benchmarks/aiter_rms_norm.py PATH/TO/aiter [options for `ratchet run`, such as --model]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

CONFIG = """
name = "aiter_rms_norm"
repo = {repo}
edit = ["aiter/ops/triton/normalization/rmsnorm.py", "aiter/ops/triton/_triton_kernels/normalization/rmsnorm.py"]
device = "cuda"
env = {{ AITER_TRITON_ONLY = "1" }}
"""
TASK = """
import torch
from aiter.ops.triton.normalization.rmsnorm import rms_norm

SHAPES = [{"rows": rows, "cols": 4096} for rows in (128, 256, 512, 1024, 2048, 4096)]
EPSILON = 1e-6


def make_inputs(shape, device):
    x = torch.randn(shape["rows"], shape["cols"], device=device, dtype=torch.bfloat16)
    return x, torch.randn(shape["cols"], device=device, dtype=torch.bfloat16)


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPSILON) * weight


def run(x, weight):
    return rms_norm(x, weight, EPSILON)
"""


def git(*arguments: object) -> str:
    identity = ["-c", "user.name=Ratchet", "-c", "user.email=ratchet@localhost"]
    return subprocess.run(
        ["git", *identity, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=lambda path: Path(path).resolve())
    arguments, run_options = parser.parse_known_args()
    before = git("-C", arguments.checkout, "status", "--porcelain", "--ignored")
    with tempfile.TemporaryDirectory() as scratch:
        target, clone = Path(scratch, "target"), Path(scratch, "clone")
        target.mkdir()
        (target / "ratchet.toml").write_text(CONFIG.format(repo=json.dumps(str(arguments.checkout))))
        (target / "task.py").write_text(TASK)
        command = [sys.executable, "-m", "ratchet.agent", "run", target, "--json", *run_options]
        finished = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if finished.returncode:
            sys.exit(finished.returncode)
        run = json.loads(finished.stdout)
        if run["patches"]:
            git("clone", "--quiet", arguments.checkout, clone)
            print(git("-C", clone, "am", *(Path(run["run_dir"], patch) for patch in run["patches"])))
    if git("-C", arguments.checkout, "status", "--porcelain", "--ignored") != before:
        sys.exit("The checkout was changed.")
    print(Path(run["run_dir"], "REPORT.md").read_text())


if __name__ == "__main__":
    main()
