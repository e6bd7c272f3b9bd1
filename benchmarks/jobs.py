"""Divides work among several Ratchets that share one device. Each opens it once, since that takes seconds."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Manager

from ratchet.tools.evaluator.local import open_device
from ratchet.tools.source.repository import scratch_repository
from ratchet.tools.target.config import default_python, load_target


def run_jobs(work, items, *, jobs, device_name):
    """Calls `work(device, item)` on each item, starting them in order. Returns the results, in no fixed order."""
    with Manager() as manager, ProcessPoolExecutor(jobs) as pool:
        waiting = manager.Queue()
        for item in [*items, *[None] * jobs]:
            waiting.put(item)
        futures = [pool.submit(_run_job, work, waiting, device_name) for _ in range(jobs)]
        return [result for future in futures for result in future.result()]


def preflight_findings(device, folder):
    """Runs preflight on the target in `folder`, on a job's device, and returns its findings."""
    with scratch_repository(load_target(folder)) as repository, device.evaluator(repository) as evaluator:
        return evaluator.info.summary


def _run_job(work, waiting, device_name):
    with open_device(default_python(), device_name, {}, lambda _: None) as device:
        print(f"A job runs on {device.hardware.name}.", flush=True)
        return [work(device, item) for item in iter(waiting.get, None)]
