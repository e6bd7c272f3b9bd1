"""Loads a task file, and turns whatever its code raises into a fault that names the culprit."""

import linecache
import random
import re
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from .protocol import Case, Fault, FaultKind

FUNCTIONS = ("make_inputs", "run", "reference", "canonical", "compare")
COMPILER_ERRORS = {"CompilationError", "OutOfResources", "PTXASError", "SyntaxError", "BackendCompilerFailed"}
JIT_FAILURE = re.compile(r"Error building extension|\[aiter\] build \[")
GPU_ADVICE = re.compile(
    r"^(Search for `|\w+ kernel errors might|For debugging consider|Compile with `).*\n", re.MULTILINE
)
WORKER_FOLDER = str(Path(__file__).parent)


class Task:
    def __init__(self, path: str, source: str, device: str) -> None:
        self.device = device
        self.module = sys.modules["task"] = types.ModuleType("task")
        self.module.__file__ = path
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        self.seed(0)  # weights that the task makes while loading are then the same in every process
        try:
            exec(compile(source, path, "exec"), vars(self.module))
        except Exception as error:
            raise Fault("build_failed", explain(error)) from error

    def describe(self) -> dict[str, Any]:
        """The task's declarations as plain data, for the controller to validate."""
        names = vars(self.module)
        data = {name: _plain(names[name]) for name in ("SHAPES", "HIDDEN_SHAPES", "WEIGHTS") if name in names}
        return data | {name: callable(names[name]) for name in FUNCTIONS if name in names}

    def function(self, name: str) -> Callable[..., Any] | None:
        return getattr(self.module, name, None)

    def seed(self, seed: int) -> None:
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device == "cuda":
            torch.cuda.manual_seed(seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(seed % 2**32)

    def make_inputs(self, case: Case, seed: int) -> tuple[Any, ...]:
        shape = [*self.module.SHAPES, *getattr(self.module, "HIDDEN_SHAPES", ())][case.shape]
        self.seed(seed)
        try:
            inputs = self.module.make_inputs({**shape, **case.resized}, self.device)
        except Exception as error:
            raise Fault("harness" if is_out_of_memory(error) else "task", explain(error)) from error
        self.seed(0)  # the kernel must not be able to read the seed
        if not isinstance(inputs, tuple | list):
            raise Fault("task", f"make_inputs returned a {type(inputs).__name__}; return a tuple, such as (x,)")
        return tuple(inputs)

    def run(self, arguments: tuple[Any, ...]) -> Any:
        try:
            return self.module.run(*arguments)
        except Exception as error:
            compiling = any(kind.__name__ in COMPILER_ERRORS for kind in type(error).__mro__)
            kind: FaultKind = "build_failed" if compiling or JIT_FAILURE.search(str(error)) else "crashed"
            raise Fault(kind, explain(error)) from error


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(text in str(error) for text in ("out of memory", "can't allocate"))


def explain(error: BaseException) -> str:
    """The error and its cause, under the last frames that belong to the target."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((WORKER_FOLDER, "<frozen")) and "-packages/" not in frame.filename
    ]
    lines = traceback.format_list(frames[-3:]) + traceback.format_exception_only(error)
    if error.__cause__ and str(error.__cause__) not in str(error):
        lines += ["Caused by ", *traceback.format_exception_only(error.__cause__)]
    return GPU_ADVICE.sub("", "".join(lines)).strip()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | str | None) else str(value)
