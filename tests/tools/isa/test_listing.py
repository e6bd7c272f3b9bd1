import json
from dataclasses import replace

import pytest

from ratchet.memory.errors import RatchetError
from ratchet.tools.isa.format import compare
from ratchet.tools.isa.listing import parse_listing
from ratchet.tools.isa.reader import read
from tests.support import EXAMPLES, write_files
from tests.tools.isa.samples import listing

WIDE = "global_load_dwordx4 v[0:3], v4, s[0:1]"
SHUFFLE = "ds_bpermute_b32 v1, v2, v3"


@pytest.fixture
def analyse(tmp_path):
    def write_and_read(text, name="k.s"):
        write_files(tmp_path, {name: text})
        return read(tmp_path / name)

    return write_and_read


def figures(analysis):
    return {metric.name: metric.value for metric in analysis.metrics}


@pytest.mark.parametrize(
    ("text", "limiter", "occupancy", "words"),
    [
        (listing(WIDE), "unknown", 8, "Nothing in the listing"),
        (listing(vgprs=65), "unknown", 7, "limited by registers"),
        (listing(vgprs=128, agprs=64), "register_occupancy", 2, "down to 168"),
        (listing(lds=32768), "lds_occupancy", 2, "down to 21845 bytes"),
        (listing(lds=32768, arch="gfx950"), "unknown", 5, "limited by LDS"),
        (listing(lds=32768, threads=1024), "lds_occupancy", 8, "size is not stated"),
        (listing(lds=131072), "lds_occupancy", 0, "cannot be launched"),
        (listing(vgprs=256, scratch=40, spills=9), "register_spills", 2, "9 VGPRs spill to scratch"),
        (listing(scratch=2064), "register_spills", 8, "Index local arrays"),
        (listing(SHUFFLE), "lds_latency", 8, "DPP would avoid"),
        (listing("buffer_load_ushort v0, v1, s[0:3], 0 offen"), "memory_access_pattern", 8, "2 bytes a lane"),
        (listing(WIDE, "global_load_ubyte v0, v1, s[0:1]"), "unknown", 8, "Nothing in the listing"),
        (listing(vgprs=200, arch="gfx1100"), "unknown", None, "Nothing in the listing"),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_a_listing_gets_its_limiter(analyse, text, limiter, occupancy, words):
    analysis = analyse(text)
    assert (analysis.diagnosis.limiter, figures(analysis)["Occupancy"]) == (limiter, occupancy)
    assert words in str(analysis.diagnosis)


def test_only_mnemonics_are_counted_whatever_the_names_and_the_encoding(analyse):
    code = ["; ds_bpermute_b32 is gone", "v_mfma_f32_16x16x16_bf16 a[0:3], v[0:1], v[2:3], 0", WIDE]
    code += ["v_add_f32_dpp v1, v1, v1 row_shr:1 row_mask:0xf", "global_store_short_d16_hi v0, v1, s[0:1]"]
    text = listing(*code, name="sum_dpp_ds_bpermute", agprs=4)
    found = figures(analyse(text))
    expected = {"ds_bpermute": 0, "DPP": 1, "MFMA": 1, "16-byte loads": 1, "2-byte stores": 1, "VGPRs": 8, "AGPRs": 4}
    assert {name: found[name] for name in expected} == expected
    assert figures(analyse(text.replace("\n", "\r\n").encode("utf-16"), "saved.txt")) == found


def test_tritons_lds_comes_from_the_file_beside_it(analyse, tmp_path):
    text = listing("ds_read_b128 v[0:3], v4")
    assert "asked for at launch" in str(analyse(text, "gemm.amdgcn").diagnosis)
    write_files(tmp_path, {"gemm.json": json.dumps({"shared": 65536, "num_warps": 8})})
    analysis = read(tmp_path)
    assert (analysis.diagnosis.limiter, figures(analysis)["Occupancy"]) == ("lds_occupancy", 2)


def test_a_flydsl_dump_is_read_from_its_folder(tmp_path):
    text = listing(vgprs=100).replace("amdhsa--", "amdhsa-unknown-")
    analysis = read(write_files(tmp_path, {"00_origin.mlir": "module {}", "21_final_isa.s": text}))
    assert (analysis.system, figures(analysis)["Occupancy"]) == ({"arch": "gfx942"}, 4)


def test_a_disassembly_has_unknown_registers_and_not_zero(analyse):
    code = f"0000000000001600 <sum>:\n\t{SHUFFLE}  // 000000001600: D87E0000\n\ts_endpgm  // 000000001608: BF810000\n"
    analysis = analyse(f"k.co:\tfile format elf64-amdgpu\n\nDisassembly of section .text:\n\n{code}")
    assert analysis.diagnosis.kernel == "sum"
    assert figures(analysis)["VGPRs"] is None
    assert figures(analysis)["ds_bpermute"] == 1


def test_a_disassembly_is_split_into_kernels_without_their_padding():
    first = "0000000000001600 <a>:\ns_endpgm\nv_mov_b32 v0, 0\ns_branch 65530\ns_nop 0\ns_nop 0\n"
    kernels = parse_listing(f"{first}0000000000001700 <b>:\ns_endpgm\ns_code_end\n", "k")
    assert [(kernel.name, len(kernel.code)) for kernel in kernels] == [("a", 3), ("b", 1)]


def test_the_compilers_remarks_are_read_alone(analyse):
    remarks = [
        "Function Name: tile",
        "TotalSGPRs: 29",
        "VGPRs: 46",
        "AGPRs: 0",
        "Occupancy [waves/SIMD]: 2",
        "LDS Size [bytes/block]: 32768",
    ]
    lines = [f"k.hip:2:1: remark:     {remark} [-Rpass-analysis=kernel-resource-usage]\n" for remark in remarks]
    analysis = analyse("".join(lines))
    assert (analysis.diagnosis.limiter, figures(analysis)["SGPRs"]) == ("lds_occupancy", 29)
    with pytest.raises(RatchetError, match="truncated"):
        analyse("".join(lines[:4]))


def test_a_listing_that_is_cut_anywhere_is_refused(analyse):
    lines = listing(WIDE, SHUFFLE).splitlines(keepends=True)
    for kept in range(1, len(lines)):
        with pytest.raises(RatchetError, match="truncated"):
            analyse("".join(lines[:kept]))


def test_other_files_are_left_to_other_readers(analyse):
    assert read(EXAMPLES / "hip_row_norm") is None
    assert analyse("v_x = 1\nv_y = 2\n") is None
    assert analyse("main:\n\tmovl $0, %eax\n\tret\n") is None
    assert analyse(f"We saw\n\n    {SHUFFLE}\n\nin the loop,\nand removed it.\n") is None


def test_versions_of_one_function_are_compared_only_where_the_pair_is_certain():
    def versions(*scratches):
        kernels = [parse_listing(listing(WIDE, scratch=scratch), "a")[0] for scratch in scratches]
        return [replace(kernel, name=f"conv #{number}") for number, kernel in enumerate(kernels, 1)]

    assert compare(versions(16, 32), versions(32, 16)) == "The instructions are the same."
    assert compare(versions(16, 32), versions(32, 64)) == "conv #2\n  Scratch: 16 -> 64"
    both_changed = compare(versions(16, 32), versions(48, 64), describe_new=False)
    assert both_changed.splitlines() == ["New: conv #1", "New: conv #2", "Gone: conv #1", "Gone: conv #2"]


def test_a_difference_follows_a_renamed_kernel_and_names_what_got_worse():
    before = parse_listing(listing(WIDE), "a")
    after = parse_listing(listing(WIDE, name="tiled", scratch=16), "b")
    assert compare(before, before) == "The instructions are the same."
    assert compare(before, after).startswith("tiled\n  Scratch: 0 -> 16\n  Now: It uses 16 bytes of scratch")
    assert compare(before, before + after).startswith("New: tiled\n")
    assert compare(before, before + after, describe_new=False) == "New: tiled"
