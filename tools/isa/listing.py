"""Parses AMD assembly: as LLVM writes it for HIP, Triton and FlyDSL, as llvm-objdump prints it, or clang's remarks."""

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from ratchet.memory.errors import RatchetError

from .instructions import mnemonic, own_line
from .kernel import DEFAULT_MAX_THREADS, MAX_VGPRS, CompiledKernel, Instruction

Figures = dict[str, int]
"""The numbers that a listing states about one function, under the listing's own names."""

# These are searched for in the whole text.
ARCH = re.compile(r"(?:amdhsa-\w*-|--offload-arch=|Flags: +0x\w+, )(gfx\w+)")
AMD_HEADER = re.compile(r"^\s*\.amd(gcn_target|hsa_kernel) |file format elf64-amdgpu$", re.MULTILINE)
COMPILER_DIRECTIVE = re.compile(r"\.amdhsa_kernel |-- Begin function|\.amdgpu_metadata")
FUNCTION_DECLARATION = re.compile(r'^\s*\.type\s+"?([^\s,"]+)"?,\s*@function', re.MULTILINE)
SOURCE_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"(?:\s+"([^"]*)")?')
REMARK = re.compile(r"remark: (?:\S+:\d+:\d+: )? *([\w \[\]/]+): (\S+) \[-Rpass-analysis=kernel-resource-usage\]")

# These are matched against one line. llvm-objdump writes a label as `0000000000001600 <name>:`.
FUNCTION_LABEL = re.compile(r'(?:[0-9a-f]{8,16} <(?P<dumped>.+)>|"?(?P<compiled>[A-Za-z_][\w.$]*)"?):\s*(?:;.*)?$')
BRANCH_LABEL = re.compile(r"(?:[0-9a-f]{8,16} <)?(?P<name>\.?LBB\w+|BB\d+_\d+|label_\w+|L\d+)>?:")
COMMENTED_FIGURE = re.compile(r"; (?P<name>\w+): (?P<value>\d+)(?: bytes.*)?$")
DIRECTIVE_FIGURE = re.compile(r"\.(?P<name>amdhsa_\w+) (?P<value>\d+)$")
LOCATION = re.compile(r"\.loc\s+(?P<file>\d+)\s+(?P<line>\d+)[^;]*(?:;(?P<comment>.*))?")
INLINED_AT = re.compile(r"@\[ (\S+?:\d+)")
COMMENT_START = re.compile(r";|//")

ENDINGS = ("s_endpgm", "s_setpc_b64")
PADDING = ("s_nop", "s_code_end")
AGPR_ALIGNMENT = 4  # AGPRs are allocated after the VGPRs, from the next multiple of this
UNNAMED_FUNCTION = "kernel"
LAST_REMARK = "LDS Size [bytes/block]"
# For each field of `CompiledKernel`, the names that listings give it. The first that is present counts.
FIGURE_NAMES = {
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
class _ListedFunction:
    """A kernel or a device function, as far as it has been read."""

    code: list[Instruction] = field(default_factory=list)
    figures: Figures = field(default_factory=dict)
    has_ending: bool = False

    def add(self, instruction: Instruction) -> None:
        self.code.append(instruction)
        if instruction.name in ENDINGS:
            self.has_ending = True

    @property
    def is_complete(self) -> bool:
        """Whether its code could stop here. Rare paths may be placed after the s_endpgm, and end in a branch back."""
        return self.has_ending and self.code[-1].name in (*ENDINGS, "s_branch")


def is_listing(text: str) -> bool:
    """Says whether text is AMD assembly. Source code with a little inline assembly, or prose that quotes it, is not."""
    if AMD_HEADER.search(text) or REMARK.search(text):
        return True
    lines = [line.strip() for line in text.splitlines()]
    statements = [line for line in lines if line and not line.startswith((".", ";", "//"))]
    instructions = [line for line in statements if mnemonic(line)]
    return 2 * len(instructions) > len(statements)


def parse_listing(text: str, name: str) -> list[CompiledKernel]:
    """Returns the kernels in a listing. If it is truncated, the error calls it `name`."""
    functions = _read_functions(text)
    described_kernels = _read_metadata(text) | _read_remarks(text)
    for kernel_name, figures in described_kernels.items():
        functions.setdefault(kernel_name, _ListedFunction()).figures.update(figures)

    truncation = _find_truncation(text, functions)
    if truncation:
        raise RatchetError(f"{name} is truncated: {truncation}. Copy or compile the whole listing again")

    arch_match = ARCH.search(text)
    arch = arch_match[1] if arch_match else ""
    kernels = []
    for function_name, function in functions.items():
        ends_program = any(instruction.name == "s_endpgm" for instruction in function.code)
        if ends_program or function_name in described_kernels:
            kernels.append(_make_kernel(function_name, arch, function))
    return kernels


def _find_truncation(text: str, functions: dict[str, _ListedFunction]) -> str | None:
    """Says what is missing from the end of a listing, or returns None if it seems whole."""
    if ".end_amdgpu_metadata" in text:
        return None

    with_code = [name for name, function in functions.items() if function.code]
    if with_code and not functions[with_code[-1]].is_complete:
        return f"{with_code[-1]} stops before its s_endpgm"

    has_figures = any(function.figures for function in functions.values())
    if COMPILER_DIRECTIVE.search(text) or (".amdgcn_target" in text and not has_figures):
        return "the metadata that ends a compiler's listing is missing"

    first_remarks = {"VGPRs", "SGPRs", "TotalSGPRs"}
    with_remarks = [name for name, function in functions.items() if first_remarks & function.figures.keys()]
    if with_remarks and LAST_REMARK not in functions[with_remarks[-1]].figures:
        return f"the remarks on {with_remarks[-1]} stop before its LDS size"
    return None


def _read_functions(text: str) -> dict[str, _ListedFunction]:
    """Splits a listing into functions, each with its instructions and the figures that stand beside them."""
    declared = set(FUNCTION_DECLARATION.findall(text))
    files = {number: str(PurePosixPath(folder, name)) for number, folder, name in SOURCE_FILE.findall(text)}
    current = _ListedFunction()
    functions = {UNNAMED_FUNCTION: current}
    source = ""
    label = ""
    for number, raw_line in enumerate(text.splitlines(), 1):
        line = raw_line.strip()
        if mnemonic(line):
            is_padding = mnemonic(line) in PADDING and current.is_complete and not label
            if not is_padding:
                current.add(Instruction(number, _without_comment(line), source, label))
                label = ""
        elif match := BRANCH_LABEL.match(line):
            label = match["name"]
        elif match := FUNCTION_LABEL.match(line):
            name = match["dumped"] or match["compiled"]
            if _starts_function(name, declared, current):
                current = functions.setdefault(name, _ListedFunction())
                source = ""
        elif match := LOCATION.match(line):
            source = _source_line(match, files)
        elif match := COMMENTED_FIGURE.match(line) or DIRECTIVE_FIGURE.match(line):
            current.figures[match["name"]] = int(match["value"])
    return functions


def _without_comment(line: str) -> str:
    code = COMMENT_START.split(line)[0]
    return " ".join(code.split())


def _starts_function(label: str, declared: set[str], current: _ListedFunction) -> bool:
    """Where a listing declares no functions, any label starts one, unless it stands in the middle of another."""
    if declared:
        return label in declared
    return not current.code or current.is_complete


def _source_line(location: re.Match[str], files: dict[str, str]) -> str:
    """Returns the `file:line` in the user's own code that a `.loc` directive stands for, or an empty string."""
    innermost = f"{files.get(location['file'], '')}:{location['line']}"
    callers = INLINED_AT.findall(location["comment"] or "")
    return PurePosixPath(own_line([innermost, *callers])).name


def _read_metadata(text: str) -> dict[str, Figures]:
    """Reads each kernel's figures from the YAML at the end of a listing."""
    _, _, yaml = text.partition("amdhsa.kernels:")
    first_entry = re.search(r"^( *)- \.", yaml, re.MULTILINE)
    if not first_entry:
        return {}
    indent = first_entry[1]
    kernels = {}
    for entry in re.split(rf"^{indent}- ", yaml, flags=re.MULTILINE)[1:]:
        # Keys that are indented further belong to the kernel's arguments.
        values = dict(re.findall(rf"^(?:{indent}  )?\.(\w+): +(\S+)", entry, re.MULTILINE))
        figures = {key: int(value) for key, value in values.items() if value.isdecimal()}
        if figures.get("max_flat_workgroup_size") == DEFAULT_MAX_THREADS and ".reqd_workgroup_size" not in entry:
            del figures["max_flat_workgroup_size"]  # the compiler's default says nothing of the real size
        if "name" in values:
            kernels[values["name"].strip("'\"")] = figures
    return kernels


def _read_remarks(text: str) -> dict[str, Figures]:
    """Reads each kernel's figures from the output of clang's `-Rpass-analysis=kernel-resource-usage`."""
    kernels = {}
    figures: Figures = {}
    for key, value in REMARK.findall(text):
        if key == "Function Name":
            figures = {}
            kernels[value] = figures
        elif value.isdecimal():
            figures[key] = int(value)
    return kernels


def _make_kernel(name: str, arch: str, function: _ListedFunction) -> CompiledKernel:
    fields = {}
    for field_name, spellings in FIGURE_NAMES.items():
        stated = [function.figures[spelling] for spelling in spellings if spelling in function.figures]
        fields[field_name] = stated[0] if stated else None

    # Some listings state only the VGPRs, and others only the total.
    vgprs = fields["vgprs"]
    agprs = fields["agprs"] or 0
    total = fields["registers"]
    if vgprs is None and total is not None and total - agprs <= MAX_VGPRS:
        fields["vgprs"] = total - agprs
    elif total is None and vgprs is not None:
        padding = -vgprs % AGPR_ALIGNMENT if agprs else 0
        fields["registers"] = vgprs + padding + agprs
    return CompiledKernel(name, arch, _attribute_library_code(function.code), layout_conversions=[], **fields)


def _attribute_library_code(code: list[Instruction]) -> list[Instruction]:
    """Gives a source line to instructions that have none, such as those from a library's header.

    Each gets the line of the instruction that uses its result, or else the next line that is known.
    """
    attributed = []
    next_source = ""
    source_by_register: dict[str, str] = {}
    for instruction in reversed(code):
        operands = instruction.text.replace(",", " ").split()[1:]
        result = operands[0] if operands else ""
        next_source = instruction.source or next_source
        source = instruction.source or source_by_register.get(result) or next_source
        for operand in operands[1:]:
            source_by_register[operand] = source
        attributed.append(instruction if source == instruction.source else replace(instruction, source=source))
    attributed.reverse()
    return attributed
