"""Exports a run's result as a solution for the benchmark that its target was imported from."""

import ast
import json
from dataclasses import dataclass, field

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.python_source import parse_python
from ratchet.tools.common.text import printable
from ratchet.tools.projects.suites.assembly import KERNEL_NAME
from ratchet.tools.projects.suites.origin import Origin
from ratchet.tools.projects.suites.reading import parse_json
from ratchet.tools.source.repository import Repository, scratch_repository
from ratchet.tools.target.visible import ORIGIN_NAME

from .series import Series

KERNELBENCH_MODEL = "model.py"
KERNELBENCH_PROBLEM = "problem.py"
KERNELBENCH_ENDING = "\n\nclass ModelNew(Model):\n    pass\n"
AUTHOR = "ratchet"

# Each benchmark's name for the language that a module stands for.
SOL_LANGUAGES = {"triton": "triton", "cutlass": "cute_dsl", "cuda.tile": "cutile", "cudnn": "cudnn_frontend"}
FLASHINFER_LANGUAGES = {"triton": "triton", "tilelang": "tilelang"}

Sources = dict[str, str]
"""The text of Python files, by path."""


@dataclass(frozen=True)
class Solution:
    """The content of a solution's file."""

    suite: str
    text: str
    warnings: list[str] = field(default_factory=list)


def as_solution(series: Series) -> Solution:
    """Makes a solution of the code that was measured: the run's snapshot, with the kept patches."""
    snapshot = series.folder.snapshot(series.run)
    with scratch_repository(snapshot.target, snapshot) as repository:
        commit = repository.original
        for file in series.files:
            commit = repository.apply_mail(commit, series.mail(file))

        files = repository.modes(commit)
        if ORIGIN_NAME in files and KERNEL_NAME in files:
            origin_text = printable(repository.read(commit, ORIGIN_NAME) or "")
            origin = parse_json(origin_text, Origin, f"the run's copy of {ORIGIN_NAME}")
            return _for_origin(origin, _with_local_imports(repository, commit, KERNEL_NAME), series)
        if KERNELBENCH_MODEL in files and KERNELBENCH_PROBLEM in files:
            return _for_kernelbench(_with_local_imports(repository, commit, KERNELBENCH_MODEL))
    raise RatchetError(
        f"{series.run.target} was not imported from a benchmark, so it has no form of solution; "
        "leave out --solution to export its patches"
    )


def _for_origin(origin: Origin, sources: Sources, series: Series) -> Solution:
    if origin.suite == "Atrex-Bench":
        return Solution(origin.suite, _only_file(sources, origin.suite))

    modules = {module for path, text in sources.items() for module in _imported_modules(path, text)}
    hardware = series.kept[-1].experiment.setting.hardware.name
    spec: dict[str, object] = {"entry_point": f"{KERNEL_NAME}::run", "destination_passing_style": False}
    warnings = []
    if origin.suite == "SOL-ExecBench":
        spec["languages"] = _languages(modules, SOL_LANGUAGES) or ["pytorch"]
        spec["target_hardware"] = ["B200", "LOCAL"] if "B200" in hardware.split() else ["LOCAL"]
        if any("cpp_extension" in text for text in sources.values()):
            warnings.append("The kernel uses torch's cpp_extension, which SOL-ExecBench blocks in a Python solution.")
    else:
        spec["language"] = next(iter(_languages(modules, FLASHINFER_LANGUAGES)), "python")
        spec["target_hardware"] = [hardware]

    record = {
        "name": f"{origin.task}_{AUTHOR}",
        "definition": origin.task,
        "author": AUTHOR,
        "description": "; ".join(patch.experiment.summary for patch in series.kept),
        "spec": spec,
        "sources": [{"path": path, "content": text} for path, text in sources.items()],
    }
    return Solution(origin.suite, json.dumps(record, indent=2) + "\n", warnings)


def _for_kernelbench(sources: Sources) -> Solution:
    """KernelBench calls `ModelNew`, but a patch may have rewritten `Model` instead."""
    text = _only_file(sources, "KernelBench")
    module = parse_python(KERNELBENCH_MODEL, text)
    nodes = list(ast.walk(module)) if module else []
    defined = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if "ModelNew" not in defined | assigned:
        text = text.rstrip("\n") + "\n" + KERNELBENCH_ENDING
    return Solution("KernelBench", text)


def _only_file(sources: Sources, suite: str) -> str:
    entry, *others = sources
    if others:
        raise RatchetError(
            f"a solution for {suite} is one file, but {entry} imports {others[0]}; "
            "export the patches instead, and copy in what it needs"
        )
    return sources[entry]


def _with_local_imports(repository: Repository, commit: str, entry: str) -> Sources:
    """Returns the entry file, and then each file of the target that it imports, directly or not."""
    sources: Sources = {}
    waiting = [entry]
    while waiting:
        path = waiting.pop()
        text = None if path in sources else repository.read(commit, path)
        if text is not None:
            sources[path] = text
            waiting += [module.replace(".", "/") + ".py" for module in sorted(_imported_modules(path, text))]
    return sources


def _imported_modules(path: str, text: str) -> set[str]:
    """Names the modules that a file may import. `from a import b` gives both `a` and `a.b`."""
    module = parse_python(path, text)
    names: set[str] = set()
    for node in ast.walk(module) if module else ():
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def _languages(modules: set[str], by_package: dict[str, str]) -> list[str]:
    return [
        language
        for package, language in by_package.items()
        if any(f"{module}.".startswith(f"{package}.") for module in modules)
    ]
