"""Reads AMD assembly as LLVM writes it for HIP, Triton and FlyDSL, as llvm-objdump prints it, or as clang's remarks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from ratchet.memory.errors import RatchetError

from .instructions import mnemonic, own_line
from .kernel import MAX_VGPRS, UNSTATED_THREADS, CompiledKernel, Instruction

ARCH = re.compile(r"amdhsa-\w*-(gfx\w+)|--offload-arch=(gfx\w+)|Flags: +0x\w+, (gfx\w+)")
FUNCTION = re.compile(r'(?:[0-9a-f]{8,16} <(.+)>|"?([A-Za-z_][\w.$]*)"?):\s*(?:;.*)?$')
LOCAL_LABEL = re.compile(r"(?:[0-9a-f]{8,16} <)?(\.?LBB\w+|BB\d+_\d+|label_\w+|L\d+)>?:")
FACT = re.compile(r"; (\w+): (\d+)(?: bytes.*)?$|\.(amdhsa_\w+) (\d+)$")
REMARK = re.compile(r"remark: (?:\S+:\d+:\d+: )? *([\w \[\]/]+): (\S+) \[-Rpass-analysis=kernel-resource-usage\]")
FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"(?:\s+"([^"]*)")?')
LOCATION = re.compile(r"\.loc\s+(\d+)\s+(\d+)[^;]*(?:;(.*))?")
COMPILED = re.compile(r"\.amdhsa_kernel |-- Begin function|\.amdgpu_metadata")
ENDINGS = ("s_endpgm", "s_setpc_b64")
PADDING = ("s_nop", "s_code_end")
FACTS = {
    "vgprs": ("NumVgprs", "VGPRs"),
    "agprs": ("NumAgprs", "agpr_count", "AGPRs"),
    "registers": ("TotalNumVgprs", "vgpr_count", "amdhsa_next_free_vgpr"),
    "sgprs": ("TotalNumSgprs", "NumSgprs", "sgpr_count", "TotalSGPRs", "SGPRs"),
    "lds": ("LDSByteSize", "group_segment_fixed_size", "amdhsa_group_segment_fixed_size", "LDS Size [bytes/block]"),
    "scratch": ("ScratchSize", "private_segment_fixed_size", "ScratchSize [bytes/lane]"),
    "vgpr_spills": ("vgpr_spill_count", "VGPRs Spill"),
    "sgpr_spills": ("sgpr_spill_count", "SGPRs Spill"),
    "threads": ("max_flat_workgroup_size",),
    "stated_occupancy": ("Occupancy", "Occupancy [waves/SIMD]"),
}


@dataclass
class _Function:
    code: list[Instruction] = field(default_factory=list)
    facts: dict[str, int] = field(default_factory=dict)
    has_ending: bool = False

    @property
    def ended(self) -> bool:
        """Rare paths may be placed after the s_endpgm, and branch back."""
        return self.has_ending and self.code[-1].name in (*ENDINGS, "s_branch")


def is_listing(text: str) -> bool:
    """Source code with a little inline assembly, and prose that quotes some, are not."""
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith((".", ";", "//"))]
    marked = re.search(r"^\s*\.amd(gcn_target|hsa_kernel) |file format elf64-amdgpu$", text, re.MULTILINE)
    return bool(marked or REMARK.search(text)) or 2 * sum(bool(mnemonic(line)) for line in lines) > len(lines)


def parse_listing(text: str, name: str) -> list[CompiledKernel]:
    """`name` is the listing's, for messages."""
    functions = _functions(text)
    described = dict(_metadata(text)) | dict(_remarks(text))
    for kernel, facts in described.items():
        functions.setdefault(kernel, _Function()).facts.update(facts)
    if cut := _truncation(text, functions):
        raise RatchetError(f"{name} is truncated: {cut}. Copy or compile the whole listing again")
    arch = "".join(found.groups("")) if (found := ARCH.search(text)) else ""
    return [
        _kernel(kernel, arch, function)
        for kernel, function in functions.items()
        if kernel in described or any(step.name == "s_endpgm" for step in function.code)
    ]


def _truncation(text: str, functions: dict[str, _Function]) -> str:
    last = next((name for name, function in reversed(functions.items()) if function.code), None)
    if ".end_amdgpu_metadata" in text:
        return ""
    if last and not functions[last].ended:
        return f"{last} stops before its s_endpgm"
    bare = ".amdgcn_target" in text and not any(function.facts for function in functions.values())
    if bare or COMPILED.search(text):
        return "the metadata that ends a compiler's listing is missing"
    remarked = [name for name, function in functions.items() if {"VGPRs", "SGPRs", "TotalSGPRs"} & set(function.facts)]
    if remarked and "LDS Size [bytes/block]" not in functions[remarked[-1]].facts:
        return f"the remarks on {remarked[-1]} stop before its LDS size"
    return ""


def _functions(text: str) -> dict[str, _Function]:
    """A label starts a function unless it stands before the end of one, or the listing declares its functions."""
    declared = set(re.findall(r'^\s*\.type\s+"?([^\s,"]+)"?,\s*@function', text, re.MULTILINE))
    files = {number: str(PurePosixPath(folder, name)) for number, folder, name in FILE.findall(text)}
    functions = {"kernel": (current := _Function())}
    source = label = ""
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if mnemonic(line):
            if mnemonic(line) in PADDING and current.ended and not label:
                continue
            current.code.append(Instruction(number, " ".join(re.split(r";|//", line)[0].split()), source, label))
            label, current.has_ending = "", current.has_ending or mnemonic(line) in ENDINGS
        elif found := LOCAL_LABEL.match(line):
            label = found[1]
        elif found := FUNCTION.match(line):
            name = found[1] or found[2]
            if name in declared if declared else not current.code or current.ended:
                current, source = functions.setdefault(name, _Function()), ""
        elif found := LOCATION.match(line):
            callers = re.findall(r"@\[ (\S+?:\d+)", found[3] or "")
            source = PurePosixPath(own_line([f"{files.get(found[1], '')}:{found[2]}", *callers])).name
        elif found := FACT.match(line):
            current.facts[found[1] or found[3]] = int(found[2] or found[4])
    return functions


def _metadata(text: str) -> Iterator[tuple[str, dict[str, int]]]:
    """The YAML at the end. A kernel's own keys are those that are indented as its first."""
    _, _, listed = text.partition("amdhsa.kernels:")
    if not (first := re.search(r"^( *)- \.", listed, re.MULTILINE)):
        return
    for entry in re.split(rf"^{first[1]}- ", listed, flags=re.MULTILINE)[1:]:
        keys = dict(re.findall(rf"^(?:{first[1]}  )?\.(\w+): +(\S+)", entry, re.MULTILINE))
        facts = {key: int(value) for key, value in keys.items() if value.isdecimal()}
        if facts.get("max_flat_workgroup_size") == UNSTATED_THREADS and ".reqd_workgroup_size" not in entry:
            del facts["max_flat_workgroup_size"]
        if "name" in keys:
            yield keys["name"].strip("'\""), facts


def _remarks(text: str) -> Iterator[tuple[str, dict[str, int]]]:
    facts: dict[str, int] = {}
    for key, value in REMARK.findall(text):
        if key == "Function Name":
            yield value, (facts := {})
        elif value.isdecimal():
            facts[key] = int(value)


def _kernel(name: str, arch: str, function: _Function) -> CompiledKernel:
    stated = function.facts
    facts = {fact: next((stated[key] for key in keys if key in stated), None) for fact, keys in FACTS.items()}
    vgprs, agprs, registers = facts["vgprs"], facts["agprs"], facts["registers"]
    if vgprs is None and registers is not None and registers - (agprs or 0) <= MAX_VGPRS:
        facts["vgprs"] = registers - (agprs or 0)
    elif registers is None and vgprs is not None:
        facts["registers"] = vgprs + -vgprs % 4 + agprs if agprs else vgprs  # AGPRs start at a multiple of 4
    return CompiledKernel(name, arch, _with_callers(function.code), **facts)


def _with_callers(code: list[Instruction]) -> list[Instruction]:
    """Code from a library's header is put down to the kernel's own line that uses its result, or else to the next."""
    placed, following = [], ""
    users: dict[str, str] = {}
    for step in reversed(code):
        result, *operands = step.text.replace(",", " ").split()[1:] or [""]
        following = step.source or following
        source = step.source or users.get(result) or following
        users.update(dict.fromkeys(operands, source))
        placed.append(step if source == step.source else replace(step, source=source))
    return placed[::-1]
