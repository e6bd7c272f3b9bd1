"""Times Ratchet's verdicts beside KernelBench's evaluator, on one Triton fp32 RMSNorm, on a GPU.

python -m benchmarks.judge_speed PATH/TO/KernelBench [--earlier PATH/TO/CHECKOUT]

Ratchet's verdicts follow each other without a pause, after one preflight and one verdict that is not timed.
KernelBench gets a fresh process for each patch, as its own scripts do, and evaluates all the shapes in it. Every patch
is new to both compilers' caches.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from difflib import unified_diff
from pathlib import Path
from statistics import fmean

from .throughput import CHECKOUT, environment_for

ROWS = {"one": [1024], "six": [128, 256, 512, 1024, 2048, 4096]}
PATCHES = {
    "incorrect": {"block": 256, "divisor": "(cols - 8)"},
    "not_faster": {"block": 256, "divisor": "cols"},
    "faster": {"block": 4096, "divisor": "cols"},
}
WARM_UP = "not_faster"  # its verdict is left out, since it waits for the workers that start after preflight
KERNEL = """
import torch
import triton
import triton.language as tl

@triton.jit
def rms_norm_kernel(x, w, y, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0) * cols  # {unique}
    total = 0.0
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + at, mask=at < cols, other=0)
        total += tl.sum(values * values)
    scale = tl.rsqrt(total / {divisor} + 1e-6)
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + at, mask=at < cols) * scale * tl.load(w + at, mask=at < cols)
        tl.store(y + row + at, values, mask=at < cols)

def rms_norm(x, w):
    y = torch.empty_like(x)
    rms_norm_kernel[(len(x),)](x, w, y, x.shape[1], BLOCK={block})
    return y
"""
REFERENCE = "x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-6) * w"
INPUTS = "[torch.randn({rows}, {cols}, device='cuda'), torch.randn({cols}, device='cuda')]"
TASK = f"""
import kernel, torch
make_inputs = lambda shape, device: {INPUTS.format(rows="shape['rows']", cols="shape['cols']")}
reference = lambda x, w: {REFERENCE}
run = lambda x, w: kernel.rms_norm(x, w)
"""
PROBLEM = f"""
import torch
class Model(torch.nn.Module):
    def forward(self, x, w): return {REFERENCE}
get_inputs = lambda: {INPUTS}
get_init_inputs = lambda: []
"""
SOLUTION = "\nclass ModelNew(torch.nn.Module):\n    def forward(self, x, w): return rms_norm(x, w)\n"
# KernelBench's model clients play no part in an evaluation, so the seconds that importing them takes are left out.
KERNELBENCH_SCRIPT = """
import json, sys, types
for name, attribute in {"dotenv": "load_dotenv", "openai": "OpenAI", "litellm": "completion"}.items():
    sys.modules[name] = types.SimpleNamespace(**{attribute: lambda: None})
from kernelbench.eval import eval_kernel_against_ref
from kernelbench.kernel_static_checker import validate_kernel_static
problems, solution = json.load(sys.stdin)
validate_kernel_static(solution, backend="triton", precision="fp32")
options = dict(num_correct_trials=5, num_perf_trials=100, measure_performance=True, backend="triton")
print(all(eval_kernel_against_ref(problem, solution, **options).correctness for problem in problems))
"""


def kernel(patch):
    """Returns the kernel's source, with a comment that no compiler's cache has seen."""
    return KERNEL.format(unique=uuid.uuid4().hex, **PATCHES[patch])


def time_ratchet(checkout, rows, options):
    """Returns the mean seconds that a checkout's `ratchet check` takes for a verdict on each kind of patch."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "target")
        folder.mkdir()
        shapes = [{"rows": count, "cols": 4096} for count in rows]
        original = kernel("not_faster")
        (folder / "ratchet.toml").write_text('edit = ["kernel.py"]')
        (folder / "task.py").write_text(f"{TASK}SHAPES = {shapes}")
        (folder / "kernel.py").write_text(original)

        kinds = [WARM_UP, *options.patches * options.repeats]
        command = [sys.executable, "-m", "ratchet.agent", "check", folder, "--device", options.device, "--json"]
        for number, kind in enumerate(kinds):
            patch = Path(scratch, f"{number}.diff")
            lines = unified_diff(original.splitlines(True), kernel(kind).splitlines(True), "a/kernel.py", "b/kernel.py")
            patch.write_text("".join(lines))
            command += ["--patch", patch]
        done = subprocess.run(command, env=environment_for(checkout, Path(scratch)), text=True, capture_output=True)

    verdicts = [json.loads(line) for line in done.stdout.splitlines()]
    assert [verdict["reason"] for verdict in verdicts] == kinds, done.stdout + done.stderr
    print(*(line for line in done.stderr.splitlines() if " clock: " in line), file=sys.stderr)  # it names the hardware
    timed = verdicts[1:]
    return {kind: fmean(each["seconds"] for each in timed if each["reason"] == kind) for kind in options.patches}


def time_kernelbench(checkout, rows, patch, folder):
    """Returns the seconds that KernelBench takes to evaluate a patch on all shapes, in a fresh process."""
    problems = [PROBLEM.format(rows=count, cols=4096) for count in rows]
    job = json.dumps([problems, kernel(patch) + SOLUTION])
    path = os.pathsep.join([str(checkout / "src"), *sys.path])
    env = os.environ | {"PYTHONPATH": path, "TRITON_CACHE_DIR": str(folder / "kernelbench-cache")}
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-c", KERNELBENCH_SCRIPT], input=job, env=env, text=True, capture_output=True
    )
    should_be_correct = patch != "incorrect"
    assert done.stdout.split()[-1:] == [str(should_be_correct)], done.stdout + done.stderr
    return time.monotonic() - started


def compare(name, options, folder):
    """Prints a row for each kind of patch, on one set of shapes."""
    rows = ROWS[name]
    ours = time_ratchet(CHECKOUT, rows, options)
    earlier = time_ratchet(options.earlier, rows, options) if options.earlier else {}
    for patch, seconds in ours.items():
        theirs = fmean(time_kernelbench(options.checkout, rows, patch, folder) for _ in range(options.repeats))
        cells = [name, f"`{patch}`", f"{seconds:.2f} s", f"{theirs:.2f} s", f"{theirs / seconds:.2f}"]
        cells += [f"{earlier[patch]:.2f} s", f"{seconds / earlier[patch]:.2f}"] if earlier else ["", ""]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=lambda path: Path(path).resolve())
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the mean of this many")
    parser.add_argument("--shapes", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--patches", nargs="+", choices=PATCHES, default=list(PATCHES))
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier Ratchet, to time as well")
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        time_kernelbench(options.checkout, [128], "faster", Path(scratch))  # Triton builds its launcher once
        print("| Shapes | Patch | Ratchet | KernelBench | KernelBench / Ratchet | Earlier | Ratchet / earlier |")
        print("|---|---|" + "--:|" * 5)
        for name in options.shapes:
            compare(name, options, Path(scratch))


if __name__ == "__main__":
    main()
