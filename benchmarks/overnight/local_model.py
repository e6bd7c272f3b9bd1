"""Lets a small local model drive a run on a CPU kernel, to see that poor calls never crash it.

python -m benchmarks.overnight.local_model MODEL.gguf [--iterations 2]

The model is HuggingFaceTB/SmolLM2-1.7B-Instruct, or another that speaks ChatML. It is served on loopback by
llama.cpp's `llama-server`, which must be on the PATH.
"""

import argparse
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import suppress
from pathlib import Path

from . import stage


def serve(model, log):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", port, "--jinja", "--ctx-size", 8192, "--parallel", 1, "--predict", 200]
    options += ["--chat-template-file", Path(__file__).with_name("smollm2.jinja")]
    server = subprocess.Popen(
        ["llama-server", "--offline", "--model", model, *map(str, options)], stdout=log, stderr=log
    )
    while server.poll() is None:
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return server, f"http://127.0.0.1:{port}/v1"
        time.sleep(0.5)
    raise SystemExit(Path(log.name).read_text()[-2000:])


def tally(folder):
    counts = Counter()
    for line in (line for file in folder.glob("*/transcript.jsonl") for line in file.read_text().splitlines()):
        entry = json.loads(line)
        if "reply" in entry:
            counts["replies with calls" if entry["reply"].get("tool_calls") else "replies with none"] += 1
        counts.update([entry["tool"]] if "tool" in entry else entry.keys() & {"malformed", "shortened"})
    return dict(counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--iterations", type=int, default=2)
    parser.add_argument("--runs-dir", type=Path, default=Path("runs"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Path(name, "server.log").open("w") as log:
        scratch = Path(name)
        server, url = serve(options.model, log)
        try:
            arguments = ["run", stage.make_target(scratch / "target"), "--model", "openai/local", "--api-base", url]
            arguments += [
                "--iterations",
                options.iterations,
                "--max-calls",
                4,
                "--model-timeout",
                1800,
                "--runs-dir",
                options.runs_dir,
            ]
            run = json.loads(stage.ratchet(*arguments, env=stage.environment(scratch)).communicate()[0])
        finally:
            server.kill()
    folder = Path(run["run_dir"])
    reasons = [one["verdict"]["reason"] for one in stage.state(folder)["experiments"]]
    print(f"The run {run['status']} in {run['seconds']:.0f} s, with {run['usage']}. {run['note']}")
    print(f"Verdicts: {reasons}. The model's part: {tally(folder)}")
    stage.conclude([] if run["status"] == "completed" else ["the run did not complete"])


if __name__ == "__main__":
    main()
