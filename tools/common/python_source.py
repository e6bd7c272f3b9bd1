"""Finds the parts of a Python file that matter to a task, since a library's file holds many kernels that never run."""

import ast
from collections.abc import Collection
from pathlib import PurePosixPath

Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse_python(path: str, text: str) -> ast.Module | None:
    """Parses a source file. Returns None if it is not Python, or is not valid."""
    if not path.endswith(".py"):
        return None
    try:
        return ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return None


def has_run(path: str, owner: str, function: Function, used: Collection[str]) -> bool:
    """Tells whether a function is among the `used` names. `owner` is a method's class, and otherwise empty.

    A trace names a method as `forward`, `layers.py:forward` and `Norm.forward`, which tells it from its namesakes in
    other files and classes. A Triton kernel has only the first name. Under Python 3.10 a method lacks the last.
    """
    places = {name for name in used if name.endswith(f".py:{function.name}")}
    ran_only_elsewhere = bool(places) and f"{PurePosixPath(path).name}:{function.name}" not in places
    if ran_only_elsewhere and not is_jitted(function):
        return False
    if owner and any(name.endswith(f".{function.name}") for name in used):
        return f"{owner}.{function.name}" in used
    return function.name in used


def unused_lines(path: str, module: ast.Module, used: Collection[str]) -> set[int]:
    """Returns the lines of functions that did not run, numbered from 1. `used` names functions and launched kernels."""
    functions = functions_with_owners(module)
    live = [function for function, owner in functions.items() if has_run(path, owner, function, used)]
    # No profiler sees one Triton function call another, so follow those calls in the text. The list grows on the way.
    for function in live:
        if is_jitted(function):
            named = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
            live += [other for other in functions if other.name in named and other not in live]
    lines: set[int] = set()
    for function in functions:
        if function not in live:
            lines.update(lines_of(function))
    return lines


def running_code(path: str, text: str, used: Collection[str]) -> list[str]:
    """Returns a file's lines, without blank ones and those of Python functions that did not run."""
    module = parse_python(path, text)
    unused = unused_lines(path, module, used) if module else set()
    return [line for number, line in enumerate(text.split("\n"), 1) if line.strip() and number not in unused]


def lines_of(definition: Function | ast.ClassDef) -> range:
    """Returns the line numbers of a function or a class, including those of its decorators."""
    first = min([definition.lineno, *(decorator.lineno for decorator in definition.decorator_list)])
    last = definition.end_lineno or first
    return range(first, last + 1)


def is_jitted(function: Function) -> bool:
    """Tells whether a function has a decorator such as `triton.jit`."""
    return any("jit" in ast.unparse(decorator) for decorator in function.decorator_list)


def functions_with_owners(module: ast.Module) -> dict[Function, str]:
    """Maps each top-level function to an empty text, and each method to its class's name."""
    scopes = [("", module.body), *((node.name, node.body) for node in module.body if isinstance(node, ast.ClassDef))]
    return {node: owner for owner, body in scopes for node in body if isinstance(node, Function)}
