"""The whole of `ratchet capture`: records a command, and writes a target for each function that it called."""

import json
import re
import shutil
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.errors import HarnessError
from ratchet.tools.common.scratch import scratch_folder
from ratchet.tools.projects.adapter import Blueprint
from ratchet.tools.projects.registry import complete_captured
from ratchet.tools.projects.writing import write_target
from ratchet.tools.target.environment import RECORDING_FOLDER
from ratchet.tools.target.shape_record import CalledShape, ShapeRecord, TensorShape
from ratchet.tools.target.visible import MANIFEST_NAME

from .command import CommandEnding, UserCommand, run_recorded
from .command_record import CommandRecord, variables_to_keep
from .events import FunctionLog, read_journals
from .recorder.watcher import OPERATOR_PREFIX
from .selection import Selection, select_cases
from .shapes import RecordedShape, gather_shapes
from .sources import Project
from .summary import describe_capture
from .task_file import manifest_text, task_text

DOTTED_NAME = r"[^\W\d]\w*(\.[^\W\d]\w*)*"
FUNCTION = re.compile(rf"{DOTTED_NAME}:{DOTTED_NAME}")
OPERATOR = re.compile(r"(torch\.ops[.:])?(?P<namespace>\w+)(?(1)[.:]:?|::)(?P<name>\w+)(\.\w+)?")
ENTRY_METHODS = ("forward", "apply", "__call__")
NO_TARGET_FOR = "No target for"


@dataclass
class CapturedTarget:
    function: str
    folder: Path
    blueprint: Blueprint
    origin: Path
    """Where the command finds the files of the target's `repo`."""
    seconds: float
    """About how long all the function's calls took, or 0 if none was timed."""


@dataclass
class CaptureOutcome:
    targets: list[CapturedTarget] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """A sentence for a failure of the command, and for each function that got no target."""


def parse_function(text: str) -> str:
    """Returns a function's name as MODULE:NAME. A module may be given as a path, and an operator as `mylib::scale`."""
    operator = OPERATOR.fullmatch(text)
    if operator:
        return f"{OPERATOR_PREFIX}{operator['namespace']}:{operator['name']}"
    module, _, name = text.rpartition(":")
    if module.endswith(".py"):
        module = ".".join(Path(module).with_suffix("").parts)
    if not FUNCTION.fullmatch(f"{module}:{name}"):
        raise RatchetError(
            f"--function is {text}; give MODULE:NAME, as in mypackage.ops:rms_norm or torch.ops.mylib:scale"
        )
    if module.partition(".")[0] == "torch":
        raise RatchetError(f"{text} is part of PyTorch, which cannot be patched; name a function that calls it")
    return f"{module}:{name}"


def capture(functions: list[str], command: UserCommand, output: Path, *, into_output: bool = False) -> CaptureOutcome:
    """Runs a command, and writes a target inside `output` for each function that can have one.

    With `into_output`, the command is one function's test, and `output` itself becomes its target. A test does not
    show how the function is really called, so that target keeps the default objective.
    """
    is_new = not output.exists()
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RatchetError(f"cannot write to {output} ({error.strerror}); choose another folder with --out") from error
    try:
        with scratch_folder() as journals:
            ending = run_recorded(command, functions, journals)
            outcome = CaptureOutcome(problems=ending.problems)
            logs = read_journals(journals)
            for function in functions:
                folder = output if into_output else _free_folder(output, _operator_name(function))
                try:
                    target = _make_target(function, logs[function], journals, output, folder, is_test=into_output)
                    _record_command(target, command, ending)
                    outcome.targets.append(target)
                except (RatchetError, HarnessError, OSError) as error:
                    outcome.problems.append(f"{NO_TARGET_FOR} {function}: {error}.")
    finally:
        if is_new and output.exists() and not any(output.iterdir()):
            output.rmdir()
    return outcome


def _make_target(
    function: str, log: FunctionLog, journals: Path, output: Path, folder: Path, *, is_test: bool
) -> CapturedTarget:
    if not (log.found and log.process and any(signature.calls for signature in log.signatures)):
        raise RatchetError(_explain_no_calls(function, log))
    left_out: Counter[str] = Counter()
    shapes = gather_shapes(log, log.found, left_out)
    selection = select_cases(shapes, left_out)
    if not selection.timed:
        raise RatchetError("; ".join(log.problems or [reason for reason, _ in left_out.most_common()]))

    name = _operator_name(function)
    blueprint = Blueprint(name, config={"name": name}, shapes=[case.shape for case in selection.timed])
    blueprint.notes += describe_capture(shapes, selection, left_out, log.problems)
    project = Project(log.found, output, log.process)
    project.fill_in(blueprint, name, log.traces)
    blueprint.config["device"] = selection.forms[0].shapes[0].device
    if not is_test:
        _set_objective(blueprint, log)
    blueprint.config["fixed"] = list(dict.fromkeys(key for form in selection.forms for key in form.fixed))
    libraries = sorted({str(library) for trace in log.traces for library in trace.libraries})
    complete_captured(blueprint, project.repo, function, libraries)
    _write(function, blueprint, selection, journals, folder)
    _record_shapes(shapes, folder)
    was_timed = any(shape.seconds for shape in shapes)
    seconds = sum(shape.weight for shape in shapes) if was_timed else 0
    return CapturedTarget(function, folder.resolve(), blueprint, project.origin, seconds)


def _set_objective(blueprint: Blueprint, log: FunctionLog) -> None:
    """Chooses the time that the caller waits for. A GPU graph replays the kernels alone, without their launches."""
    blueprint.config["objective"] = "device" if log.is_in_graph else "latency"
    if blueprint.config["device"] == "cpu":
        return  # there, both objectives are the same
    if log.is_in_graph:
        blueprint.notes.append("It is called inside a GPU graph, so its objective is device time.")
    else:
        blueprint.notes.append("It is called in eager mode, so its objective is latency, which includes launches.")


def _record_command(target: CapturedTarget, command: UserCommand, ending: CommandEnding) -> None:
    record = CommandRecord(
        words=command.words,
        folder=command.folder,
        variables=variables_to_keep(),
        finished=ending.finished,
        seconds=ending.seconds,
        function=target.function,
        function_seconds=target.seconds,
        origin=target.origin,
    )
    record.write(target.folder)


def _record_shapes(shapes: list[RecordedShape], folder: Path) -> None:
    """Stores every shape with its calls. The task has only a few of them, and tuning a table needs all."""
    record = ShapeRecord()
    for shape in shapes:
        tensors = [
            TensorShape(name=name, dtype=each.dtype, sizes=each.sizes) for name, each in shape.code.tensors.items()
        ]
        integers = {name: value for name, value in shape.code.scalars.items() if type(value) is int}
        record.shapes.append(CalledShape(calls=shape.calls, tensors=tensors, integers=integers))
    record.write(folder)


def _write(function: str, blueprint: Blueprint, selection: Selection, journals: Path, folder: Path) -> None:
    """Writes a target with its recording. If that fails, nothing of it is left."""
    manifest = manifest_text(selection)
    blueprint.files["task.py"] = task_text(function, selection, manifest)
    recording = folder / RECORDING_FOLDER
    try:
        recording.mkdir(mode=0o700, parents=True)
        (recording / ".gitignore").write_text("*\n")
        (recording / MANIFEST_NAME).write_text(manifest)
        for file in _stored_files(manifest):
            shutil.copyfile(journals / file, recording / file)
        write_target(blueprint, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _stored_files(manifest: str) -> set[str]:
    files: set[str] = set()
    for call in json.loads(manifest)["calls"]:
        for sample in call["samples"]:
            files.update(stored[key] for stored in sample.values() for key in ("file", "mask") if key in stored)
    return files


def _explain_no_calls(function: str, log: FunctionLog) -> str:
    if log.problems:
        return "; ".join(log.problems)
    if log.signatures:
        return "no call of it returned"
    if log.found:
        return "it was never called, except perhaps under torch.compile, where calls cannot be recorded"
    if function.startswith(OPERATOR_PREFIX):
        return "the command never registered that operator"
    return (
        f"the command never loaded {function.partition(':')[0]}, or that does not define it. "
        "Give the module's name as in an import statement, and run Python without -I, -E or -S. "
        "A script may add to PYTHONPATH, but not replace it"
    )


def _operator_name(function: str) -> str:
    """Names a target after its function, or after the class whose `forward` it is."""
    parts = function.partition(":")[2].split(".")
    return parts[-2] if len(parts) > 1 and parts[-1] in ENTRY_METHODS else parts[-1]


def _free_folder(output: Path, name: str) -> Path:
    folders = (output / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())
