"""The ISA of a judge's commits."""

import re
from contextlib import nullcontext
from dataclasses import replace
from weakref import WeakKeyDictionary

from ratchet.memory.errors import RatchetError
from ratchet.tools.judge.judge import Judge
from ratchet.tools.rejection import Rejection
from ratchet.tools.workspace import Worktree

from .compiling import Compiled, Request, compile_tree, has_gpu_code
from .describing import compare

DEFAULT_ARCH = "gfx942"
REMEMBERED = 8

_compiled: WeakKeyDictionary[Judge, dict[tuple[str, Request], Compiled]] = WeakKeyDictionary()


def request_for(judge: Judge, arch: str | None = None, shape: int | None = None) -> Request:
    """By default, the slowest shape on the judge's own GPU, or on an MI300 if that is not AMD's."""
    own = judge.hardware.arch
    arch = arch or (own if own.startswith("gfx") else DEFAULT_ARCH)
    return Request(arch, judge.plan.slowest if shape is None else shape, judge.hardware.device, launch=arch == own)


def compile_commit(judge: Judge, commit: str, request: Request) -> Compiled:
    def work(tree: Worktree) -> Compiled:
        judge.station.progress(f"compiling for {request.arch}")
        with judge.station.hold(alone=request.launch) if request.device != "cpu" else nullcontext():
            return compile_tree(judge.workspace, tree, request)

    known, key = _compiled.setdefault(judge, {}), (judge.repository.content_id(commit), request)
    known[key] = known.pop(key, None) or _launched(judge, commit, request, judge.with_tree(commit, work))
    if len(known) > REMEMBERED:
        del known[next(iter(known))]
    return known[key]


def _launched(judge: Judge, commit: str, request: Request, compiled: Compiled) -> Compiled:
    """A HIP file holds every instance of its templates. On a GPU, the profile tells which of them run."""
    if request.device == "cpu" or len(compiled.kernels) < 2:
        return compiled
    running = {_bare(row.name) for row in judge.profile(commit, request.shape)}
    kernels = [kernel for kernel in compiled.kernels if _bare(kernel.name) in running]
    return replace(compiled, kernels=kernels or compiled.kernels)


def _bare(name: str) -> str:
    return re.sub(r" #\d+$| \[clone \.kd\]$|\.kd$| ", "", name)


def heading(compiled: Compiled, request: Request) -> str:
    elsewhere = "" if request.launch else " It was only compiled, and is not the code that is timed here."
    return f"ISA for {request.arch}, from {' and '.join(compiled.compilers)}.{elsewhere}"


def difference(judge: Judge, base: str, commit: str) -> str:
    """For the reviewer. Empty where the target has no kernel that compiles for an AMD GPU."""
    if not has_gpu_code(judge.repository, commit):
        return ""
    request = request_for(judge)
    try:
        after = compile_commit(judge, commit, request)
        if not after.kernels:
            return "\n".join(after.problems) if request.launch else ""
        before = compile_commit(judge, base, request)
    except (Rejection, RatchetError) as error:
        return f"The ISA could not be compared: {error}"
    problems = dict.fromkeys([*before.problems, *after.problems])
    return "\n".join([heading(after, request), compare(before.kernels, after.kernels), *problems])
