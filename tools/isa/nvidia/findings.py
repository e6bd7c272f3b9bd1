"""Finds what may slow a kernel on an NVIDIA GPU. Nothing is run, so each finding is only a suspicion."""

import re
from collections import Counter
from collections.abc import Iterator

from ratchet.tools.common.analysis import Metric
from ratchet.tools.isa.finding import WIDEST_LOAD_BYTES, IsaFinding, main_load_size
from ratchet.tools.isa.kernel import Instruction

from .kernel import ASSUMED_THREADS, MULTIPROCESSORS, PLAIN_ACCESS_BYTES, NvidiaKernel, access_bytes, opcode

LOW_OCCUPANCY = 16  # warps on an SM
SHOWN_LOOPS = 3
SHOWN_OPCODES = 6
GLOBAL_LOADS = ("LDG", "LDGSTS")
TMA = ("UTMALDG", "UTMASTG", "UTMAREDG", "UBLKCP")
BRANCH_TARGET = re.compile(r"`\((\.L\w+)\)")


def metrics(kernel: NvidiaKernel) -> list[Metric]:
    """Lists the resources that a kernel uses, and counts of its instructions."""
    rows: list[tuple[str, int | None, str]] = [
        ("Registers", kernel.registers, ""),
        ("Static shared memory" if kernel.has_unknown_shared else "Shared memory", kernel.shared, "bytes"),
        ("Stack", kernel.scratch, "bytes/thread"),
        ("Spill stores", kernel.spill_stores, "bytes"),
        ("Spill loads", kernel.spill_loads, "bytes"),
        ("Block size", kernel.threads, "threads"),
        ("Occupancy", kernel.occupancy, "warps/SM"),
        ("PTX instructions", len(kernel.ptx), ""),
    ]
    if kernel.code:
        rows += [(name, count, "") for name, count in _instruction_counts(kernel).items()]
    return [Metric(name=name, value=value, unit=unit, table=kernel.name) for name, value, unit in rows]


def findings(kernel: NvidiaKernel) -> Iterator[IsaFinding]:
    """Yields what may slow a kernel down, with the most serious first."""
    yield from _local_memory_findings(kernel)
    for warning in kernel.warnings:
        fix = "Use smaller tiles or more warps, and leave the accumulator alone between products."
        if "wgmma" in warning:
            yield IsaFinding("mfma_starvation", f"ptxas warns that {warning}.", fix)
        else:
            yield IsaFinding("unknown", f"ptxas warns: {warning}.", "Remove its cause.")
    yield from _occupancy_findings(kernel)
    yield from _narrow_load_findings(kernel)


def caveats(kernel: NvidiaKernel) -> Iterator[str]:
    """Yields a note for each reason why the kernel's figures may be incomplete."""
    if not kernel.code:
        yield "There is no SASS, which takes nvdisasm from the CUDA toolkit or from Triton. The PTX can be read."
    if kernel.block_limits and not kernel.threads:
        yield f"It has no __launch_bounds__, so its occupancy is for blocks of {ASSUMED_THREADS} threads."
    if kernel.has_unknown_shared:
        yield "It asks for more shared memory at launch, so its occupancy may be lower."


def describe_occupancy(kernel: NvidiaKernel) -> str:
    """Returns a sentence on the kernel's occupancy and what limits it. It is empty if that is unknown."""
    if not kernel.block_limits:
        return ""
    most = MULTIPROCESSORS[kernel.arch].warps
    if kernel.has_unknown_shared and kernel.blocks:  # the launch's shared memory may be the real limit
        return f"Occupancy is at most {kernel.occupancy} of {most} warps an SM."
    if kernel.occupancy == most:
        return f"Occupancy is full, at {most} warps an SM."
    blocks = "1 block" if kernel.blocks == 1 else f"{kernel.blocks} blocks"
    cause = " and ".join(kernel.limited_by)
    return f"Occupancy is {kernel.occupancy} of {most} warps an SM ({blocks}), limited by {cause}."


def describe_loops(kernel: NvidiaKernel) -> list[str]:
    """Returns a line for each of the longest loops in the SASS, so that a reader knows where to start."""
    starts = {instruction.label: position for position, instruction in enumerate(kernel.code) if instruction.label}
    ends = {}
    for position, instruction in enumerate(kernel.code):
        target = BRANCH_TARGET.search(instruction.text)
        is_conditional_branch = opcode(instruction) == "BRA" and (instruction.text[0] == "@" or "," in instruction.text)
        if target and is_conditional_branch and starts.get(target[1], position) < position:
            ends[starts[target[1]]] = position

    lines = []
    loops = sorted((kernel.code[start : end + 1] for start, end in ends.items()), key=len, reverse=True)
    for loop in loops[:SHOWN_LOOPS]:
        commonest = Counter(map(opcode, loop)).most_common(SHOWN_OPCODES)
        mix = ", ".join(f"{count} {name}" for name, count in commonest)
        lines.append(f"A loop of {len(loop)} instructions starts at line {loop[0].line} of the listing: {mix}.")
    return lines


def _matrix_code(kernel: NvidiaKernel) -> list[Instruction]:
    return [instruction for instruction in kernel.code if opcode(instruction).endswith("MMA")]


def _instruction_counts(kernel: NvidiaKernel) -> dict[str, int]:
    matrix_code = _matrix_code(kernel)
    return {
        "Instructions": len(kernel.code),
        **{f"{size}-byte loads": count for size, count in kernel.access_sizes(*GLOBAL_LOADS).items()},
        **{f"{size}-byte stores": count for size, count in kernel.access_sizes("STG").items()},
        "Asynchronous copies": len(kernel.instructions("LDGSTS")),
        "TMA": len(kernel.instructions(*TMA)),
        "Shared memory instructions": len(kernel.instructions("LDS", "STS", "LDSM", "STSM", "ATOMS")),
        "Global atomics": len(kernel.instructions("ATOMG", "ATOM", "RED", "REDG")),
        "Barriers": len(kernel.instructions("BAR")),
        "Shuffles": len(kernel.instructions("SHFL")),
        "Special functions": len(kernel.instructions("MUFU")),
        "MMA": len(matrix_code),
        **Counter(instruction.name for instruction in matrix_code),
    }


def _local_memory_findings(kernel: NvidiaKernel) -> Iterator[IsaFinding]:
    code = kernel.instructions("LDL", "STL")
    if kernel.spill_stores:
        text = f"Registers spill to local memory: {kernel.spill_stores} bytes are stored, {kernel.spill_loads} loaded."
        fix = "Keep fewer values alive in each thread: smaller tiles, more warps, or less unrolling."
        yield IsaFinding("register_spills", text, fix, code)
    elif kernel.scratch:
        text = f"Each thread has {kernel.scratch} bytes of stack in local memory."
        fix = "Index local arrays only with constants. If the stack serves a rare path, as that of sin, it is harmless."
        yield IsaFinding("register_spills", text, fix, code)


def _occupancy_findings(kernel: NvidiaKernel) -> Iterator[IsaFinding]:
    if kernel.blocks is None or kernel.blocks * kernel.warps_per_block > LOW_OCCUPANCY:
        return
    if kernel.has_unknown_shared and kernel.blocks:  # the launch's shared memory may be the real limit
        return
    one_more = kernel.blocks + 1
    consequence = "which limits occupancy" if kernel.blocks else "so no block fits on an SM"
    is_suspect = kernel.blocks == 0 or not _matrix_code(kernel)
    excuse = "" if is_suspect else "That is usual for a product on the tensor cores, and may cost nothing. "
    if "shared memory" in kernel.limited_by:
        text = f"Each block holds {kernel.shared} bytes of shared memory, {consequence}."
        fix = f"With {kernel.shared_for(one_more)} bytes or less, one more fits: use fewer stages or smaller tiles."
        yield IsaFinding("lds_occupancy" if is_suspect else "unknown", text, excuse + fix)
    if "registers" in kernel.limited_by:
        text = f"Each thread holds {kernel.registers} registers, {consequence}."
        fix = f"With {kernel.registers_for(one_more)} or fewer, one more block fits."
        yield IsaFinding("register_occupancy" if is_suspect else "unknown", text, excuse + fix)


def _narrow_load_findings(kernel: NvidiaKernel) -> Iterator[IsaFinding]:
    main_size = main_load_size(kernel.access_sizes(*GLOBAL_LOADS))
    if main_size > PLAIN_ACCESS_BYTES or kernel.instructions(*TMA):
        return
    yield IsaFinding(
        limiter="memory_access_pattern" if main_size < PLAIN_ACCESS_BYTES else "unknown",
        text=f"Its loads are mostly {main_size}-byte ones, where {WIDEST_LOAD_BYTES} bytes a thread are possible.",
        fix=f"Load {WIDEST_LOAD_BYTES} aligned bytes a thread: a vector type in CUDA, or larger blocks in Triton.",
        code=[load for load in kernel.instructions(*GLOBAL_LOADS) if access_bytes(load) == main_size],
    )
