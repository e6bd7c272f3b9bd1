"""The folder nvidia/ has two kernels, and what CUDA 13.0's nvcc and ptxas and Triton 3.6's nvdisasm made of them.

The other tests really compile for sm_90. No kernel is executed.
"""

import csv
import importlib.util
import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from pydantic import TypeAdapter

from ratchet.agent.cli.handlers import devices
from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Hardware
from ratchet.tools.common.programs import find_program
from ratchet.tools.isa.compiling import Compiled
from ratchet.tools.isa.findings import findings
from ratchet.tools.isa.format import compare, describe
from ratchet.tools.isa.nvidia.kernel import NvidiaKernel
from ratchet.tools.isa.nvidia.listing import parse_kernels
from ratchet.tools.isa.units import CUDA, device_flags
from ratchet.tools.toolbox.isa import Isa, isa
from tests.support import FILES, diff, write_files

RECORDED = Path(__file__).with_name("nvidia")
SOURCE, PTX, REPORT, SASS = ((RECORDED / f"kernels.{end}").read_text() for end in ("cu", "ptx", "ptxas.txt", "sass"))
SCALE, PICK = parse_kernels(PTX, report=REPORT, sass=SASS)


def test_resources_and_instructions_are_read():
    assert (SCALE.name, SCALE.arch, SCALE.registers, SCALE.threads, SCALE.scratch) == ("scale", "sm_90", 20, None, 0)
    assert (PICK.registers, PICK.shared, PICK.scratch, PICK.spill_stores, PICK.threads) == (16, 40960, 256, 0, 64)
    assert (SCALE.access_sizes("LDG"), SCALE.access_sizes("STG")) == ({16: 1}, {16: 1})
    assert [finding.limiter for finding in findings(PICK)] == [
        "register_spills",
        "lds_occupancy",
        "memory_access_pattern",
    ]
    assert findings(SCALE) == []


def test_the_summary_points_to_source_lines_and_loops():
    summary = describe([SCALE, PICK])
    assert "Occupancy is 10 of 64 warps an SM (5 blocks), limited by shared memory." in summary
    assert "kernels.cu:10: 1 x LDL" in summary
    assert summary.count("A loop of") == 1 and "1 LDG" in summary
    assert "occupancy is for blocks of 256 threads" in summary


def test_spills_and_the_warnings_of_ptxas_show_as_changes():
    warning = (
        "ptxas info    : (C7511) Potential Performance Loss: wgmma.mma_async instructions are serialized due to "
        "insufficient register resources for the wgmma pipeline in the function 'scale'\n"
    )
    report = warning + REPORT.replace("    0 bytes stack frame, 0 bytes", "    8 bytes stack frame, 12 bytes")
    change = compare([SCALE, PICK], parse_kernels(PTX, report=report, sass=SASS))
    assert "Spill stores: 0 -> 12" in change and "Now: ptxas warns that wgmma.mma_async instructions are" in change
    assert "pick" not in change


def test_block_limits_agree_with_those_that_ncu_recorded():
    _, *launches = csv.DictReader((RECORDED.parents[1] / "profile/ncu/h200-raw.csv").read_text().splitlines())
    block_sizes = [128, 384, 1024, 128, 128, 256, 128, 1024]
    for launch, threads in zip(launches, block_sizes, strict=True):
        registers = int(launch["launch__registers_per_thread"])
        kernel = NvidiaKernel(name="", arch="sm_90", ptx=[], registers=registers, threads=threads)
        assert kernel.block_limits["registers"] == int(launch["launch__occupancy_limit_registers"])
        one_more = kernel.blocks + 1
        assert replace(kernel, registers=kernel.registers_for(one_more)).block_limits["registers"] >= one_more


def test_the_tool_shows_the_gpu_in_use_with_its_sass_and_ptx():
    compiled = Compiled([SCALE, PICK], ["nvcc"])
    adapter = TypeAdapter(Compiled)
    assert adapter.validate_json(adapter.dump_json(compiled)) == compiled
    context = Mock()
    context.diff.return_value = ""
    context.base.slowest_shape = 0
    context.repository.editable.return_value = {"kernels.cu": SOURCE}
    context.evaluator.info.shapes = [{}]
    context.evaluator.info.hardware = Hardware(device="cuda", name="H100", arch="sm_90", compute_units=132)
    context.evaluator.isa.return_value = compiled

    assert isa(context, Isa(kernel="scale")).startswith("ISA for sm_90, from nvcc.\nscale\n  Registers 20, ")
    assert "LDG.E.128" in isa(context, Isa(kernel="scale", start=0))
    assert "ld.global.v4.f32" in isa(context, Isa(kernel="scale", ptx=True))
    assert "There is no PTX for gfx942" in isa(context, Isa(kernel="scale", ptx=True, arch="gfx942"))
    context.evaluator.isa.return_value = Compiled(parse_kernels(PTX, report=REPORT, sass=""))
    assert "There is no SASS" in isa(context, Isa(kernel="scale"))
    assert "ld.global.v4.f32" in isa(context, Isa(kernel="scale", start=0))


def test_only_the_flags_that_shape_device_code_reach_nvcc():
    command = "nvcc -DN=4 --use_fast_math -gencode=arch=compute_80,code=sm_80 -maxrregcount=64 -fPIC -ffast-math k.cu"
    assert device_flags(command, Path(), CUDA) == ["-DN=4", "--use_fast_math", "-maxrregcount=64"]


@pytest.fixture
def compile_patched(capsys, tmp_path):
    """Runs `ratchet isa --arch sm_90 --json` on a patch to the first of some files. It returns the JSON."""

    def run(files, old, new):
        path, text = next(iter(files.items()))
        folder = write_files(tmp_path / "target", FILES | files | {"ratchet.toml": f'edit = ["{path}"]\n'})
        patch = tmp_path / "change.diff"
        patch.write_text(diff(old, new, path=path, text=text))
        devices.isa(folder, arch="sm_90", patch_file=patch, shape=None, as_json=True)
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.worker
@pytest.mark.skipif(not find_program("nvcc"), reason="needs nvcc")
def test_cuda_compiles_and_its_errors_are_shown(compile_patched):
    printed = compile_patched({"kernels.cu": SOURCE}, "tile[10240]", "tile[256]")
    assert (printed["system"], printed["compilers"]) == ({"arch": "sm_90"}, ["nvcc"])
    assert printed["diagnosis"]["limiter"] == "register_spills"
    assert "Shared memory: 40960 -> 1024" in printed["difference"]
    with pytest.raises(RatchetError, match=r'kernels.cu\(11\).*"absent" is undefined'):
        compile_patched({"kernels.cu": SOURCE}, "__syncthreads()", "absent()")


PRODUCT = """\
import torch
import triton
import triton.language as tl


@triton.jit
def product(left, right, out, depth, SIDE: tl.constexpr):
    rows = tl.arange(0, SIDE)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, depth, 32):
        inner = start + tl.arange(0, 32)
        tile = tl.load(left + rows[:, None] * depth + inner[None, :])
        total += tl.dot(tile, tl.load(right + inner[:, None] * SIDE + rows[None, :]))
    tl.store(out + rows[:, None] * SIDE + rows[None, :], total)


def wave(x):
    product[(1,)](x.half(), x.half(), torch.empty(64, 64), 512, SIDE=64, num_stages=2)
"""


@pytest.mark.worker
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_triton_compiles_what_the_call_launches(compile_patched):
    printed = compile_patched({"kernel.py": PRODUCT}, "num_stages=2", "num_stages=4")
    figures = {metric["name"]: metric["value"] for metric in printed["metrics"]}
    assert (figures["Block size"], figures["Shared memory"], figures["Spill stores"]) == (128, 32768, 0)
    assert figures["Registers"] > 32 and figures["HGMMA.64x64x16.F32"] and figures["Asynchronous copies"]
    assert "Shared memory: 16384 -> 32768" in printed["difference"]


def test_no_resource_is_blamed_while_the_launchs_shared_memory_is_unknown():
    kernel = replace(SCALE, registers=168, threads=384)
    assert "one more block fits" in describe([kernel])
    summary = describe([replace(kernel, has_unknown_shared=True)])
    assert "one more block fits" not in summary and "Static shared memory 0" in summary
    assert "Occupancy is at most 12 of 64 warps an SM." in summary and "limited by" not in summary
