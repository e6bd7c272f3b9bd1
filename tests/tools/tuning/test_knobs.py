import ast

from ratchet.tools.tuning.by_shape import SizeRange, describe_ranges
from ratchet.tools.tuning.knobs import find_knobs, rewrite
from ratchet.tools.tuning.trials import describe

CPP = """\
#define TILE 16  // rows
#define NAME(x) 3
#define RATIO 1.5
// #define OLD 4
constexpr int kVectors = 4;
int depth = 2;
void f() { for (int block = 0; block < 4; ++block) {} }
"""
TRITON = """\
BLOCK_M = 64
EPS = 1e-5

@triton.jit
def used_kernel(x, BLOCK: tl.constexpr):
    block_start = 0
    for i in tl.range(0, 4, num_stages=2):
        pass

@triton.autotune([triton.Config({"BLOCK": 32}, num_warps=2)], key=[])
@triton.jit
def tuned_kernel(x, BLOCK: tl.constexpr):
    pass

def launch(x):  # é
    used_kernel[(1,)](
        x,
        BLOCK=128,
    )
    tuned_kernel[(1,)](x)

def unused(x):
    used_kernel[(1,)](x, BLOCK=512, num_warps=8)
"""
USED = {"launch", "used_kernel", "tuned_kernel"}


def found(files, declared=None, amd=False):
    return {(knob.name, knob.current): knob for knob in find_knobs(files, declared or {}, used=USED, amd=amd)}


def test_constants_in_c_are_found_and_variables_only_if_declared():
    assert list(found({"k.cpp": CPP})) == [("TILE", 16), ("kVectors", 4)]
    assert found({"k.cpp": CPP}, {"depth": [1, 3]})["depth", 2].values == (1, 2, 3)


def test_only_what_the_task_runs_is_tuned():
    expected = {("BLOCK_M", 64), ("BLOCK", 128), ("num_stages", 2), ("num_warps", 4), ("num_stages", 3)}
    assert set(found({"k.py": TRITON})) == expected


def test_a_constant_that_only_other_functions_read_is_left_alone():
    text = "ROWS = 4\nCOLUMNS = 8\ndef launch(x):\n    f(ROWS)\ndef other(x):\n    f(ROWS, COLUMNS)\n"
    assert set(found({"k.py": text})) == {("ROWS", 4)}
    assert ("COLUMNS", 8) in found({"k.py": text}, {"COLUMNS": [16]})
    assert ("COLUMNS", 8) in found({"k.py": text, "caller.py": "def launch(x):\n    f(k.COLUMNS)\n"})


def test_a_namesake_in_another_file_is_not_tuned():
    files = {"ops/norm.py": "def launch(x):\n    f(BLOCK=64)\n", "ops/rope.py": "def launch(x):\n    f(BLOCK=32)\n"}

    def blocks(*used):
        return {knob.current for knob in find_knobs(files, {}, used=used, amd=False)}

    assert blocks("launch", "norm.py:launch") == {64}
    assert blocks("launch", "<string>:launch") == {64, 32}  # code that ran through `exec` may come from either file


def test_waves_per_eu_is_offered_on_amd_alone():
    assert ("waves_per_eu", 0) in found({"k.py": TRITON}, amd=True)


def test_a_missing_launch_option_is_written_in_the_calls_own_style():
    knobs = found({"k.py": TRITON})
    (text,) = rewrite({"k.py": TRITON}, {knobs["num_warps", 4]: 8, knobs["BLOCK", 128]: 1024}).values()
    assert text == TRITON.replace("BLOCK=128,", "BLOCK=1024,\n        num_warps=8,")
    ast.parse(text)


def test_windows_line_endings_hide_no_knob():
    assert set(found({"k.py": "\ufeff" + TRITON.replace("\n", "\r\n")})) == set(found({"k.py": TRITON}))


def test_knobs_of_one_name_are_told_apart():
    knobs = found({"k.py": TRITON})
    setting = {knobs["num_stages", 2]: 5, knobs["num_stages", 3]: 4}
    assert describe(setting) == "num_stages=5 num_stages#2=4"
    ranges = [SizeRange(8, setting), SizeRange(64, dict.fromkeys(setting, 1))]
    assert (
        describe_ranges("m", ranges) == "num_stages=5 num_stages#2=4 up to m=8, and num_stages=1 num_stages#2=1 beyond"
    )
