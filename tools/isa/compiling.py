"""Compiles the kernels of a worktree to an AMD or NVIDIA GPU's machine code."""

import json
import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from ratchet.memory.errors import RatchetError
from ratchet.tools.common.errors import Rejection
from ratchet.tools.common.process import first_errors, last_lines
from ratchet.tools.common.programs import find_program
from ratchet.tools.execution.workspace import Workspace
from ratchet.tools.source.repository import Repository
from ratchet.tools.source.worktree import Worktree

from .findings import AnyKernel
from .layouts import read_conversions
from .nvidia.toolchain import NvidiaToolchain
from .reader import read_kernels
from .toolchain import FIND_TRITON, HOW_TO_GET, UNKNOWN_ARCH, demangle, find_llvm, find_toolchains
from .units import CUDA, DEVICE_CODE, DEVICE_SUFFIXES, HIP, TranslationUnit, find_units

CAPTURE_SCRIPT = Path(__file__).with_name("capture.py")
JIT_LANGUAGES = {"Triton": re.compile(r"\btriton\b"), "FlyDSL": re.compile(r"\bflydsl\b")}
MAX_UNITS = 6  # an editable header may be included all over a library
MAX_PTX_FILES = 24  # a benchmark may autotune over hundreds, and each takes ptxas seconds
PTXAS_FLAG = re.compile(r"--?(maxrregcount|fmad)=")
SHOWN_ERROR_LINES = 8


@dataclass(frozen=True)
class IsaRequest:
    """Which GPU to compile for, and with which inputs."""

    arch: str
    shape: int
    """The index of a shape. It matters to Triton and FlyDSL, which compile for the arguments that they are given."""
    device: str
    """The torch device on which the inputs are made."""
    launch: bool = False
    """Whether `device` has the architecture `arch`, so that the kernels can run."""

    @property
    def for_nvidia(self) -> bool:
        return self.arch.startswith("sm_")


@dataclass
class Compiled:
    """The kernels that compiled, the compilers that were used, and a message for each failure."""

    kernels: list[AnyKernel] = field(default_factory=list)
    compilers: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def without(self, names: set[str]) -> list[AnyKernel]:
        """Returns the kernels that have none of these names."""
        return [kernel for kernel in self.kernels if kernel.name not in names]


class SharedGpu(Protocol):
    """A GPU that other runs use too. Only the calls that make a JIT compile its kernels need it."""

    def turn(self) -> AbstractContextManager[None]:
        """Makes a context in which a worktree's code may use the GPU."""

    def run_in_worker(self, program: Path, argument: Path) -> None:
        """Runs a Python file, during a turn, in a worker that has started the GPU. Raises `Rejection` if it fails."""


def has_gpu_code(repository: Repository, commit: str) -> bool:
    """Says whether any editable file holds HIP, CUDA, Triton or FlyDSL code."""
    editable = repository.editable(commit)
    has_hip = any(path.endswith(DEVICE_SUFFIXES) or DEVICE_CODE.search(text) for path, text in editable.items())
    return has_hip or bool(_jit_languages(editable))


def compile_tree(workspace: Workspace, tree: Worktree, request: IsaRequest, gpu: SharedGpu | None = None) -> Compiled:
    """Compiles a tree's kernels. What fails to compile is reported in `problems`, and the rest is kept."""
    units = find_units(workspace.repository, tree, CUDA if request.for_nvidia else HIP)
    languages = _jit_languages(workspace.repository.editable(tree.commit))
    with tempfile.TemporaryDirectory(prefix="isa-", dir=tree.caches) as folder:
        compiler = _TreeCompiler(workspace, tree, request, gpu, Path(folder))
        compiler.compile_units(units)
        if languages:
            compiler.compile_jit(languages)
    return replace(compiler.result, kernels=_with_readable_names(compiler.result.kernels))


def _with_readable_names(kernels: list[AnyKernel]) -> list[AnyKernel]:
    """Names kernels as a profiler does, and numbers them where one Triton function was compiled in several ways."""
    names = demangle([kernel.name for kernel in kernels])
    counts: Counter[str] = Counter()
    renamed = []
    for kernel, name in zip(kernels, names, strict=True):
        counts[name] += 1
        unique_name = name if counts[name] == 1 else f"{name} #{counts[name]}"
        renamed.append(replace(kernel, name=unique_name))
    return renamed


def _jit_languages(editable: dict[str, str]) -> list[str]:
    python_code = "\n".join(text for path, text in editable.items() if path.endswith(".py"))
    return [language for language, pattern in JIT_LANGUAGES.items() if pattern.search(python_code)]


@dataclass(frozen=True)
class _TreeCompiler:
    """Runs compilers in a worktree, and collects their kernels and failures in `result`."""

    workspace: Workspace
    tree: Worktree
    request: IsaRequest
    gpu: SharedGpu | None
    folder: Path
    """A temporary folder for the listings."""
    result: Compiled = field(default_factory=Compiled)

    def compile_units(self, units: list[TranslationUnit]) -> None:
        if len(units) > MAX_UNITS:
            self.result.problems.append(f"Only {MAX_UNITS} of {len(units)} files were compiled; narrow `edit`.")
        for number, unit in enumerate(units[:MAX_UNITS]):
            if self.request.for_nvidia:
                self._compile_cuda(unit, self.folder / f"unit-{number}.nvcc")
            else:
                self._compile_hip(unit, self.folder / f"unit-{number}.s")

    def compile_jit(self, languages: list[str]) -> None:
        """Runs the task, or else the benchmark command, so that Triton and FlyDSL compile the kernels it calls."""
        arch = self.request.arch
        bench = self.workspace.target.config.bench
        if bench and not self.request.launch:
            self.result.problems.append(f"With no task.py, {languages[0]} compiles only on a real {arch}.")
            return

        with self.gpu.turn() if self.gpu else nullcontext():
            succeeded, output = self._call_kernels(languages)
        if self.request.for_nvidia:
            self._collect_ptx(sorted(self.folder.rglob("*.ptx")), "Triton", ptxas_flags=[])
        else:
            triton_listings = sorted(self.folder.rglob("*.amdgcn"))
            flydsl_listings = sorted(self.folder.rglob("*_final_isa.s"))
            self._collect(triton_listings + flydsl_listings, " and ".join(languages))
        if not succeeded:
            cause = last_lines(output, SHOWN_ERROR_LINES)
            self.result.problems.append(f"It failed while compiling for {arch}:\n{cause}")

    def _call_kernels(self, languages: list[str]) -> tuple[bool, str]:
        """Returns whether the calls succeeded, and their output. A worker is quickest, but has its environment set."""
        arch = self.request.arch
        bench = self.workspace.target.config.bench
        if self.gpu and self.request.launch and languages == ["Triton"] and not bench:
            try:
                self.gpu.run_in_worker(CAPTURE_SCRIPT, self._write_job())
            except Rejection as rejection:
                return False, str(rejection)
            return True, ""

        env = {
            "TRITON_INTERPRET": "0",
            "FLYDSL_DUMP_IR": "1",
            "FLYDSL_DUMP_DIR": str(self.folder / "dump"),
            "FLYDSL_RUNTIME_CACHE_DIR": str(self.folder / "cache"),  # a cached kernel is not dumped
            "FLYDSL_DEBUG_ENABLE_DEBUG_INFO": "1",
        }
        if not self.request.launch:
            env |= {"COMPILE_ONLY": "1", "ARCH": arch, "FLYDSL_GPU_ARCH": arch}
            if "FlyDSL" in languages:
                env |= self._provide_linker()
        if bench:
            env["TRITON_CACHE_DIR"] = str(self.folder / "triton")
            return self._run(bench.command, env)
        return self._run(shlex.join(["python", str(CAPTURE_SCRIPT), str(self._write_job())]), env)

    def _compile_cuda(self, unit: TranslationUnit, ptx: Path) -> None:
        try:
            self._nvidia_toolchain.compile_unit(unit, self.request.arch, ptx)
        except RatchetError as error:
            self.result.problems.append(str(error))
            return
        self._collect_ptx([ptx], "nvcc", [flag for flag in unit.flags if PTXAS_FLAG.match(flag)])

    def _collect_ptx(self, files: list[Path], compiler: str, ptxas_flags: list[str]) -> None:
        if files and compiler not in self.result.compilers:
            self.result.compilers.append(compiler)
        if len(files) > MAX_PTX_FILES:
            self.result.problems.append(f"Only {MAX_PTX_FILES} of {len(files)} compiled kernels were read.")
        for file in files[:MAX_PTX_FILES]:
            try:
                self._add_kernels(self._nvidia_toolchain.read(file, ptxas_flags), file)
            except (RatchetError, OSError) as error:
                self.result.problems.append(self.workspace.without_paths(str(error)))

    @cached_property
    def _nvidia_toolchain(self) -> NvidiaToolchain:
        return NvidiaToolchain(self._run, self._find_triton())

    def _compile_hip(self, unit: TranslationUnit, listing: Path) -> None:
        """Uses the first toolchain that succeeds. If none does, reports the error of the first that knows the GPU."""
        arch = self.request.arch
        errors = []
        for toolchain in find_toolchains(self._find_triton()):
            succeeded, output = self._run(toolchain.command(unit.source, unit.flags, arch, listing))
            if succeeded:
                self._collect([listing], str(toolchain))
                return
            if UNKNOWN_ARCH.search(output):
                continue
            errors.append(f"{unit.source.name} does not compile for {arch} ({toolchain}):\n{first_errors(output)}")
            if toolchain.is_hipcc:
                break  # a real build uses hipcc, so it would not help if another compiler took the code
        self.result.problems.append(errors[0] if errors else f"No compiler here knows {arch}: {HOW_TO_GET}.")

    def _find_triton(self) -> Path | None:
        """Returns the folder of the target's Triton package, if it has one."""
        _, output = self._run(shlex.join(["python", "-c", FIND_TRITON]))
        last_line = output.strip().rpartition("\n")[2]
        return Path(last_line) if last_line.startswith("/") else None

    def _write_job(self) -> Path:
        """Writes the job for capture.py, and returns its file."""
        target = self.workspace.target
        job = asdict(self.request)
        job["task_path"] = str(target.task_in(self.tree.root))
        job["task_source"] = target.task_source
        job_file = self.folder / "job.json"
        job_file.write_text(json.dumps(job))
        return job_file

    def _provide_linker(self) -> dict[str, str]:
        """Returns the environment in which FlyDSL finds a linker.

        FlyDSL looks only in ROCm's folder. Without ROCm, this lays out such a folder around any other `ld.lld`.
        """
        if find_program("hipcc"):
            return {}
        linkers = find_llvm("ld.lld")
        if not linkers:
            return {}
        (self.folder / "llvm/bin").mkdir(parents=True)
        (self.folder / "amdgcn/bitcode").mkdir(parents=True)
        (self.folder / "llvm/bin/ld.lld").symlink_to(linkers[0])
        return {"ROCM_PATH": str(self.folder)}

    def _collect(self, listings: list[Path], compiler: str) -> None:
        if listings and compiler not in self.result.compilers:
            self.result.compilers.append(compiler)
        for listing in listings:
            try:
                if not listing.is_symlink():  # the target's code could have linked it to any file
                    self._add_kernels(read_kernels(listing) or [], listing)
            except (RatchetError, OSError) as error:
                self.result.problems.append(str(error))

    def _add_kernels(self, kernels: Sequence[AnyKernel], listing: Path) -> None:
        conversions = read_conversions(listing)
        self.result.kernels.extend(replace(kernel, layout_conversions=conversions) for kernel in kernels)

    def _run(self, command: str, env: dict[str, str] | None = None) -> tuple[bool, str]:
        """Runs a shell command in the tree. Returns whether it succeeded, and its output."""
        seconds = self.workspace.target.config.build_timeout
        finished = self.workspace.run(self.tree, command, seconds=seconds, env=env)
        output = self.workspace.without_paths(finished.output)
        if finished.code is None:
            output += f"\nerror: still running after {seconds:g} s (`build_timeout`)"
        return finished.code == 0, output
