"""The tool that shows what the compiler made of the draft."""

from typing import Literal

from pydantic import Field

from ratchet.tools.evaluator.isa_report import heading, request_for
from ratchet.tools.isa.compiling import has_gpu_code
from ratchet.tools.isa.findings import by_suspicion
from ratchet.tools.isa.format import compare, describe, excerpt

from .context import ToolContext
from .tool import Arguments

NAMED_KERNELS = 12
NAME_CHARACTERS = 160


class Isa(Arguments):
    kernel: str = ""
    """Only kernels with this in their name. By default, all but those that the incumbent never launches."""
    start: int | None = Field(None, ge=0)
    """Shows the kernel's instructions from this line of the listing on, in place of the summary."""
    ptx: bool = False
    """For an NVIDIA GPU: shows the kernel's PTX, from line `start` on, in place of its machine code (SASS)."""
    shape: int | None = Field(None, ge=0)
    """Which shape a Triton or FlyDSL kernel is compiled for, counted from 0. By default, the slowest."""
    arch: Literal["gfx942", "gfx950", "sm_80", "sm_90", "sm_100"] | None = None
    """By default, the GPU in use, or gfx942 on a CPU."""


def isa(context: ToolContext, arguments: Isa) -> str:
    """Compiles the draft's Triton, Gluon, CUDA, HIP or FlyDSL kernels, in seconds. Shows their registers, spills,
    shared memory (LDS), occupancy, load widths and matrix instructions, and what changed from the incumbent. It can
    also page through the machine code, and an NVIDIA kernel's PTX."""
    evaluator = context.evaluator
    if not has_gpu_code(context.repository, context.draft):
        return "The editable files hold no CUDA, HIP, Triton or FlyDSL code, so there is no ISA to show."
    shape = context.base.slowest_shape if arguments.shape is None else arguments.shape
    if shape >= len(evaluator.info.shapes):
        return f"`shape` must be from 0 to {len(evaluator.info.shapes) - 1}."

    request = request_for(evaluator.info.hardware, shape, arguments.arch)
    draft = evaluator.isa(context.draft, request)
    if not draft.kernels:
        return "\n".join(draft.problems) or "The draft compiles, but has no kernel that is instantiated or launched."
    base = evaluator.isa(context.base.commit, request)

    if arguments.kernel:
        hidden = {kernel.name for kernel in (*draft.kernels, *base.kernels) if arguments.kernel not in kernel.name}
    else:
        hidden = evaluator.unlaunched_kernels(context.base.commit, request)
    kernels = draft.without(hidden)
    if not kernels:
        names = "; ".join(kernel.name[:NAME_CHARACTERS] for kernel in draft.kernels[:NAMED_KERNELS])
        return f"Give a part of one of these names as `kernel`: {names}."

    if arguments.ptx and not request.for_nvidia:
        return f"There is no PTX for {request.arch}. Leave out `ptx`, or give an NVIDIA `arch`."
    if arguments.start is not None or arguments.ptx:
        return excerpt(by_suspicion(kernels)[0], arguments.start or 0, ptx=arguments.ptx)
    parts = [heading(draft, request), describe(kernels), *draft.problems]
    if context.diff():
        parts += ["Incumbent -> draft:", compare(base.without(hidden), kernels, describe_new=False)]
    return "\n".join(parts)
