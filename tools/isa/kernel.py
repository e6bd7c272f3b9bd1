"""Describes one kernel that was compiled for an AMD GPU, and works out how many of its waves fit on a SIMD."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from .instructions import SHUFFLES, Unit, access_bytes, is_dpp, mnemonic, unit

Resource = Literal["registers", "SGPRs", "LDS"]

SASS_MNEMONIC = re.compile(r"(?:@\S+ )?([A-Z][\w.]*)")
KIB = 1024
# Occupancy is worked out only for these architectures, which are all CDNA.
LDS_BYTES_PER_CU = {"gfx90a": 64 * KIB, "gfx940": 64 * KIB, "gfx941": 64 * KIB, "gfx942": 64 * KIB, "gfx950": 160 * KIB}
WAVE_LANES = 64
SIMDS_PER_CU = 4
MAX_WAVES = 8  # on one SIMD
REGISTERS_PER_LANE = 512  # VGPRs and AGPRs together, shared by all the waves on a SIMD
REGISTER_BLOCK = 8  # a wave is given registers in blocks of this many
MAX_VGPRS = 256
FREE_SGPRS = 100  # any more cost one wave
DEFAULT_MAX_THREADS = 1024  # the workgroup size that a compiler plans for without __launch_bounds__


@dataclass(frozen=True)
class Instruction:
    """One instruction of a listing."""

    line: int
    """Its line number in the listing."""
    text: str
    source: str = ""
    """The `file:line` that it was compiled from, if that is known."""
    label: str = ""
    """The branch label that stands before it, if there is one."""

    @property
    def name(self) -> str:
        """The mnemonic. On an NVIDIA GPU it has its modifiers, but not its predicate, as in `LDG.E.128`."""
        nvidia_name = SASS_MNEMONIC.match(self.text)
        return nvidia_name[1] if nvidia_name else mnemonic(self.text)

    @property
    def uses_scratch(self) -> bool:
        return self.name.startswith("scratch_")


@dataclass(frozen=True)
class CompiledKernel:
    """A kernel's instructions and the resources that it uses. A figure that the listing does not state is None."""

    name: str
    arch: str = ""
    code: list[Instruction] = field(default_factory=list)
    vgprs: int | None = None
    agprs: int | None = None
    registers: int | None = None
    """The number of VGPRs and AGPRs together, as they are allocated."""
    sgprs: int | None = None
    lds: int | None = None
    """The bytes of LDS for each workgroup."""
    scratch: int | None = None
    """The bytes of scratch memory for each lane."""
    vgpr_spills: int | None = None
    sgpr_spills: int | None = None
    threads: int | None = None
    """The size of a workgroup."""
    stated_occupancy: int | None = None
    """The occupancy according to the compiler, which knows nothing of LDS that is asked for at launch."""
    layout_conversions: list[str] = field(default_factory=list)
    """Where Triton converts a tensor's layout."""

    def instructions_on(self, wanted: Unit) -> list[Instruction]:
        """Returns the instructions that one kind of unit executes, except for accesses to scratch."""
        return [
            instruction
            for instruction in self.code
            if unit(instruction.name) == wanted and not instruction.uses_scratch
        ]

    def access_sizes(self, wanted: Literal["load", "store"]) -> dict[int, int]:
        """Counts the loads or stores of global memory by their bytes for each lane, from narrow to wide."""
        sizes = [access_bytes(instruction.name) for instruction in self.instructions_on(wanted)]
        counts = Counter(size for size in sizes if size)
        return dict(sorted(counts.items()))

    @property
    def shuffles(self) -> list[Instruction]:
        """The instructions that move values between lanes through the LDS unit."""
        return [instruction for instruction in self.code if instruction.name.startswith(SHUFFLES)]

    @property
    def dpp(self) -> list[Instruction]:
        """The instructions that move values between lanes directly."""
        return [instruction for instruction in self.code if is_dpp(instruction.text)]

    @property
    def workgroups_in_lds(self) -> int | None:
        """How many workgroups fit in a CU's LDS. None if the kernel uses none, or the architecture is unknown."""
        if not self.lds or self.arch not in LDS_BYTES_PER_CU:
            return None
        return LDS_BYTES_PER_CU[self.arch] // self.lds

    @property
    def wave_limits(self) -> dict[Resource, int]:
        """How many waves each resource allows on a SIMD. It is empty if the listing says too little."""
        is_cdna = self.arch in LDS_BYTES_PER_CU if self.arch else self.agprs is not None
        if not is_cdna or self.registers is None:
            return {}
        allocated = max(1, _divide_up(self.registers, REGISTER_BLOCK)) * REGISTER_BLOCK
        limits: dict[Resource, int] = {
            "registers": min(MAX_WAVES, REGISTERS_PER_LANE // allocated),
            "SGPRs": MAX_WAVES - 1 if (self.sgprs or 0) > FREE_SGPRS else MAX_WAVES,
        }
        if self.workgroups_in_lds is not None:
            waves_per_workgroup = _divide_up(self.threads or DEFAULT_MAX_THREADS, WAVE_LANES)
            waves_per_cu = self.workgroups_in_lds * waves_per_workgroup
            limits["LDS"] = min(MAX_WAVES, _divide_up(waves_per_cu, SIMDS_PER_CU))
        return limits

    @property
    def occupancy(self) -> int | None:
        """How many waves fit on a SIMD, if that is known."""
        limits = list(self.wave_limits.values())
        if self.stated_occupancy:
            limits.append(self.stated_occupancy)
        return min(limits, default=None)

    @property
    def limited_by(self) -> list[Resource]:
        """The resources that keep occupancy below its maximum."""
        if not self.wave_limits or self.occupancy == MAX_WAVES:
            return []
        tightest = [resource for resource, waves in self.wave_limits.items() if waves == self.occupancy]
        if tightest:
            return tightest
        # The compiler's figure is lower than ours. LDS explains that if we could not work out its limit ourselves.
        lds_limit_is_known = self.threads and self.arch
        return ["LDS"] if self.lds and not lds_limit_is_known else []

    @property
    def registers_for_another_wave(self) -> int:
        """The most registers that the kernel may use if one more wave is to fit."""
        share = REGISTERS_PER_LANE // (self.wave_limits["registers"] + 1)
        return share - share % REGISTER_BLOCK


def _divide_up(amount: int, divisor: int) -> int:
    return (amount + divisor - 1) // divisor
