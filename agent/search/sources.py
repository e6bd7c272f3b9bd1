"""Chooses the source code that a brief shows, and finds where the task enters it."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from ratchet.tools.common.errors import Rejection
from ratchet.tools.common.python_source import (
    Function,
    functions_with_owners,
    has_run,
    lines_of,
    parse_python,
    unused_lines,
)
from ratchet.tools.common.text import unix_newlines
from ratchet.tools.evaluator.interface import Evaluator
from ratchet.tools.source.repository import Repository

SOURCE_CHARACTERS = 30_000
CALLER_CHARACTERS = 8000
MAX_CALLERS = 5
MAX_NAMED_FILES = 30
TASK_FUNCTION = "run"  # it always runs, so its namesakes only seem to
CALLED_BY_TORCH = ("forward", "__call__")


@dataclass(frozen=True)
class Definition:
    """A Python function or method in a commit."""

    path: str
    owner: str
    """The name of a method's class. It is empty for a plain function."""
    node: Function
    text: str

    def has_run(self, used: set[str]) -> bool:
        return has_run(self.path, self.owner, self.node, used)

    def __str__(self) -> str:
        name = f"{self.owner}.{self.node.name}" if self.owner else self.node.name
        lines = lines_of(self.node)
        return f"`{name}` in {self.path}, lines {lines[0]}-{lines[-1]}"


@dataclass
class ShownSource:
    """What a brief shows of a commit."""

    entries: list[Definition] = field(default_factory=list)
    """The functions that the task itself calls."""
    parts: list[tuple[str, str]] = field(default_factory=list)
    """Titles with their code."""


def choose_source(repository: Repository, evaluator: Evaluator, commit: str) -> ShownSource:
    """Returns the editable files, or the parts of them that run, and the protected functions that call into them."""
    files = {path: unix_newlines(text) for path, text in repository.editable(commit).items()}
    editable = [definition for path, text in files.items() for definition in _definitions(path, text)]
    used = _functions_used(evaluator, commit) if editable else set()
    running = [definition for definition in editable if definition.has_run(used)]
    callers = _protected_callers(repository, commit, running, used)

    task = parse_python("task.py", repository.target.task_source)
    task_names = _names_in(task) if task else set()
    entries = [definition for definition in [*running, *callers] if _is_named(definition, task_names)]

    if sum(len(text) for text in files.values()) <= SOURCE_CHARACTERS:
        parts = [(path, text.rstrip()) for path, text in files.items()]
    else:
        parts = _excerpts(files, editable, used, entries)
    room = CALLER_CHARACTERS
    for caller in callers:
        fits = len(caller.text) <= room
        parts.append((f"Protected, but it leads to the editable code: {caller}", caller.text if fits else ""))
        room -= len(caller.text) if fits else 0
    return ShownSource(entries, parts)


def _functions_used(evaluator: Evaluator, commit: str) -> set[str]:
    """Names the functions that run. Tracing only improves a brief, so one that fails leaves the set empty."""
    with suppress(Rejection):
        return evaluator.functions_used(commit)
    return set()


def _excerpts(
    files: dict[str, str], definitions: list[Definition], used: set[str], entries: list[Definition]
) -> list[tuple[str, str]]:
    """Fills the room with the code that runs, starting with the files that the task calls. The rest is only named."""
    entry_paths = {entry.path for entry in entries}
    running_paths = {definition.path for definition in definitions if definition.has_run(used)}
    idle_paths = {definition.path for definition in definitions} - running_paths if used else set()
    room = SOURCE_CHARACTERS
    parts = []
    left_out = []
    for path in sorted(files, key=lambda path: (path not in entry_paths, path not in running_paths)):
        excerpt = _without_unused_functions(path, files[path], used) if used else files[path]
        if path not in idle_paths and len(excerpt) <= room:
            parts.append((path, excerpt))
            room -= len(excerpt)
            continue
        left_out.append(path)
        for entry in entries:
            if entry.path == path and len(entry.text) <= room:
                parts.append((str(entry), entry.text))
                room -= len(entry.text)
    if left_out:
        names = ", ".join(left_out[:MAX_NAMED_FILES])
        parts.append((f"{len(left_out)} more editable files, for read_kernel: {names}", ""))
    return parts


def _protected_callers(
    repository: Repository, commit: str, running: list[Definition], used: set[str]
) -> list[Definition]:
    """Finds the functions outside the editable files that run, and that lead to `running`, nearest first."""
    if not running:
        return []
    candidates = _protected_functions(repository, commit, used - {TASK_FUNCTION})
    callers: list[Definition] = []
    callees = running
    while callees:
        names = {callee.owner or callee.node.name for callee in callees}  # a method's own name is too common
        callees = [other for other in candidates if other not in callers and names & _names_in(other.node)]
        callers += callees
    return callers[:MAX_CALLERS]


def _protected_functions(repository: Repository, commit: str, names: set[str]) -> list[Definition]:
    """Finds the functions with these names outside the task and the editable files. Special methods are left out."""
    target = repository.target
    wanted = sorted(name for name in names if name.isidentifier() and not name.startswith("__"))
    matches = repository.grep(commit, rf"def ({'|'.join(wanted)})\(", "") if wanted else []
    definitions = []
    for path in dict.fromkeys(re.split(r":\d+:", match, maxsplit=1)[0] for match in matches):
        if path != target.in_repo(target.task_path) and not target.may_edit(path):
            definitions += _definitions(path, unix_newlines(repository.read(commit, path) or ""))
    return [definition for definition in definitions if definition.node.name in wanted and definition.has_run(names)]


def _definitions(path: str, text: str) -> list[Definition]:
    """Lists a file's top-level functions and its classes' methods. A file that is not Python has none."""
    module = parse_python(path, text)
    if module is None:
        return []
    lines = text.split("\n")
    definitions = []
    for node, owner in functions_with_owners(module).items():
        source = "\n".join(lines[number - 1] for number in lines_of(node))
        definitions.append(Definition(path, owner, node, source))
    return definitions


def _names_in(code: ast.AST) -> set[str]:
    """Returns the variables, attributes and imports that some code mentions."""
    names = set()
    for node in ast.walk(code):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.alias):
            names.add(node.name)
    return names


def _is_named(definition: Definition, names: set[str]) -> bool:
    name = definition.node.name
    if definition.owner:
        return definition.owner in names and (name in names or name in CALLED_BY_TORCH)
    return name in names


def _without_unused_functions(path: str, text: str, used_functions: set[str]) -> str:
    """Replaces each stretch of Python functions and classes that never run by a line that says so."""
    lines = text.rstrip().split("\n")
    module = parse_python(path, text)
    unused = _lines_to_leave_out(path, module, used_functions) if module else set()
    for number, line in enumerate(lines, 1):
        if not line.strip() and number - 1 in unused:  # so that neighbouring functions form one stretch
            unused.add(number)

    kept = []
    for is_unused, group in groupby(range(1, len(lines) + 1), key=lambda number: number in unused):
        numbers = list(group)
        if is_unused:
            kept.append(f"[lines {numbers[0]}-{numbers[-1]}: code that this task does not run]")
        else:
            kept += [lines[number - 1] for number in numbers]
    return "\n".join(kept)


def _lines_to_leave_out(path: str, module: ast.Module, used_functions: set[str]) -> set[int]:
    """Returns the lines of functions that never run, and of classes whose methods never do and that nothing else needs.

    A class with a method that runs keeps its `__init__`, which shows what its attributes are.
    """
    unused = unused_lines(path, module, used_functions)
    functions = functions_with_owners(module)
    running = [function for function in functions if function.lineno not in unused]
    running_classes = {functions[function] for function in running}
    for function, owner in functions.items():
        if function.name == "__init__" and owner in running_classes:
            unused.difference_update(lines_of(function))

    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    bases = [base for node in classes if node.name in running_classes for base in node.bases]
    needed = running_classes.union(*map(_names_in, [*running, *bases]))
    for node in classes:
        if node.name not in needed and node.name in functions.values():
            unused.update(lines_of(node))
    return unused
