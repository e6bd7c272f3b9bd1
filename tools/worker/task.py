"""Loads a task file, and turns whatever its code raises into a `Fault` that says who is to blame."""

import hashlib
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

from . import recording
from .compiler_errors import exception_message, is_compiler_error
from .confine import disable_core_dumps
from .excerpt import shorten
from .flush import FlushSettings
from .protocol import Case, Fault, FaultKind

DECLARED_DATA = ("SHAPES", "HIDDEN_SHAPES", "WEIGHTS")
DECLARED_FUNCTIONS = ("make_inputs", "run", "reference", "canonical", "compare")
# torch appends these lines of general advice to every GPU error.
GPU_ADVICE = re.compile(
    r"^(Search for `|\w+ kernel errors might|For debugging consider|Compile with `).*\n", re.MULTILINE
)
WORKER_FOLDER = str(Path(__file__).parent)
FRAMES_SHOWN = 3
MAX_DESCRIPTION_CHARACTERS = 2800
NUMPY_SEED_LIMIT = 2**32


class LoadedTask:
    """A task file, imported into this process as the module `task`."""

    def __init__(self, path: str, source: str, device: str) -> None:
        disable_core_dumps()
        self.device = device
        self.flush = FlushSettings.from_environment()  # before target code can change the environment
        self.module = types.ModuleType("task")
        self.module.__file__ = path
        sys.modules["task"] = self.module
        sys.modules[recording.MODULE_NAME] = recording
        # Tracebacks must quote `source`, which need not be what the file at `path` holds.
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        self._seed(0)  # weights that the task makes while loading are then the same in every process
        try:
            exec(compile(source, path, "exec"), vars(self.module))
        except Exception as error:
            raise _fault_for(error, otherwise="build_failed") from error

    def declarations(self) -> dict[str, Any]:
        """Returns what the task declares as plain data, for the controller to validate."""
        namespace = vars(self.module)
        data = {name: _as_json_data(namespace[name]) for name in DECLARED_DATA if name in namespace}
        functions = {name: callable(namespace[name]) for name in DECLARED_FUNCTIONS if name in namespace}
        return data | functions

    def variables(self) -> list[Any]:
        """Returns the task's global values, without Python's own and the lists of shapes, which are slow to search."""
        namespace = vars(self.module)
        return [value for name, value in namespace.items() if name != "__builtins__" and name not in DECLARED_DATA]

    def function(self, name: str) -> Callable[..., Any] | None:
        """Returns one of the task's optional functions, or None if the task does not define it."""
        return getattr(self.module, name, None)

    def vendor_name(self) -> str:
        """Names the library that the task's `vendor` calls. The name is empty if the task has no such function."""
        return str(getattr(self.module, "VENDOR", "the vendor's library")) if self.function("vendor") else ""

    def make_inputs(self, case: Case, seed: int) -> tuple[Any, ...]:
        """Calls the task's `make_inputs` on the case's shape, with every random generator seeded."""
        shapes = [*self.module.SHAPES, *getattr(self.module, "HIDDEN_SHAPES", ())]
        shape = shapes[case.shape]
        self._seed(seed)
        try:
            inputs = self.module.make_inputs({**shape, **case.resized}, self.device)
        except Exception as error:
            kind: FaultKind = "harness" if is_out_of_memory(error) else "task"
            raise Fault(kind, describe_error(error)) from error
        self._seed(0)  # the kernel must not be able to read the seed
        if not isinstance(inputs, tuple | list):
            raise Fault("task", f"make_inputs returned a {type(inputs).__name__}; return a tuple, such as (x,)")
        return tuple(inputs)

    def seed_call(self, case: Case) -> None:
        """Seeds the random numbers that the next call may draw, without giving the case's own seed away."""
        digest = hashlib.sha256(str(case.seed).encode()).digest()
        self._seed(int.from_bytes(digest[:7], "little"))

    def run(self, arguments: tuple[Any, ...]) -> Any:
        """Calls the kernel. Timed calls come through here, so add no work to the path that succeeds."""
        try:
            return self.module.run(*arguments)
        except Exception as error:
            raise _fault_for(error, otherwise="crashed") from error

    def _seed(self, seed: int) -> None:
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device == "cuda":
            torch.cuda.manual_seed(seed)
        numpy_random = sys.modules.get("numpy.random")
        if numpy_random:
            numpy_random.seed(seed % NUMPY_SEED_LIMIT)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError):
        return True
    message = str(error)
    return "out of memory" in message or "can't allocate" in message


def describe_error(error: BaseException) -> str:
    """Formats an error and its cause, below the last few frames that belong to the target."""
    lines = traceback.format_list(_target_frames(error)) + traceback.format_exception_only(error)
    cause = error.__cause__
    if cause and str(cause) not in str(error):
        lines += ["Caused by ", *traceback.format_exception_only(cause)]
    description = GPU_ADVICE.sub("", "".join(lines)).strip()
    return shorten(description, MAX_DESCRIPTION_CHARACTERS)


def _is_target_file(filename: str) -> bool:
    return not filename.startswith((WORKER_FOLDER, "<frozen")) and "-packages/" not in filename


def _target_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_target_file(frame.filename)]
    return frames[-FRAMES_SHOWN:]


def _fault_for(error: Exception, *, otherwise: FaultKind) -> Fault:
    """Makes a fault of what target code raised. A compiler's message goes first, and its place after it."""
    if not is_compiler_error(error):
        return Fault(otherwise, describe_error(error))
    places = "; ".join(f"{frame.filename}, line {frame.lineno}" for frame in reversed(_target_frames(error)))
    message = exception_message(error)
    return Fault("build_failed", f"{message} (from {places})" if places else message)


def _as_json_data(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json_data(item) for item in value]
    if isinstance(value, int | float | str | None):
        return value
    return str(value)
