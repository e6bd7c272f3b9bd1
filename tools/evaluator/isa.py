"""Compiles commits to a GPU's machine code."""

import re
from collections import OrderedDict
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ratchet.tools.common.errors import Rejection
from ratchet.tools.execution.launcher import WorkerLauncher, blame_candidate
from ratchet.tools.isa.compiling import Compiled, IsaRequest, compile_tree
from ratchet.tools.judge.harness import Harness
from ratchet.tools.judge.target_kind import Probes
from ratchet.tools.source.worktree import Worktree

CACHED_RESULTS = 8
# What a compiler's name for a kernel and a profiler's can differ by: a variant's number, a suffix, and spaces.
NAME_DECORATION = re.compile(r" #\d+$| \[clone \.kd\]$|\.kd$| ")


class IsaCompiler:
    """Compiles a commit in its built worktree, and keeps the results that were used most recently."""

    def __init__(self, launcher: WorkerLauncher, harness: Harness, probes: Probes) -> None:
        self._launcher = launcher
        self._workspace = launcher.workspace
        self._harness = harness
        self._probes = probes
        self._cache: OrderedDict[tuple[str, IsaRequest], Compiled] = OrderedDict()

    def compile(self, commit: str, request: IsaRequest) -> Compiled:
        key = (self._workspace.repository.content_id(commit), request)
        if key not in self._cache:
            self._cache[key] = self._harness.with_tree(commit, partial(self._compile_tree, request))
        self._cache.move_to_end(key)
        if len(self._cache) > CACHED_RESULTS:
            self._cache.popitem(last=False)
        return self._cache[key]

    def unlaunched_kernels(self, commit: str, request: IsaRequest) -> set[str]:
        """Names the compiled kernels that never run, since a C++ file holds every instance of its templates.

        Only a profile on a GPU can tell. Without one, or if it matches no kernel at all, the set is empty.
        """
        names = {kernel.name for kernel in self.compile(commit, request).kernels}
        if request.device == "cpu" or len(names) < 2:
            return set()
        try:
            rows = self._probes.profile(commit, request.shape)
        except Rejection:
            return set()
        launched = {_plain_name(row.name) for row in rows}
        unlaunched = {name for name in names if _plain_name(name) not in launched}
        return set() if unlaunched == names else unlaunched

    def _compile_tree(self, request: IsaRequest, tree: Worktree) -> Compiled:
        self._launcher.progress(f"compiling for {request.arch}")
        gpu = None if request.device == "cpu" else _GpuAccess(self._launcher, tree, request)
        return compile_tree(self._workspace, tree, request, gpu)


@dataclass(frozen=True)
class _GpuAccess:
    """Implements `SharedGpu` for one worktree."""

    launcher: WorkerLauncher
    tree: Worktree
    request: IsaRequest

    def turn(self) -> AbstractContextManager[None]:
        # An autotuner times its choices, so only then must other runs wait.
        sources = self.launcher.workspace.repository.editable(self.tree.commit).values()
        is_timed = self.request.launch and any("autotune" in text for text in sources)
        return self.launcher.pool.lock(exclusive=is_timed)

    def run_in_worker(self, program: Path, argument: Path) -> None:
        with self.launcher.worker(self.tree, blame_candidate) as worker:
            worker.do("run_program", path=str(program), arguments=[str(argument)])


def _plain_name(name: str) -> str:
    return NAME_DECORATION.sub("", name)
