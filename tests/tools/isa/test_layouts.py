"""Triton's layout conversions. The IR here is written in the form that Triton 3.6 prints."""

import importlib.util
from dataclasses import replace

import pytest

from ratchet.agent.cli.handlers import devices
from ratchet.tools.isa.format import compare, describe
from ratchet.tools.isa.kernel import CompiledKernel
from ratchet.tools.isa.layouts import parse_conversions, read_conversions
from tests.support import FILES, write_files

TTGIR = """\
#loc = loc("/work/kernel.py":4:0)
%a = ttg.convert_layout %z : tensor<64xf32, #ttg.slice<{dim = 1, parent = #mma}>> -> tensor<64xf32, #linear> loc(#loc5)
%b = arith.addf %a, %a : tensor<64xf32, #linear> loc(#loc1)
%8 = ttg.convert_layout %7 : tensor<64x64xf16, #mma> -> tensor<64x64xf16, #blocked1> loc(#loc1)
%9 = ttg.convert_layout %p : tensor<8x!tt.ptr<f32>, #blocked> -> tensor<8x!tt.ptr<f32>, #blocked2> loc(#loc6)
#loc1 = loc("/work/kernel.py":8:45)
#loc2 = loc("/lib/triton/language/standard.py":61:12)
#loc3 = loc("/work/kernel.py":7:33)
#loc4 = loc("b"(#loc3))
#loc5 = loc(callsite(#loc2 at #loc4))
#loc6 = loc("loop"(#loc6))
"""


def test_each_conversion_is_traced_to_a_line_of_the_kernel_itself():
    assert parse_conversions(TTGIR) == [
        "64xf32 from slice to linear (kernel.py:7)",
        "64x64xf16 from mma to blocked (kernel.py:8)",
        "8x!tt.ptr from blocked to blocked (line unknown)",
    ]


def test_only_a_plain_file_beside_the_listing_is_read(tmp_path):
    (tmp_path / "plain.ttgir").write_text(TTGIR)
    (tmp_path / "linked.ttgir").symlink_to(tmp_path / "plain.ttgir")
    assert [len(read_conversions(tmp_path / f"{name}.ptx")) for name in ("plain", "linked", "absent")] == [3, 0, 0]


def test_the_summary_names_the_first_conversions_and_a_comparison_counts_them():
    plain = CompiledKernel(name="scale", vgprs=8)
    converting = replace(plain, vgprs=16, layout_conversions=parse_conversions(TTGIR) * 3)
    assert "layouts" not in describe([plain])
    assert "(line unknown); and 3 more." in describe([converting])
    assert "Layout conversions: 9 -> 0" in compare([converting], [plain])


TRANSPOSE = """\
import torch
import triton
import triton.language as tl


@triton.jit
def transpose(source, out):
    index = tl.arange(0, 64)
    tile = tl.load(source + index[:, None] * 64 + index[None, :])
    tl.store(out + index[:, None] + index[None, :] * 64, tile)


def wave(x):
    transpose[(1,)](x.float(), torch.empty(64, 64))
"""


@pytest.mark.worker
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_a_transposed_tile_is_converted_where_it_is_stored(arch, capsys, tmp_path):
    folder = write_files(tmp_path, FILES | {"kernel.py": TRANSPOSE, "ratchet.toml": 'edit = ["kernel.py"]\n'})
    devices.isa(folder, arch=arch, patch_file=None, shape=None, as_json=False)
    assert "64x64xf32 from blocked to blocked (kernel.py:10)" in " ".join(capsys.readouterr().out.split())
