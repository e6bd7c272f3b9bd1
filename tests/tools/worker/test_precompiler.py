import time
from types import SimpleNamespace

from ratchet.tools.worker import protocol
from ratchet.tools.worker.precompiler import Precompiler


def test_an_impatient_compile_gives_up_on_a_kernel_that_is_far_behind_the_others(monkeypatch):
    monkeypatch.setattr(protocol, "MIN_PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(Precompiler, "_compile_in_child", lambda _, job: time.sleep(job.options["seconds"]))
    compiler = Precompiler(task=None)
    for name, seconds in [("quick", 0), ("spilling", 600), ("other", 0)]:
        compiler._label = f"setting {name}"
        compiler._record(SimpleNamespace(name=name, hash=lambda name=name: name), seconds=seconds)
    (slow,) = compiler.compile_kernels(processes=3, timeout=300, impatient=True)
    assert (slow["name"], slow["labels"]) == ("spilling", ["setting spilling"]) and slow["seconds"] < 300
