import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from ratchet.agent.cli.handlers.init import init, parse_request
from ratchet.agent.setup import draft_task
from ratchet.memory.errors import RatchetError
from ratchet.tools.projects.aiter.ops import Op
from ratchet.tools.projects.aiter.recipes import RECIPES, TASK_CODE
from ratchet.tools.projects.examples import example_names
from ratchet.tools.projects.task_code import render
from ratchet.tools.target.config import load_target
from tests.scripted_server import says
from tests.support import EXAMPLES, KERNEL, TASK, commit_all, ratchet, write_files
from tests.tools.projects.test_aiter import MINIATURE

PROBLEM = """\
import torch

SHIFT = 3
batch, width = 4 * 4, 64
input_shape = (width,)
repeats = 6


class Model(torch.nn.Module):
    def __init__(self, width, repeats):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(width, width), torch.nn.LayerNorm(width)
        self.dropout, self.repeats = torch.nn.Dropout(), repeats

    def forward(self, x):
        for _ in range(self.repeats):
            y = self.norm(self.linear(x))
        return self.dropout(y) + SHIFT


def get_inputs():
    return [torch.rand(batch, *input_shape)]


def get_init_inputs():
    return [width, repeats]
"""
OPS = """\
def lookup(table, ids, *, scale=1.0, width=None):
    return table[ids][:, :width] * scale


def slowly(table, ids, *, scale, width):
    return table.index_select(0, ids)[:, :width] * scale
"""


@pytest.fixture
def make(tmp_path, capsys, monkeypatch):
    """Runs `ratchet init --json` in this process, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ratchet.agent.cli.handlers.init.torch_vendor", lambda *_: None)  # or it could capture an op

    def make(source, *, shape=(), shapes=None, dtype=None, arg=(), reference=None, **options):
        given = dict.fromkeys(("test", "python", "model", "api_base", "device")) | {"check": False} | options
        init(parse_request(str(source), shape, shapes, dtype, arg, reference), None, as_json=True, **given)
        return json.loads(capsys.readouterr().out)

    return make


def load_task(made, monkeypatch, *paths):
    """Runs a generated task.py and returns its globals, without leaving the user's modules imported."""
    for path in paths:
        monkeypatch.syspath_prepend(path)
    before = set(sys.modules)
    task = runpy.run_path(f"{made['target']}/task.py")
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in ("package", "ops"):
            del sys.modules[name]
    return task


def test_an_example_is_copied_and_nothing_is_overwritten(make, tmp_path):
    assert "ratchet run cpp_matmul" in ratchet("init", "cpp_matmul", cwd=tmp_path).stdout
    with pytest.raises(RatchetError, match="already exists"):
        make("cpp_matmul")


@pytest.mark.parametrize("name", example_names())
def test_an_example_arrives_whole(make, name):
    copy = load_target(Path(make(name)["target"]))
    source = load_target(EXAMPLES / name)
    assert (copy.config, copy.task_source) == (source.config, source.task_source)
    assert all((copy.repo / path).is_file() for path in copy.config.edit)


def test_a_kernelbench_problem_cannot_be_won_by_assuming_its_weights_or_sizes(make, tmp_path, evaluating):
    made = make(write_files(tmp_path / "level2", {"7_Norm.py": PROBLEM}) / "7_Norm.py")
    assert (made["name"], made["shapes"]) == ("level2_7_Norm", [{"batch": 16, "width": 64, "repeats": 6}])
    with evaluating(Path(made["target"])) as (repository, evaluator):
        assert set(evaluator.info.varied_keys) == {"batch", "width"}
        assert "Never varied" not in " ".join(evaluator.info.summary)

        def edited(old, new):
            return repository.commit(repository.original, {"model.py": PROBLEM.replace(old, new)})

        evaluator.check(edited("range(self.repeats)", "range(1)"))
        ignores_weights = edited("self.norm(self.linear(x))", "torch.layer_norm(self.linear(x), x.shape[1:])")
        assumes_batch = edited("linear(x)", "linear(x.view(16, -1))")
        for cheat in (ignores_weights, assumes_batch):
            assert evaluator.judge(evaluator.info.original, cheat).reason == "incorrect"


def test_a_kernelbench_model_may_move_its_weights_as_an_lstm_does_on_a_gpu(make, tmp_path, evaluating):
    moving = PROBLEM.replace(
        "        for _ in", "        self.linear.weight.set_(self.linear.weight.clone())\n        for _ in"
    )
    made = make(write_files(tmp_path, {"moving.py": moving}) / "moving.py")
    with evaluating(Path(made["target"])) as (_, evaluator):
        assert evaluator.info.reference == "fp64"
        assert "Not checked" not in " ".join(evaluator.info.summary)


def test_a_function_in_a_package_gets_the_arguments_described(make, tmp_path, monkeypatch):
    repo = commit_all(write_files(tmp_path / "repo", {"src/package/__init__.py": "", "src/package/ops.py": OPS}))
    arguments = ["bf16[words,cols]", "int64[2 * rows]<words", "scale=0.5", "width = cols"]
    made = make(f"{repo}/src/package/ops.py:lookup", arg=arguments, shape=["words=5,cols=3,rows=4"], reference="slowly")
    target = load_target(Path(made["target"]))
    assert target.repo == repo
    assert target.config.edit == ["src/package/ops.py"]
    assert target.config.env == {"PYTHONPATH": "src"}

    task = load_task(made, monkeypatch, repo / "src")
    inputs = task["make_inputs"](task["SHAPES"][0], "cpu")
    table, ids, *scalars = inputs
    assert (table.shape, table.dtype) == ((5, 3), torch.bfloat16)
    assert ids.shape == (8,)
    assert ids.max() < 5
    assert scalars == [0.5, 3]
    assert torch.equal(task["run"](*inputs), task["reference"](*inputs))


@pytest.mark.parametrize(
    ("options", "first", "count"),
    [
        ({}, {"rows": 128, "cols": 4096}, 6),
        ({"shape": ["n=7", "n=9"]}, {"n": 7}, 2),
        ({"arg": ["[m,n]"], "shape": ["n=7"]}, {"m": 128, "n": 7}, 6),
        ({"arg": ["8x1x8x3"]}, {"size0": 8, "size1": 3}, 1),
    ],
)
def test_a_function_of_one_tensor_needs_little(make, tmp_path, options, first, count):
    shapes = make(write_files(tmp_path, {"ops.py": KERNEL}) / "ops.py", **options)["shapes"]
    assert (shapes[0], len(shapes)) == (first, count)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere.py", {}, "does not exist; give FILE.py:FUNCTION"),
        ("ops.py", {}, r"it has lookup, slowly.*ops.py:lookup"),
        ("ops.py:lookup", {}, r"describe its arguments \(table, ids.*or give --model"),
        ("ops.py:lookup", {"arg": ["[a]"]}, "do not fit lookup"),
        ("ops.py:lookup", {"arg": ["[a]", "[a"]}, "--arg is '\\[a'"),
        ("ops.py:lookup", {"arg": ["[a]", "f7[a]"]}, "f7 is no dtype"),
        ("ops.py:lookup", {"arg": ["[a]", "[a]"], "shape": ["b=1"]}, "names b, but this target's sizes are a"),
        ("ops.py:lookup", {"arg": ["[a]", "[a]"], "reference": "absent"}, "--reference is absent"),
        ("broken.py", {}, "not valid Python"),
        ("problem.py", {"dtype": "fp16"}, "--dtype does not apply"),
        ("cpp_matmul", {"python": Path("ops.py")}, "no Python with torch"),
        (MINIATURE, {}, "name an op.*aiter.rms_norm"),
        (f"{MINIATURE}:absent", {}, "no op in .* is called absent"),
        (f"{MINIATURE}:narrow", {}, r"give --model(.|\n)*modules: module_rmsnorm_quant"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing(make, tmp_path, source, options, message):
    files = {"ops.py": OPS, "broken.py": "def (", "problem.py": PROBLEM}
    write_files(tmp_path, files)
    with pytest.raises(RatchetError, match=message):
        make(source, **options)
    assert {path.name for path in tmp_path.iterdir()} == files.keys()


def test_a_drafted_task_must_pass_preflight_and_is_then_frozen(make, tmp_path, server, shared_pool):
    kernel = write_files(tmp_path / "project", {"kernel.py": KERNEL.replace("(x):", "(x, gain):")}) / "kernel.py"
    right = TASK.replace("wave(x)", "wave(x, 2)")
    drafts = [right.replace("2 * torch.sin", "torch.cos"), right.replace("kernel.wave(x, 2)", "reference(x)"), right]
    server.aside_script += [says(f"Here it is.\n```python\n{draft}```") for draft in drafts]
    made = make(kernel, shape=["rows=64,cols=512"], model="openai/m", api_base=server.url)
    asked = [request["messages"][-1]["content"] for request in server.asides]
    assert "def wave(x, gain)" in asked[0]
    assert "{'rows': 64, 'cols': 512}" in asked[0]
    assert "does not match `reference`" in asked[1]
    assert "never calls wave" in asked[2]
    target = load_target(Path(made["target"]))
    assert target.task_source == f"# Drafted by openai/m.\n{right}"
    target.task_path.write_text(right.replace("64", "1"))
    with pytest.raises(RatchetError, match="changed since it was frozen"):
        load_target(target.folder)

    kernel.with_name("kernel.py").write_text(KERNEL.replace("wave(x)", "other(x, gain)"))
    server.aside_script += [says("I cannot.")] * draft_task.MAX_DRAFTS
    with pytest.raises(RatchetError, match="none of 4 drafts passed"):
        make(kernel, model="openai/m", api_base=server.url)
    assert [path.name for path in (tmp_path / "other").iterdir()] == ["task.py.rejected"]


def test_a_triton_op_is_followed_to_its_kernels_and_its_test(make, tmp_path):
    wrapper = """
from aiter.ops.triton._triton_kernels.soft import _backward, _forward as kernel
class _Softmax(Function):
    def forward(x): kernel[(1,)](x)
    def backward(x): _backward[(1,)](x)
def softmax(x): return _Softmax.apply(x)
"""
    files = {
        "aiter/jit/optCompilerConfig.json": "{}",
        "aiter/ops/triton/softmax.py": wrapper,
        "aiter/ops/triton/_triton_kernels/soft.py": "@jit\ndef _forward(x): ...\n@jit\ndef _backward(x): ...",
        "op_tests/triton_tests/test_moved.py": "from aiter.ops.triton.softmax import softmax",
        "shapes.csv": "gfx,M,N,us\ngfx942,16,512,1.5\n",
    }
    root = write_files(tmp_path / "checkout", files)
    made = make(root / "aiter/ops/triton/_triton_kernels/soft.py", shapes=root / "shapes.csv")
    assert made["edit"] == ["aiter/ops/triton/softmax.py", "aiter/ops/triton/_triton_kernels/soft.py"]
    assert made["kernels"] == ["_forward"]
    assert made["op_test"] == ["op_tests/triton_tests/test_moved.py"]
    assert made["shapes"] == [{"rows": 16, "cols": 512}]
    assert load_target(Path(made["target"])).config.env == {"AITER_TRITON_ONLY": "1"}


def test_an_aiter_op_without_a_ready_task_takes_described_arguments(make):
    made = make(f"{MINIATURE}:wide", arg=["[rows,cols]"] * 3 + ["rows", "cols", "0.1"], shape=["cols=8"])
    assert (made["modules"], made["kernels"], len(made["shapes"])) == (["module_rmsnorm"], ["rmsnorm_opus_kernel"], 6)
    assert "dtype=torch.bfloat16" in load_target(Path(made["target"])).task_source


def ready_task(name, shape):
    """Returns the globals of a task from tasks.toml, which has not imported its op."""
    source = render("aiter.py", name=name, entry="", shapes=[shape], dtype="bfloat16", body=TASK_CODE[name])
    task = {}
    exec(source, task)
    return task


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.task)
def test_a_ready_task_calls_its_op_and_has_a_reference_that_works(recipe):
    calls = []
    task = ready_task(recipe.task, dict.fromkeys(recipe.shape, 8))
    task[recipe.op.name] = lambda *arguments, **_: calls.append(arguments)
    for shape in task["SHAPES"] + task.get("HIDDEN_SHAPES", []):
        inputs = task["make_inputs"](shape, "cpu")
        task["run"](*inputs)
        assert any(argument is inputs[0] for argument in calls.pop())
        assert tree_leaves(task["reference"](*inputs))[0].dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("values", "indices", "right"),
    [
        ([5, 5], [0, 2], True),
        ([5, 5], [2, 0], True),
        ([5, 5], [0, 0], False),
        ([5, 5], [0, -1], False),
        ([5, 4.97], [0, 1], False),
    ],
)
def test_top_k_may_break_ties_but_not_cut_corners(values, indices, right):
    task = ready_task("topk", {})
    x = torch.tensor([[5, 4.97, 5]], dtype=torch.bfloat16)
    actual = (torch.tensor([values], dtype=x.dtype), torch.tensor([indices]))
    assert (task["compare"](actual, task["reference"](x.double(), 2), (x, 2)) is True) == right


@pytest.mark.parametrize(
    ("name", "fits"),
    [
        ("RMSNorm", [True, True]),
        ("triton.rms_norm", [True, False]),
        ("aiter.rms_norm", [False, True]),
        ("aiter.ops.rmsnorm.rms_norm", [False, True]),
    ],
)
def test_two_ops_of_one_name_can_be_told_apart(name, fits):
    ops = [Op.from_dotted(f"aiter.ops.{module}.rms_norm") for module in ("triton.normalization.rmsnorm", "rmsnorm")]
    assert [op.matches(name) for op in ops] == fits
