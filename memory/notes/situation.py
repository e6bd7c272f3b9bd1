"""Describes a kernel in the tags that notes use, and tells whether a note applies to it."""

import re
from dataclasses import dataclass

from ratchet.memory.diagnosis import Limiter
from ratchet.memory.operators import Kind, kinds_of, words_of
from ratchet.memory.records import Hardware, Workload

from .note import Note

TORCH_CALL = re.compile(r"\.(\w+)\(")


@dataclass(frozen=True)
class Situation:
    """What is being optimised, where, and what limits it."""

    workload: Workload
    architectures: set[str]
    languages: set[str]
    """The languages that a patch could be written in, which may be more than the target has now."""
    kinds: set[Kind]
    dtypes: set[str]
    limiter: Limiter

    def can_use(self, note: Note) -> bool:
        """Tells whether every condition in a note's header holds, apart from its bottlenecks."""
        header = note.header
        return (
            suits_hardware(note, self.architectures)
            and (not header.languages or not self.languages.isdisjoint(header.languages))
            and (not header.operators or not self.kinds.isdisjoint(header.operators))
            and (not header.dtypes or not self.dtypes.isdisjoint(header.dtypes))
            and (not header.clocks or self.workload.clock in header.clocks)
        )

    def calls_for(self, note: Note) -> bool:
        """Tells whether a note is worth showing unasked. One without tags must mention the operator or its kind."""
        header = note.header
        if header.tags:
            return self.can_use(note) and self._suits_limiter(note)
        whole_note = f"{note.name} {note.title} {note.text}"
        names_operator = _phrase(self.workload.operator) in _phrase(whole_note)
        return names_operator or not self.kinds.isdisjoint(kinds_of(f"{note.name} {note.title}"))

    def _suits_limiter(self, note: Note) -> bool:
        """Without a diagnosis, a note for a bottleneck suits only if it is also for this kind of operator."""
        header = note.header
        if not header.bottlenecks or self.limiter in header.bottlenecks:
            return True
        return self.limiter == "unknown" and bool(header.operators)


def describe_situation(workload: Workload, limiter: Limiter, source: str, *, is_one_launch: bool = False) -> Situation:
    """Works out a kernel's tags. `source` is its editable code, which counts where the operator's name says little.

    A call that `is_one_launch` has nothing to fuse.
    """
    kinds = kinds_of(workload.operator)
    is_eager = workload.languages == ["pytorch"] and "flydsl" not in source
    if is_eager or not kinds:
        for function in set(TORCH_CALL.findall(source)):
            kinds |= kinds_of(function)
    if is_eager and not is_one_launch:
        kinds.add("fusion")
    dtype_families = {dtype.partition("_")[0] for dtype in workload.dtypes}  # float8 covers float8_e4m3fn
    return Situation(
        workload=workload,
        architectures=architecture_tags(workload.hardware),
        languages=_writable_languages(workload, source),
        kinds=kinds,
        dtypes=set(workload.dtypes) | dtype_families,
        limiter=limiter,
    )


def architecture_tags(hardware: Hardware) -> set[str]:
    """Returns every tag that covers a device, such as `gfx942`, `amd` and `gpu`."""
    arch = hardware.arch.lower()
    if hardware.device == "cpu":
        return {"cpu", arch, arch.partition("-")[0]}
    return {"gpu", arch, "amd" if arch.startswith("gfx") else "nvidia"}


def suits_hardware(note: Note, architectures: set[str]) -> bool:
    return not note.header.architectures or not architectures.isdisjoint(note.header.architectures)


def _writable_languages(workload: Workload, source: str) -> set[str]:
    languages = set(workload.languages)
    if workload.hardware.device == "cpu":
        return languages
    if "flydsl" in source:
        languages.add("flydsl")
    elif "pytorch" in languages:
        languages.add("triton")
    if "triton" in languages:
        languages.add("gluon")
    if languages & {"cuda", "hip", "c++"}:  # projects for ROCm keep their HIP in .cu and .cpp files
        languages -= {"cuda", "hip"}
        languages.add("hip" if "amd" in architecture_tags(workload.hardware) else "cuda")
    return languages


def _phrase(text: str) -> str:
    """Returns a text's words between spaces, so that one phrase can be looked for in another."""
    return f" {' '.join(words_of(text))} "
