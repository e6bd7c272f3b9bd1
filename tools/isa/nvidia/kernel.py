"""Describes one kernel that was compiled for an NVIDIA GPU, and works out how many of its blocks fit on an SM."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from ratchet.tools.isa.kernel import KIB, Instruction

Resource = Literal["registers", "shared memory", "warps", "blocks"]

WARP_THREADS = 32
SCHEDULERS = 4  # each has a quarter of an SM's registers, and a warp stays with one
REGISTERS_PER_LANE = 512  # shared by all the warps of one scheduler
REGISTER_BLOCK = 8  # a thread is given registers in blocks of this many
RESERVED_SHARED_BYTES = KIB  # the system takes this much for each block
SHARED_BLOCK = 128
ASSUMED_THREADS = 256
ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16, "256": 32}
PLAIN_ACCESS_BYTES = 4


@dataclass(frozen=True)
class Multiprocessor:
    """What one SM can hold at once."""

    warps: int
    blocks: int
    shared_bytes: int


MULTIPROCESSORS = {
    "sm_80": Multiprocessor(warps=64, blocks=32, shared_bytes=164 * KIB),
    "sm_86": Multiprocessor(warps=48, blocks=16, shared_bytes=100 * KIB),
    "sm_89": Multiprocessor(warps=48, blocks=24, shared_bytes=100 * KIB),
    "sm_90": Multiprocessor(warps=64, blocks=32, shared_bytes=228 * KIB),
    "sm_100": Multiprocessor(warps=64, blocks=32, shared_bytes=228 * KIB),
}


@dataclass(frozen=True, kw_only=True)
class NvidiaKernel:
    """A kernel's PTX and SASS, and the resources that it uses. A figure that no tool stated is None."""

    name: str
    arch: str
    ptx: list[Instruction]
    code: list[Instruction] = field(default_factory=list)
    """The SASS. It is empty where there is no disassembler."""
    registers: int | None = None
    """For each thread."""
    shared: int = 0
    """The bytes of shared memory for each block."""
    has_unknown_shared: bool = False
    """Whether a launch adds shared memory that `shared` leaves out."""
    scratch: int | None = None
    """The bytes of each thread's stack, which is in local memory."""
    spill_stores: int | None = None
    """The bytes that all the instructions which spill a register write."""
    spill_loads: int | None = None
    threads: int | None = None
    """The size of a block, or the most that its launch bounds allow."""
    warnings: list[str] = field(default_factory=list)
    """What ptxas says may cost time."""
    layout_conversions: list[str] = field(default_factory=list)
    """Where Triton converts a tensor's layout."""

    def instructions(self, *opcodes: str) -> list[Instruction]:
        """Returns the SASS instructions with one of these opcodes, whatever their modifiers."""
        return [instruction for instruction in self.code if opcode(instruction) in opcodes]

    def access_sizes(self, *opcodes: str) -> dict[int, int]:
        """Counts some loads or stores by their bytes for each thread, from narrow to wide."""
        return dict(sorted(Counter(map(access_bytes, self.instructions(*opcodes))).items()))

    @property
    def warps_per_block(self) -> int:
        return math.ceil((self.threads or ASSUMED_THREADS) / WARP_THREADS)

    @property
    def block_limits(self) -> dict[Resource, int]:
        """How many blocks each resource allows on an SM. It is empty if the registers or the GPU are unknown."""
        sm = MULTIPROCESSORS.get(self.arch)
        if sm is None or not self.registers:
            return {}
        warps_by_registers = SCHEDULERS * (REGISTERS_PER_LANE // _round_up(self.registers, REGISTER_BLOCK))
        return {
            "registers": warps_by_registers // self.warps_per_block,
            "shared memory": sm.shared_bytes // _round_up(self.shared + RESERVED_SHARED_BYTES, SHARED_BLOCK),
            "warps": sm.warps // self.warps_per_block,
            "blocks": sm.blocks,
        }

    @property
    def blocks(self) -> int | None:
        """How many blocks fit on an SM, if that is known."""
        return min(self.block_limits.values(), default=None)

    @property
    def occupancy(self) -> int | None:
        """How many warps fit on an SM, if that is known."""
        return None if self.blocks is None else self.blocks * self.warps_per_block

    @property
    def limited_by(self) -> list[Resource]:
        """The resources that allow the fewest blocks."""
        return [resource for resource, blocks in self.block_limits.items() if blocks == self.blocks]

    def registers_for(self, blocks: int) -> int:
        """Returns the most registers that a thread may use if so many blocks are to fit on an SM."""
        share = REGISTERS_PER_LANE // math.ceil(blocks * self.warps_per_block / SCHEDULERS)
        return share - share % REGISTER_BLOCK

    def shared_for(self, blocks: int) -> int:
        """Returns the most shared memory that a block may use if so many are to fit on an SM."""
        share = MULTIPROCESSORS[self.arch].shared_bytes // blocks
        return share - share % SHARED_BLOCK - RESERVED_SHARED_BYTES


def opcode(instruction: Instruction) -> str:
    """Returns `LDG` for `@P0 LDG.E.128 R8, desc[UR4][R2.64]`."""
    return instruction.name.partition(".")[0]


def access_bytes(instruction: Instruction) -> int:
    """Returns how many bytes a load or a store moves for each thread."""
    sizes = [ACCESS_BYTES[modifier] for modifier in instruction.name.split(".") if modifier in ACCESS_BYTES]
    return sizes[0] if sizes else PLAIN_ACCESS_BYTES


def _round_up(amount: int, step: int) -> int:
    return math.ceil(amount / step) * step
