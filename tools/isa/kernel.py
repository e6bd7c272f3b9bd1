"""One compiled kernel, and how many of its waves fit on a SIMD."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from .instructions import SHUFFLES, Unit, is_dpp, mnemonic, unit, width

Resource = Literal["registers", "SGPRs", "LDS"]

LDS_BYTES = {"gfx90a": 64 << 10, "gfx940": 64 << 10, "gfx941": 64 << 10, "gfx942": 64 << 10, "gfx950": 160 << 10}
LANES, SIMDS, MAX_WAVES = 64, 4, 8
REGISTERS, REGISTER_STEP = 512, 8  # for each lane of a SIMD, VGPRs and AGPRs together
MAX_VGPRS = 256
FREE_SGPRS = 100  # more cost one wave
UNSTATED_THREADS = 1024  # what a compiler plans for without __launch_bounds__


@dataclass(frozen=True)
class Instruction:
    line: int
    """In the listing."""
    text: str
    source: str = ""
    label: str = ""

    @property
    def name(self) -> str:
        return mnemonic(self.text)


@dataclass(frozen=True)
class CompiledKernel:
    """What the listing does not state is None."""

    name: str
    arch: str = ""
    code: list[Instruction] = field(default_factory=list)
    vgprs: int | None = None
    agprs: int | None = None
    registers: int | None = None
    """VGPRs and AGPRs together, as they are allocated."""
    sgprs: int | None = None
    lds: int | None = None
    scratch: int | None = None
    vgpr_spills: int | None = None
    sgpr_spills: int | None = None
    threads: int | None = None
    stated_occupancy: int | None = None
    """The compiler's, which knows nothing of LDS that is asked for at launch."""

    def using(self, wanted: Unit) -> list[Instruction]:
        return [step for step in self.code if unit(step.name) == wanted and not step.name.startswith("scratch_")]

    def widths(self, wanted: Unit) -> dict[int, int]:
        """How many loads or stores of global memory there are of each size."""
        return dict(sorted(Counter(size for step in self.using(wanted) if (size := width(step.name))).items()))

    @property
    def shuffles(self) -> list[Instruction]:
        return [step for step in self.code if step.name.startswith(SHUFFLES)]

    @property
    def dpp(self) -> list[Instruction]:
        return [step for step in self.code if is_dpp(step.text)]

    @property
    def lds_groups(self) -> int | None:
        """How many workgroups fit in a CU's LDS."""
        return LDS_BYTES[self.arch] // self.lds if self.lds and self.arch in LDS_BYTES else None

    @property
    def ceilings(self) -> dict[Resource, int]:
        """The waves on a SIMD that each resource allows."""
        cdna = self.arch in LDS_BYTES if self.arch else self.agprs is not None
        if not cdna or self.registers is None:
            return {}
        allocated = max(1, _steps(self.registers, REGISTER_STEP)) * REGISTER_STEP
        ceilings: dict[Resource, int] = {"registers": min(MAX_WAVES, REGISTERS // allocated)}
        ceilings["SGPRs"] = MAX_WAVES - ((self.sgprs or 0) > FREE_SGPRS)
        if self.lds_groups is not None:
            waves = self.lds_groups * _steps(self.threads or UNSTATED_THREADS, LANES)
            ceilings["LDS"] = min(MAX_WAVES, _steps(waves, SIMDS))
        return ceilings

    @property
    def occupancy(self) -> int | None:
        known = [*self.ceilings.values(), *filter(None, [self.stated_occupancy])]
        return min(known, default=None)

    @property
    def limited_by(self) -> list[Resource]:
        if not self.ceilings or self.occupancy == MAX_WAVES:
            return []
        tight = [name for name, waves in self.ceilings.items() if waves == self.occupancy]
        sized = self.threads and self.arch  # without both, only the compiler could reckon with LDS
        return tight or (["LDS"] if self.lds and not sized else [])

    @property
    def registers_for_another_wave(self) -> int:
        return REGISTERS // (self.ceilings["registers"] + 1) // REGISTER_STEP * REGISTER_STEP


def _steps(amount: int, step: int) -> int:
    """How many steps cover `amount`."""
    return -(-amount // step)
