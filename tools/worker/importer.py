"""Imports a task, and can import it again with the worktree's Python files as they are by then."""

import importlib
import linecache
import sys
from contextlib import suppress

import torch

from .task import LoadedTask


class TaskImporter:
    """Lets one process run several settings of the same code, one after another."""

    def __init__(self, root: str, task_path: str, task_source: str, device: str) -> None:
        self._root = root
        self._task_path = task_path
        self._task_source = task_source
        self._device = device
        self._operators_before = _operator_names()

    @property
    def can_import_again(self) -> bool:
        """Whether an import would take effect. An operator that was registered with torch would keep its old code."""
        return _operator_names() <= self._operators_before

    def import_task(self) -> LoadedTask:
        """Imports the task, and with it a new copy of each of the worktree's Python modules that it needs."""
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")  # asking a lazy module itself could import it
            if isinstance(file, str) and file.startswith(f"{self._root}/") and file.endswith(".py"):
                del sys.modules[name]
                linecache.cache.pop(file, None)  # Triton reads a kernel's source from here
        importlib.invalidate_caches()
        return LoadedTask(self._task_path, self._task_source, self._device)


def preload(modules: list[str]) -> None:
    """Imports parts of torch and Triton ahead of a task, without starting the device.

    A failure is ignored, since a task that needs the module reports it.
    """
    for name in modules:
        with suppress(Exception):
            importlib.import_module(name)
    with suppress(Exception):
        sys.modules["triton.runtime.cache"].triton_key()  # hashes Triton's whole library, and remembers the result


def _operator_names() -> set[str]:
    return set(torch._C._dispatch_get_all_op_names())
