"""Compares a campaign's patches with torch.compile, on decoding with a language model from transformers.

python benchmarks/decode_program.py --save-reference reference.pt
ratchet campaign --top 3 --model MODEL --rate-metric '([0-9.]+) tokens/s' \\
    --output-check 'python benchmarks/decode_program.py --check reference.pt' -- python benchmarks/decode_program.py
python -m benchmarks.decode CAMPAIGN reference.pt [--python PATH] [--tiny]
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import decode_program


def tokens_per_second(command, results):
    results.mkdir(exist_ok=True)
    env = os.environ | {"RATCHET_RESULTS": str(results)}
    printed = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    return float(re.search(r"([0-9.]+) tokens/s", printed)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("campaign")
    parser.add_argument("reference", help="the logits in float32")
    parser.add_argument("--python", default=sys.executable, help="a Python that has transformers")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    eager = [options.python, decode_program.__file__, *(["--tiny"] if options.tiny else [])]
    commands = {
        "eager": eager,
        "patched": [sys.executable, "-m", "ratchet.agent", "exec", options.campaign, "--", *eager],
        "torch.compile": [*eager, "--compile", "default"],
        "torch.compile with graphs": [*eager, "--compile", "reduce-overhead"],
    }

    rates = {name: [] for name in commands}
    errors = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(1, options.rounds + 1):
            for name, command in commands.items():
                rates[name].append(tokens_per_second(command, Path(folder, name)))
                errors[name].append(decode_program.logit_error(options.reference, Path(folder, name)))
                print(f"round {number}, {name}: {rates[name][-1]:.1f} tokens/s, {errors[name][-1]:.2%}", flush=True)

    for name, its_rates in rates.items():
        ratios = [rate / base for rate, base in zip(its_rates, rates["eager"], strict=True)]
        print(
            f"{name}: {statistics.median(its_rates):.1f} tokens/s, {statistics.median(ratios):.3f}x over eager "
            f"({min(ratios):.3f} to {max(ratios):.3f}), logits within {max(errors[name]):.2%} of float32's"
        )


if __name__ == "__main__":
    main()
