"""Compiles ahead with a stand-in for Triton, whose compiler notes in the cache which process it ran in."""

import pytest

from ratchet.tools.judge import compile_ahead
from ratchet.tools.source.patching import replace_text
from ratchet.tools.worker.protocol import Case
from tests.support import FILES, KERNEL, write_files

TRITON = {
    "triton/__init__.py": "",
    "triton/testing.py": "",
    "triton/runtime/autotuner.py": "class Autotuner: pass",
    "triton/runtime/__init__.py": (
        "from types import SimpleNamespace as Namespace\n"
        "driver = Namespace(active=Namespace(launcher_cls=lambda *_: None))\n"
    ),
    "triton/compiler.py": """
import os, pathlib, time, types

def compile(source, options):
    cached = pathlib.Path(os.environ["TRITON_CACHE_DIR"], source.hash())
    if not cached.exists():
        while options["hangs"]: time.sleep(1)
        cached.write_text("ahead" if os.nice(0) == 19 else "at its launch")
    return types.SimpleNamespace(metadata=None, run=lambda: None)

class Source:
    name = "wave_kernel"
    def __init__(self, key): self.key = key
    def hash(self): return self.key
""",
}
LAUNCH = """\
    import triton.compiler
    source = triton.compiler.Source(f"kernel-{PASSES}-{x.shape[0] % 2}-{x.shape[1] % 2}")
    triton.compiler.compile(source, options={"hangs": PASSES == 13}).run()
    for _ in"""


@pytest.fixture(scope="module")
def target(evaluating, tmp_path_factory):
    site = write_files(tmp_path_factory.mktemp("site"), TRITON)
    files = FILES | {"kernel.py": KERNEL.replace("    for _ in", LAUNCH)}
    files["ratchet.toml"] += f'timeout = 3\nenv = {{ PYTHONPATH = "{site}" }}\n'
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compile_ahead, "DEVICES", ("cpu",))
        with evaluating(write_files(tmp_path_factory.mktemp("target"), files)) as opened:
            yield opened


def with_passes(repository, passes):
    return replace_text(repository, repository.original, "kernel.py", "= 8", f"= {passes}")


def when_compiled(pool, passes):
    files = pool.folder.glob(f"*/caches-*/triton_cache_dir/kernel-{passes}-*")
    return {file.name: file.read_text() for file in files}


def test_the_kernels_of_every_case_are_compiled_before_any_is_launched(target, pool):
    repository, evaluator = target
    evaluator.check(with_passes(repository, 2))
    for passes in (8, 2):  # preflight, and the draft
        names = [f"kernel-{passes}-{rows}-{cols}" for rows in (0, 1) for cols in (0, 1)]
        assert when_compiled(pool, passes) == dict.fromkeys(names, "ahead")


def test_screening_compiles_only_the_timed_kernels_and_leaves_the_rest_to_the_checks(target, pool):
    repository, evaluator = target
    draft = with_passes(repository, 7)
    evaluator.screen(evaluator.info.original, draft)
    assert when_compiled(pool, 7) == {"kernel-7-0-0": "ahead"}
    evaluator.check(draft)
    assert list(when_compiled(pool, 7).values()) == ["ahead"] * 4


def test_a_batch_of_settings_is_compiled_together(target, pool, monkeypatch):
    repository, evaluator = target
    seen = {}
    compile_all = compile_ahead.AheadCompiler.compile_knob_settings

    def compile_and_look(compiler):
        hung = compile_all(compiler)
        seen.update(when_compiled(pool, "[34]"))
        return hung

    monkeypatch.setattr(compile_ahead.AheadCompiler, "compile_knob_settings", compile_and_look)
    evaluator.screen_batch(evaluator.info.original, [with_passes(repository, 3), with_passes(repository, 4)], [0])
    assert seen == {"kernel-3-0-0": "ahead", "kernel-4-0-0": "ahead"}


def test_a_hung_compiler_is_named_as_such(target, monkeypatch):
    monkeypatch.setattr(compile_ahead, "usable_cores", lambda: 4)
    repository, evaluator = target
    verdict = evaluator.judge(evaluator.info.original, with_passes(repository, 13))
    assert verdict.reason == "timeout"
    assert verdict.detail == "the compiler hangs, or is very slow: wave_kernel took over 3 s"


def test_a_setting_that_hangs_the_compiler_does_not_hold_up_its_batch(target):
    repository, evaluator = target
    commits = [with_passes(repository, passes) for passes in (5, 13, 6)]
    first, hung, last = evaluator.screen_batch(evaluator.info.original, commits, [0])
    assert "wave_kernel took over 3 s" in hung.rejection.detail
    assert first.comparison and last.rejection is None


def test_a_setting_with_no_others_beside_it_is_held_to_the_time_that_drafts_have_needed(target, monkeypatch):
    repository, evaluator = target
    usual = []
    monkeypatch.setattr(compile_ahead, "compile_patience", lambda seconds: usual.append(seconds) or 1)
    (hung,) = evaluator.screen_batch(evaluator.info.original, [with_passes(repository, 13)], [1])
    assert "wave_kernel took over 1 s" in hung.rejection.detail
    assert 0 < usual[0] < 3  # a draft that hung does not count


def test_the_draft_that_a_search_begins_with_gets_the_whole_timeout(target, monkeypatch):
    repository, evaluator = target
    monkeypatch.setattr(compile_ahead, "compile_patience", lambda _: 1)
    (hung,) = evaluator.screen_batch(evaluator.info.original, [with_passes(repository, 13)], [0])
    assert "wave_kernel took over 3 s" in hung.rejection.detail


def test_cases_that_differ_only_in_values_are_called_once():
    different = [Case(0), Case(1), Case(0, resized={"rows": 3}), Case(0, variation="backward")]
    different += [Case(0, placement="padded", changed=[0]), Case(0, placement="padded", changed=[1])]
    repeats = [Case(0, seed=5), Case(1, variation="swell", changed=[0]), Case(0, redrawn=1, variation="poke")]
    assert compile_ahead.distinct_launches(different + repeats) == different


def test_the_kernels_for_one_arguments_layout_at_a_time_are_compiled_together(evaluating, pool, tmp_path, monkeypatch):
    """The original ignores the strides of `z`, so preflight tries each layout again on one argument at a time."""
    kernel = """
import torch, triton.compiler
def add(x, z):
    source = triton.compiler.Source(f"kernel-add-{x.is_contiguous()}-{z.is_contiguous()}")
    triton.compiler.compile(source, options={"hangs": False}).run()
    return x + z.as_strided(z.shape, (z.shape[1], 1))
"""
    task = """
import kernel, torch
SHAPES = [{"rows": 8, "cols": 32}]
make_inputs = lambda shape, device: [torch.randn(shape["rows"], shape["cols"]) for _ in range(2)]
run = kernel.add
"""
    config = FILES["ratchet.toml"] + f'env = {{ PYTHONPATH = "{write_files(tmp_path / "site", TRITON)}" }}\n'
    monkeypatch.setattr(compile_ahead, "DEVICES", ("cpu",))
    with evaluating(write_files(tmp_path / "target", {"ratchet.toml": config, "kernel.py": kernel, "task.py": task})):
        compiled = when_compiled(pool, "add")
    assert len(compiled) == 4 and set(compiled.values()) == {"ahead"}
