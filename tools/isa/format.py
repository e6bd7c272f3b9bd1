"""Describes and compares compiled kernels in short text, for the model and the reviewer."""

import re
from collections import defaultdict
from collections.abc import Sequence

from .findings import AnyKernel, by_suspicion, caveats, describe_occupancy, describe_places, findings, metrics
from .layouts import describe_conversions
from .nvidia.findings import describe_loops
from .nvidia.kernel import NvidiaKernel

SHOWN_KERNELS = 4
NAMED_KERNELS = 8
SHOWN_INSTRUCTIONS = 120
NAME_CHARACTERS = 160
VERSION_NUMBER = re.compile(r" #\d+$")  # it follows the order of compiling, which a patch can change
BRANCH_TARGET = re.compile(r"(\.LBB|\.L_x_|\$L__BB).*")


def describe(kernels: Sequence[AnyKernel]) -> str:
    """Summarises the most suspect kernels: their figures, their findings, and a fix for each finding."""
    ranked = by_suspicion(kernels)
    summary = _join_first([_describe_kernel(kernel) for kernel in ranked], "kernels")
    left_out = [_short_name(kernel) for kernel in ranked[SHOWN_KERNELS:]]
    return f"{summary} The next: {'; '.join(left_out[:NAMED_KERNELS])}." if left_out else summary


def compare(before: Sequence[AnyKernel], after: Sequence[AnyKernel], *, describe_new: bool = True) -> str:
    """Describes what changed between two versions of a target's kernels.

    Kernels are matched by name. If as many went as came, as after a change of signature, those are paired in order.
    Where several versions of one function changed, nothing tells which became which, so they count as gone and new.
    Without `describe_new`, a new kernel is only named.
    """
    unchanged = [(old, new) for old in before for new in after if _is_same(old, new)]
    gone, added = _unpaired(before, after, unchanged)
    pairs = _pair_up(gone, added)
    gone, added = _unpaired(gone, added, pairs)

    parts = [_describe_change(old, new) for old, new in pairs if _differ(old, new)]
    describe_added = _describe_kernel if describe_new else _short_name
    parts += [f"New: {describe_added(kernel)}" for kernel in added]
    parts += [f"Gone: {_short_name(kernel)}" for kernel in gone]
    return _join_first(parts, "changed kernels") or "The instructions are the same."


def excerpt(kernel: AnyKernel, start: int, *, ptx: bool = False) -> str:
    """Returns one page of a kernel's machine code, or of its `ptx` if it has any, from line `start` of the listing."""
    listing = kernel.ptx if isinstance(kernel, NvidiaKernel) and (ptx or not kernel.code) else kernel.code
    code = [instruction for instruction in listing if instruction.line >= start]
    lines = [_short_name(kernel)]
    previous_source = ""
    for instruction in code[:SHOWN_INSTRUCTIONS]:
        if instruction.label:
            lines.append(f"{instruction.label}:")
        comment = f"  ; {instruction.source}" if instruction.source != previous_source else ""
        lines.append(f"{instruction.line} {instruction.text}{comment}")
        previous_source = instruction.source
    rest = code[SHOWN_INSTRUCTIONS:]
    lines.append(f"{len(rest)} more follow, from line {rest[0].line}." if rest else "The kernel ends here.")
    return "\n".join(lines)


def _unpaired(
    before: Sequence[AnyKernel], after: Sequence[AnyKernel], pairs: list[tuple[AnyKernel, AnyKernel]]
) -> tuple[list[AnyKernel], list[AnyKernel]]:
    """Returns the old kernels and the new ones that are in none of the pairs."""
    gone = [kernel for kernel in before if not any(kernel is old for old, _ in pairs)]
    added = [kernel for kernel in after if not any(kernel is new for _, new in pairs)]
    return gone, added


def _pair_up(gone: list[AnyKernel], added: list[AnyKernel]) -> list[tuple[AnyKernel, AnyKernel]]:
    """Returns the pairs of an old kernel and the new one that it became."""
    old_by_function = _by_function(gone)
    new_by_function = _by_function(added)
    groups = [(old_by_function[name], kernels) for name, kernels in new_by_function.items() if name in old_by_function]
    only_old = [kernels for name, kernels in old_by_function.items() if name not in new_by_function]
    only_new = [kernels for name, kernels in new_by_function.items() if name not in old_by_function]
    if len(only_old) == len(only_new):
        groups += zip(only_old, only_new, strict=True)
    return [(old[0], new[0]) for old, new in groups if len(old) == len(new) == 1]


def _by_function(kernels: list[AnyKernel]) -> dict[str, list[AnyKernel]]:
    groups = defaultdict(list)
    for kernel in kernels:
        groups[_function(kernel)].append(kernel)
    return groups


def _function(kernel: AnyKernel) -> str:
    return VERSION_NUMBER.sub("", kernel.name)


def _is_same(before: AnyKernel, after: AnyKernel) -> bool:
    return _function(before) == _function(after) and not _differ(before, after)


def _describe_kernel(kernel: AnyKernel) -> str:
    # Occupancy gets a sentence of its own.
    figures = [f"{name} {value}" for name, value in _figures(kernel).items() if "occupancy" not in name.lower()]
    lines = [_short_name(kernel), ", ".join(figures), describe_occupancy(kernel)]
    for finding in findings(kernel):
        lines.append(f"- {finding.text} {finding.fix}")
        lines += [f"  {place}" for place in describe_places(finding.code)]
    if isinstance(kernel, NvidiaKernel):
        lines += describe_loops(kernel)
    lines.append(describe_conversions(kernel.layout_conversions))
    lines += caveats(kernel)
    return "\n  ".join(line for line in lines if line)


def _describe_change(before: AnyKernel, after: AnyKernel) -> str:
    old_figures = _figures(before)
    new_figures = _figures(after)
    lines = []
    for name in old_figures | new_figures:
        old = old_figures.get(name, 0)
        new = new_figures.get(name, 0)
        if old != new and name != "Compiler's occupancy":
            lines.append(f"{name}: {old} -> {new}")

    old_findings = {finding.limiter: finding.text for finding in findings(before)}
    new_findings = {finding.limiter: finding.text for finding in findings(after)}
    lines += [f"No longer: {text}" for limiter, text in old_findings.items() if limiter not in new_findings]
    lines += [f"Now: {text}" for limiter, text in new_findings.items() if limiter not in old_findings]
    if len(before.layout_conversions) != len(after.layout_conversions):
        lines.append(f"Layout conversions: {len(before.layout_conversions)} -> {len(after.layout_conversions)}")
    if not lines:
        lines.append("Other instructions, with the same counts.")
    return "\n  ".join([_short_name(after), *lines])


def _differ(before: AnyKernel, after: AnyKernel) -> bool:
    return _figures(before) != _figures(after) or _code_without_labels(before) != _code_without_labels(after)


def _figures(kernel: AnyKernel) -> dict[str, int]:
    return {metric.name: int(metric.value) for metric in metrics(kernel) if metric.value is not None}


def _code_without_labels(kernel: AnyKernel) -> list[str]:
    """Drops the targets of branches, since labels are renumbered when another function comes or goes."""
    code = kernel.ptx if isinstance(kernel, NvidiaKernel) and not kernel.code else kernel.code
    return [BRANCH_TARGET.sub("", instruction.text) for instruction in code]


def _short_name(kernel: AnyKernel) -> str:
    return kernel.name[:NAME_CHARACTERS]


def _join_first(parts: list[str], plural: str) -> str:
    """Joins the first few parts, and says how many were left out."""
    lines = parts[:SHOWN_KERNELS]
    if len(parts) > SHOWN_KERNELS:
        lines.append(f"And {len(parts) - SHOWN_KERNELS} more {plural}.")
    return "\n".join(lines)
