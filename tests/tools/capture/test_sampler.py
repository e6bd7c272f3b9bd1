import subprocess
import sys

import pytest

from ratchet.tools.capture.events import read_events

BUSY_COLLECTOR = """
import gc, sys, time
from pathlib import Path
from ratchet.tools.capture.recorder.sampler import StackSampler

def descend(depth):
    return descend(depth - 1) + 1 if depth else sum(range(50))

sampler = StackSampler(Path(sys.argv[1]))
sampler.windows.open_if_due = lambda _: None
gc.callbacks.append(lambda *_: time.sleep(0))  # like a tensor's finaliser, this lets other threads run
gc.set_threshold(1, 1 << 30, 1 << 30)
end = time.monotonic() + 2
while time.monotonic() < end:
    for depth in range(900):
        descend(depth)
sampler.stop()
assert gc.isenabled()
"""


@pytest.mark.worker
def test_a_collection_during_a_sample_does_not_crash_the_program(tmp_path):
    done = subprocess.run([sys.executable, "-c", BUSY_COLLECTOR, tmp_path], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


WAITING_LOOP = """
import sys, time, torch
from pathlib import Path
from ratchet.tools.capture.recorder.sampler import StackSampler

def launch():
    while sys._getframe().f_trace is None:  # until a sample has marked this call, which a fixed time cannot ensure
        pass

def main():
    for _ in range(6):
        launch()
        end = time.monotonic() + 0.3  # a host spins while it waits for a GPU
        while time.monotonic() < end:
            pass

torch.cuda.is_initialized = lambda: sys.argv[2] == "gpu"
sampler = StackSampler(Path(sys.argv[1]))
sampler.windows.open_if_due = lambda _: None
main()
sampler.stop()
"""


@pytest.mark.worker
@pytest.mark.parametrize("device", ["gpu", "cpu"])
def test_a_loop_that_waits_for_a_gpu_is_in_its_steady_state(tmp_path, device):
    subprocess.run([sys.executable, "-c", WAITING_LOOP, tmp_path, device], check=True, timeout=60)
    (journal,) = tmp_path.glob("*.jsonl")
    kinds = [event["event"] for event in read_events(journal)]
    assert (kinds.count("steady") > kinds.count("unsteady")) == (device == "gpu")
