"""Runs the judge's correctness checks in the test's own process, which costs far less than starting workers.

The plan, the oracle and the checked calls are the real ones. Only the processes, and so all timing, are left out.
"""

import sys
import types
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import torch
from pydantic import TypeAdapter

from ratchet.tools.judge.correctness import with_fresh_seeds
from ratchet.tools.judge.plan_builder import PlanBuilder
from ratchet.tools.target.config import Config
from ratchet.tools.worker.caller import CheckedCaller
from ratchet.tools.worker.expectation import Expectation
from ratchet.tools.worker.inputs import draw
from ratchet.tools.worker.oracle import OracleWorker
from ratchet.tools.worker.protocol import Fault
from ratchet.tools.worker.task import LoadedTask


def load_task(task_source, kernel_source):
    """Loads a task whose `import kernel` gives the kernel's source."""
    torch.set_num_threads(1)  # as in a worker
    kernel = types.ModuleType("kernel")
    exec(kernel_source, vars(kernel))
    sys.modules["kernel"] = kernel
    try:
        return LoadedTask("task.py", task_source, "cpu")
    finally:
        del sys.modules["kernel"], sys.modules["task"]


class DirectOracle:
    """Stands in for the oracle's process."""

    def __init__(self, task):
        self._oracle = OracleWorker(task, buffer=None)
        self.worker = self

    def in_use(self):
        return nullcontext(self)

    def ask(self, verb, kind, **arguments):
        answer = {"modules": {}, "libraries": []} if verb == "loaded" else getattr(self._oracle, verb)(**arguments)
        return TypeAdapter(kind).validate_python(answer)


class InProcessJudge:
    """Makes the plan for a task and its original, and then checks patches against it."""

    def __init__(self, task_source, kernel_source, **settings):
        self._task_source = task_source
        self._kernel_source = kernel_source
        self._task = load_task(task_source, kernel_source)
        self._config = Config(**{"edit": ["kernel.py"], **settings})
        target = SimpleNamespace(config=self._config, task_path=Path("task.py"), config_path=Path("ratchet.toml"))
        pool = Mock(
            hardware=SimpleNamespace(memory=0), lock=lambda exclusive: nullcontext(), measure=lambda work: work()
        )
        launcher = Mock(target=target, pool=pool, device="cpu", retry_with_room=lambda work: work())
        self.plan = PlanBuilder(launcher, DirectOracle(self._task), compiler=Mock(active=False)).build()

    def flaw(self, appended):
        """Says why the kernel is incorrect with some code appended to it, or returns None."""
        return self.flaws([appended])[0]

    def flaws(self, appendices):
        """Does as `flaw` for several patches, which share the work of finding the correct results."""
        tasks = [load_task(self._task_source, f"{self._kernel_source}\n{appended}") for appended in appendices]
        callers = [CheckedCaller(task) for task in tasks]
        original_caller = CheckedCaller(self._task)
        flaws = [None] * len(tasks)
        for check, case in with_fresh_seeds(self.plan.checks):
            if all(flaws):
                break
            expectation = Expectation(self._task, original_caller, case, self.plan.reference, self._config.tolerance)
            for number, (task, caller) in enumerate(zip(tasks, callers, strict=True)):
                if flaws[number]:
                    continue
                try:
                    results = caller.call(case, draw(task, case)).results
                    expectation.check_layouts(results.layouts)
                    expectation.check_values({name: value.contiguous() for name, value in results.values.items()})
                except Fault as fault:
                    assert fault.kind in ("incorrect", "crashed"), fault
                    flaws[number] = f"{check.description}: {fault}"
        return flaws
