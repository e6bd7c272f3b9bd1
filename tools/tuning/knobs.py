"""Finds the integers in source code that are worth tuning, and rewrites them.

A knob is such an integer. A setting gives a value to each of several knobs.
"""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ratchet.tools.common.python_source import Function, is_jitted, parse_python, unused_lines

# A decimal integer that is the whole of its expression.
NUMBER = r"(?P<value>0|[1-9]\d*)(?=[uUlL]*[ \t]*(?:[,;)}#]|/[/*]|\r?$))"
# `#define NAME 16`
DEFINE = re.compile(rf"^[ \t]*#[ \t]*define[ \t]+(?P<name>\w+)[ \t]+\(?{NUMBER}", re.MULTILINE)
# `name = 16`, `name: int = 16`, `"name": 16` or `name = tl.constexpr(16)`
BINDING = re.compile(
    rf"""\b(?P<name>[A-Za-z_]\w*)(?:["']\s*:|[ \t]*(?::[ \t]*[\w.]+[ \t]*)?=)[ \t]*(?:[\w.]*constexpr\()?{NUMBER}""",
    re.MULTILINE,
)
COMMENT_OR_LOOP_HEADER = re.compile(r"#|//|\bfor\s*\([^)]*$")
END_OF_ARGUMENT = re.compile(r"\s*(,|\)(?!\s*[,)]))")
TUNABLE_NAME = re.compile(
    r"block|tile|chunk|unroll|warps|waves|stages|threads|vec|group_size_m|split_?k", re.IGNORECASE
)

USUAL_VALUES = {"num_warps": (1, 2, 4, 8, 16, 32), "num_stages": (1, 2, 3, 4, 5), "waves_per_eu": (0, 1, 2, 3, 4, 8)}
# What Triton assumes for an option that a launch leaves out. Its NVIDIA backend refuses waves_per_eu.
LAUNCH_DEFAULTS = {
    "nvidia": {"num_warps": 4, "num_stages": 3},
    "amd": {"num_warps": 4, "num_stages": 2, "waves_per_eu": 0},
}
SMALL_COUNT = 16
MAX_HALVINGS = 3
MAX_DOUBLINGS = 6


@dataclass(frozen=True)
class Site:
    """The characters of a file that hold a knob's value. They are none if the value has yet to be written."""

    path: str
    start: int
    end: int
    name: str
    value: int
    template: str = "{}"
    """What to write there, with `{}` for the value."""


@dataclass(frozen=True)
class Knob:
    """All the sites that have one name and one value. They change together."""

    name: str
    current: int
    values: tuple[int, ...]
    """The values to try, in ascending order. `current` is among them."""
    sites: tuple[Site, ...]
    declared: bool
    """Whether the user or the model listed its values, so that all of them are tried."""
    number: int = 1
    """Tells knobs of the same name apart."""

    @property
    def label(self) -> str:
        return self.name if self.number == 1 else f"{self.name}#{self.number}"


KnobValues = dict[Knob, int]
"""A setting. A knob that it leaves out keeps its current value."""


def find_knobs(
    files: Mapping[str, str], declared: Mapping[str, list[int]], *, used: Collection[str], amd: bool
) -> list[Knob]:
    """Returns the knobs in `files`: the declared ones first, and then those whose names sound tunable.

    `used` names the Python functions and Triton kernels that run. The others are skipped.
    """
    sites_by_knob: dict[tuple[str, int], list[Site]] = {}
    for site in _find_sites(files, declared, used, LAUNCH_DEFAULTS["amd" if amd else "nvidia"]):
        sites_by_knob.setdefault((site.name, site.value), []).append(site)

    knobs: list[Knob] = []
    for (name, current), sites in sites_by_knob.items():
        alternatives = declared.get(name, _values_to_try(name, current))
        same_name = [knob for knob in knobs if knob.name == name]
        knobs.append(
            Knob(
                name=name,
                current=current,
                values=tuple(sorted({current, *alternatives})),
                sites=tuple(sites),
                declared=name in declared,
                number=len(same_name) + 1,
            )
        )
    return sorted(knobs, key=lambda knob: (not knob.declared, not TUNABLE_NAME.search(knob.name)))


def rewrite(files: Mapping[str, str], setting: Mapping[Knob, int]) -> dict[str, str]:
    """Applies a setting, and returns the files that change, with their new contents."""
    edits = []
    for knob, value in setting.items():
        if value != knob.current:
            edits += [(site, str(value)) for site in knob.sites]
    return splice(files, edits)


def splice(files: Mapping[str, str], edits: list[tuple[Site, str]]) -> dict[str, str]:
    """Writes each text at its site, and returns the files that change, with their new contents."""
    changed: dict[str, str] = {}
    # Editing from the end keeps the offsets of the remaining sites valid.
    for site, value in sorted(edits, key=lambda edit: (edit[0].start, edit[0].end), reverse=True):
        text = changed.get(site.path, files[site.path])
        changed[site.path] = text[: site.start] + site.template.format(value) + text[site.end :]
    return changed


def offset(text: str, line: int, column: int) -> int:
    """Turns a position from Python's parser, which counts lines from 1 and columns in bytes, into an index."""
    lines = text.split("\n", line)
    line_start = sum(len(earlier) + 1 for earlier in lines[: line - 1])
    before_column = lines[line - 1].encode()[:column].decode(errors="ignore")
    return line_start + len(before_column)


def line_before(text: str, index: int) -> str:
    """Returns the part of a line that comes before `index`."""
    return text[text.rfind("\n", 0, index) + 1 : index]


def literals(path: str, text: str, declared: Collection[str]) -> Iterator[Site]:
    """Finds the named integer literals in a file that are declared as knobs, or look like knobs."""
    for pattern in (DEFINE, BINDING):
        for match in pattern.finditer(text):
            name = match["name"]
            value = int(match["value"])
            prefix = line_before(text, match.start())
            if COMMENT_OR_LOOP_HEADER.search(prefix):
                continue
            if path.endswith(".py"):
                likely = _is_likely_python_knob(name, value, prefix)
            else:
                likely = pattern is DEFINE or "const" in prefix
            if likely or name in declared:
                yield Site(path, match.start("value"), match.end("value"), name, value)


def _is_likely_python_knob(name: str, value: int, prefix: str) -> bool:
    is_module_constant = name.isupper() and not prefix
    starts_a_counter = value == 0 and name not in USUAL_VALUES  # such as `block_start = 0`
    return is_module_constant or (TUNABLE_NAME.search(name) is not None and not starts_a_counter)


def _find_sites(
    files: Mapping[str, str], declared: Collection[str], used: Collection[str], launch_defaults: dict[str, int]
) -> Iterator[Site]:
    modules = _python_modules(files)
    unused = {path: unused_lines(path, module, used) for path, module in modules.items()}
    kernels = _kernels_without_autotune(modules.values())
    idle_names = _names_in_unused_code_alone(modules, unused).difference(declared)
    for path, text in files.items():
        sites = list(literals(path, text, declared))
        skipped_lines: set[int] = set()
        module = modules.get(path)
        if module:
            sites += _missing_launch_options(path, text, module, kernels, launch_defaults)
            skipped_lines = unused[path] | _autotuned_lines(module)
        for site in sites:
            line = text.count("\n", 0, site.start) + 1
            is_idle_constant = site.name in idle_names and line_before(text, site.start).startswith(site.name)
            if line not in skipped_lines and not is_idle_constant:
                yield site


def _python_modules(files: Mapping[str, str]) -> dict[str, ast.Module]:
    """Parses the files that are valid Python, and leaves out the rest."""
    parsed = {path: parse_python(path, text) for path, text in files.items()}
    return {path: module for path, module in parsed.items() if module}


def _names_in_unused_code_alone(modules: Mapping[str, ast.Module], unused: Mapping[str, set[int]]) -> set[str]:
    """Returns the names that are read, but only by functions that do not run. No verdict would cover their change."""
    live: set[str] = set()
    idle: set[str] = set()
    for path, module in modules.items():
        for node in ast.walk(module):
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                name = node.id if isinstance(node, ast.Name) else node.attr
                (idle if node.lineno in unused[path] else live).add(name)
    return idle - live


def _kernels_without_autotune(modules: Collection[ast.Module]) -> set[str]:
    """Names the Triton kernels whose launch options no `triton.autotune` sets."""
    names = set()
    for module in modules:
        for node in ast.walk(module):
            if not isinstance(node, Function) or not is_jitted(node):
                continue
            if not any("autotune" in ast.unparse(decorator) for decorator in node.decorator_list):
                names.add(node.name)
    return names


def _missing_launch_options(
    path: str, text: str, module: ast.Module, kernels: set[str], defaults: dict[str, int]
) -> Iterator[Site]:
    """Finds where a launch, `kernel[grid](...)`, could take an option that it does not yet have."""
    for call in ast.walk(module):
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Subscript)):
            continue
        kernel = ast.unparse(call.func.value).rpartition(".")[2]
        given = {keyword.arg for keyword in call.keywords}
        unpacks_keywords = None in given  # `**options` may hold any of them
        arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        if kernel not in kernels or unpacks_keywords or not arguments:
            continue

        last = max(arguments, key=lambda node: (node.lineno, node.col_offset))
        end = offset(text, last.end_lineno or last.lineno, last.end_col_offset or 0)
        if not END_OF_ARGUMENT.match(text, end):  # the last argument is in brackets of its own
            continue
        spacing = _spacing_after(last, text)
        for name, value in defaults.items():
            if name not in given:
                yield Site(path, end, end, name, value, template=f",{spacing}{name}={{}}")


def _spacing_after(argument: ast.expr | ast.keyword, text: str) -> str:
    """Returns the white space for a further argument: a space, or a new line if this one starts its own line."""
    lines: list[str] = re.findall(r"[^\n]*\n?", text)
    if lines[argument.lineno - 1][: argument.col_offset].strip():
        return " "
    last_line = lines[(argument.end_lineno or argument.lineno) - 1]
    line_ending = last_line[len(last_line.rstrip("\r\n")) :]
    return line_ending + " " * argument.col_offset


def _autotuned_lines(module: ast.Module) -> set[int]:
    """Returns the numbers of the lines that hold a `triton.Config(...)`."""
    lines: set[int] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("triton.Config"):
            lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return lines


def _values_to_try(name: str, value: int) -> tuple[int, ...]:
    """Chooses the alternatives for a knob whose values nobody declared."""
    if name in USUAL_VALUES:
        return USUAL_VALUES[name]
    if value == 0:
        return (1,)
    is_power_of_two = value.bit_count() == 1
    if value < SMALL_COUNT and not is_power_of_two:
        # It was chosen by hand, like a register tile, so its neighbours are the likeliest to be better.
        return (value - 2, value - 1, value + 1, value + 2, 2 * value)
    halved = [value >> step for step in range(1, MAX_HALVINGS + 1) if value >> step]
    doubled = [value << step for step in range(1, MAX_DOUBLINGS + 1)]
    return (*halved, *doubled)
