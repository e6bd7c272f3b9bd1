from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from ratchet.tools.evaluator.isa import CACHED_RESULTS, IsaCompiler
from ratchet.tools.isa.compiling import Compiled, IsaRequest
from ratchet.tools.isa.kernel import CompiledKernel
from tests.support import FILES, write_files
from tests.tools.isa.samples import listing

REQUEST = IsaRequest("gfx942", 0, "cuda")
COMPILED = Compiled([CompiledKernel(f"void norm<{size}>(float*, int)") for size in (1, 2)])


def make_compiler(launched=""):
    """Returns a compiler for which a commit's content is its name in lower case, and the commits that it compiles."""
    compiled_commits = []

    def with_tree(commit, work):
        compiled_commits.append(commit)
        return COMPILED

    launcher = Mock()
    launcher.workspace.repository.content_id = str.lower
    probes = SimpleNamespace(profile=lambda *_: [SimpleNamespace(name=launched)])
    return IsaCompiler(launcher, SimpleNamespace(with_tree=with_tree), probes), compiled_commits


@pytest.mark.parametrize(
    ("launched", "unlaunched"),
    [("void norm<2>(float*,int) [clone .kd]", {"void norm<1>(float*, int)"}), ("another_name", set())],
)
def test_instances_that_never_run_are_told_from_the_profile(launched, unlaunched):
    compiler, _ = make_compiler(launched)
    assert compiler.unlaunched_kernels("commit", REQUEST) == unlaunched


def test_results_are_cached_by_content_and_the_least_recently_used_goes():
    compiler, compiled_commits = make_compiler()
    drafts = [f"draft {number}" for number in range(CACHED_RESULTS)]
    compiler.compile("incumbent", REQUEST)
    for draft in drafts:
        compiler.compile(draft, REQUEST)
        compiler.compile("INCUMBENT", REQUEST)
    compiler.compile(drafts[1], REQUEST)
    compiler.compile(drafts[0], REQUEST)
    assert compiled_commits == ["incumbent", *drafts, drafts[0]]


TRITON = {
    "triton/__init__.py": "",
    "triton/runtime/__init__.py": "",
    "triton/runtime/autotuner.py": "class Autotuner: prune_configs = None",
    "triton/runtime/jit.py": f"""
import sys, types
class JITFunction:
    def run(self, *, warmup):
        assert "ratchet_worker" in sys.modules, "a new interpreter would have to import torch"
        return types.SimpleNamespace(hash="key", metadata=None, asm={{"amdgcn": {listing(vgprs=77)!r}}})
""",
}
TRITON_KERNEL = """
from triton.runtime.jit import JITFunction
def double(x):
    JITFunction().run(warmup=False)
    return x * 2
"""
TRITON_TASK = """
import kernel, torch
SHAPES = [{"size": 64}]
make_inputs = lambda shape, device: [torch.randn(shape["size"])]
run = kernel.double
"""


def test_tritons_kernels_are_collected_in_a_worker_and_a_failure_there_is_reported(evaluating, tmp_path):
    config = FILES["ratchet.toml"] + f'env = {{ PYTHONPATH = "{write_files(tmp_path / "site", TRITON)}" }}\n'
    files = {"ratchet.toml": config, "kernel.py": TRITON_KERNEL, "task.py": TRITON_TASK}
    request = IsaRequest("gfx942", 0, "cuda", launch=True)
    with evaluating(write_files(tmp_path / "target", files)) as (repository, evaluator):
        compiled = evaluator.isa(repository.original, request)
        broken = repository.commit(repository.original, {"kernel.py": TRITON_KERNEL.replace("x * 2", "y * 2")})
        (problem,) = evaluator.isa(broken, request).problems
    assert ([kernel.vgprs for kernel in compiled.kernels], compiled.problems) == ([77], [])
    assert "name 'y' is not defined" in problem
