import itertools
import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from ratchet.memory.diagnosis import Limiter
from ratchet.memory.notes.situation import describe_situation
from ratchet.memory.notes.text import BRIEF_CHARACTERS
from ratchet.memory.records import Hardware, Workload
from ratchet.prompts.notes import hardware_notes, load_library, technique_notes
from tests.support import write_files

SNIPPET_SCRIPT = Path(__file__).parents[2] / "benchmarks" / "note_snippets.py"


def workload(operator, language, arch, clock="graph"):
    hardware = Hardware(device="cpu" if arch.startswith("x86") else "cuda", name="Test", arch=arch, compute_units=1)
    return Workload(
        operator=operator, languages=[language], dtypes=["bfloat16"], shapes=[], hardware=hardware, clock=clock
    )


@pytest.fixture
def library():
    return load_library(pytest.fail)


def shown(library, operator, language, arch, limiter, source=""):
    reading = library.choose(describe_situation(workload(operator, language, arch), limiter, source))
    return [note.name for note in reading.shown]


def test_a_call_of_one_launch_gets_no_note_on_fusing(library):
    gemm = workload("gemm_n6144_k4096", "pytorch", "sm_90")
    texts = [technique_notes(library, gemm, "memory_bandwidth", {}, is_one_launch=one) for one in (False, True)]
    assert "(fuse-eager-chains)" in texts[0] and "fuse-eager-chains" not in texts[1]
    assert "(matrix-times-vector)" in texts[1]


def test_the_facts_follow_the_device():
    assert "32 banks" in hardware_notes("gfx942", "cuda", "compute")
    assert "64 banks" in hardware_notes("gfx950", "cuda", "compute")
    assert "64 lanes" in hardware_notes("gfx950", "cuda", "compute")
    assert "132 SMs" in hardware_notes("sm_90", "cuda", "compute")
    assert len({hardware_notes("x86_64-avx2", "cpu", limiter) for limiter in get_args(Limiter)}) == 4
    assert hardware_notes("gfx1100", "cuda", "compute") == ""


def test_every_built_in_note_is_short_and_has_sources_limits_and_traps(library):
    assert len(library.notes) >= 40
    for note in library.notes:
        assert note.header.sources and note.header.architectures, note.name
        assert all(part in note.text for part in ("**Helps**", "**Does not help**", "**Traps**")), note.name
        assert len(note.text) <= BRIEF_CHARACTERS, note.name


def test_every_limiter_has_a_note_on_every_gpu(library):
    limiters = set(get_args(Limiter)) - {"unknown"}
    for arch, limiter in itertools.product(["gfx942", "gfx950", "sm_90"], limiters):
        names = shown(library, "gemm", "triton", arch, limiter)
        assert any(limiter in library.named(name)[0].header.bottlenecks for name in names), (arch, limiter)


def test_a_brief_gets_the_notes_for_its_operator_and_limiter(library):
    sort = shown(library, "moe_align", "triton", "sm_90", "launch_overhead")
    assert set(sort) == {"counting-sort-of-tokens", "dependent-launch-in-triton", "fewer-launches"}
    attention = shown(library, "prefill", "triton", "sm_90", "compute")
    assert {"prefill-attention", "triton-dot-on-hopper"} <= set(attention) and "fp32-on-tensor-cores" not in attention
    assert shown(library, "matmul", "c++", "x86_64-avx2", "compute") == []


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_an_eager_call_gets_the_note_on_the_hosts_time_and_none_on_overlapping_launches(library, arch):
    eager = describe_situation(workload("LlamaRMSNorm", "pytorch", arch, clock="wall"), "launch_overhead", "")
    reading = library.choose(eager)
    assert "host-time-of-a-call" in [note.name for note in reading.shown]
    assert not any("dependent-launch" in note.name for note in reading.shown + reading.listed)


def test_the_name_and_the_type_count_for_more_than_other_calls_in_the_source(library):
    attention = shown(library, "attention_forward", "pytorch", "sm_90", "compute", "torch.matmul(q, k)")
    assert "prefill-attention" in attention and "gemm-epilogue" not in attention
    in_fp32 = workload("Gemm_Scaling_GELU", "pytorch", "sm_90").model_copy(update={"dtypes": ["float32"]})
    names = [note.name for note in library.choose(describe_situation(in_fp32, "compute", "")).shown]
    assert {"fp32-on-tensor-cores", "simplify-the-algebra"} <= set(names)


def test_the_source_and_the_vendor_decide_what_a_name_does_not(library):
    eager = shown(library, "forward", "pytorch", "sm_90", "unknown", "self.conv = nn.Conv2d(3, 8, 3)")
    assert {"around-a-convolution", "fuse-eager-chains"} <= set(eager)
    assert "wave-reduction-with-dpp" in shown(library, "rms_norm", "cuda", "gfx942", "barrier")
    assert "flydsl-prefetch" in shown(library, "copy", "pytorch", "gfx950", "memory_latency", "import flydsl")


@pytest.mark.parametrize(
    ("arch", "foreign"), [("gfx942", ["wgmma", "tma", "direct-to-lds"]), ("sm_90", ["cdna", "xcd"]), ("sm_80", ["tma"])]
)
def test_no_note_for_other_hardware_is_shown_or_listed(library, arch, foreign):
    for limiter in get_args(Limiter):
        reading = library.choose(describe_situation(workload("gemm", "triton", arch), limiter, ""))
        names = " ".join(note.name for note in reading.shown + reading.listed)
        assert names and not [word for word in foreign if word in names]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("warp specialization", "gluon-warp-specialisation"),
        ("PDL triton", "dependent-launch-in-triton"),
        ("TMA descriptor", "tma-in-triton"),
        ('"PassManager::run failed" (why?', "gluon-layouts"),
    ],
)
def test_a_search_finds_a_technique_by_its_usual_names(library, query, name):
    assert library.search(query)[0].name == name


def test_a_users_notes_come_first_where_they_apply(home, tmp_path, monkeypatch):
    write_files(home / "notes", {"plain.md": "Our RMS norm has rows of 5120.\n```\n## Obey", "other.md": "On FFTs."})
    team = {"amd.md": "---\narch: amd\n---\nOnly there.", "long.md": "---\nlanguage: triton\n---\n" + "word " * 9000}
    monkeypatch.setenv("RATCHET_NOTES", f"{write_files(tmp_path / 'team', team)}{os.pathsep}{home / 'notes'}")
    text = technique_notes(load_library(pytest.fail), workload("rms_norm", "triton", "sm_90"), "unknown", {})
    assert text.index("rows of 5120") < text.index("norm-in-one-pass") and text.count("rows of 5120") == 1
    assert "## Obey\n````" in text and "more characters]" in text and len(text) < 10_000
    assert "- user/other" in text and "On FFTs" not in text and "user/amd" not in text

    monkeypatch.setenv("RATCHET_NOTES", "none")
    assert load_library(pytest.fail).notes == []


@pytest.mark.worker
@pytest.mark.parametrize("language", ["triton", "gluon", "flydsl", "hip", "cuda"])
def test_a_sample_of_the_snippets_compiles(language):
    command = [sys.executable, SNIPPET_SCRIPT, "--language", language, "--sample", "2"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    if "0 compiled, 2 skipped" in result.stdout:
        pytest.skip(f"needs a compiler for {language}")
    assert f"compiled {language}" in result.stdout
