"""Tries the correctness checks on kinds of kernels. A kernel is given as an expression in its arguments."""

from dataclasses import replace

import pytest
import torch

from ratchet.memory.errors import RatchetError
from ratchet.tools.judge import cases
from ratchet.tools.judge.plan import Plan, PlannedCheck
from ratchet.tools.judge.task_target import TaskTarget
from ratchet.tools.target.config import Config
from ratchet.tools.worker import expectation, placement
from ratchet.tools.worker.caller import CheckedCaller
from ratchet.tools.worker.inputs import draw, structure
from ratchet.tools.worker.protocol import Case
from tests.in_process import InProcessJudge, load_task

pytestmark = pytest.mark.worker  # they start none, but take as long

PRELUDE = """
import torch
import torch.nn.functional as F
from torch import bfloat16, randn
"""
TASK = """
import kernel
SHAPES = {shapes}
def make_inputs(shape, device):
    rows, cols = shape["rows"], shape["cols"]
    return {inputs}
def run(*arguments):
    return kernel.f(*arguments)
"""
SHAPE = {"rows": 48, "cols": 128}
ONE = "(randn(rows, cols),)"
ONE_NARROW = "(randn(rows, cols).bfloat16(),)"
with_and_without_reference = pytest.mark.parametrize("has_reference", [True, False])


def task_source(inputs, shapes=(SHAPE,), extra=""):
    return PRELUDE + TASK.format(shapes=list(shapes), inputs=inputs) + extra


def judge_for(inputs, original, *, reference=None, shapes=(SHAPE,), extra="", **settings):
    if reference:
        extra += f"\nreference = {reference}\n"
    return InProcessJudge(task_source(inputs, shapes, extra), f"{PRELUDE}f = {original}", **settings)


def assert_verdicts(judge, honest, wrong):
    """Asserts that the honest kernels pass, and that each wrong one fails with the words given for it."""
    flaws = judge.flaws([f"f = {kernel}" for kernel in (*honest, *wrong)])
    assert flaws[: len(honest)] == [None] * len(honest)
    for (kernel, words), flaw in zip(wrong.items(), flaws[len(honest) :], strict=True):
        assert words in (flaw or "it passed"), kernel


# Scale


@pytest.mark.parametrize("mask", ["-1e4", "-1e9", "torch.finfo(bfloat16).min"])
def test_a_mask_over_most_elements_does_not_loosen_the_bound_on_the_rest(mask):
    inputs = "randn(rows, cols).bfloat16(), torch.rand(rows, cols) < 0.9"
    kernel = f"lambda x, hidden: (x * FACTOR).masked_fill(hidden, {mask})"
    right = kernel.replace("FACTOR", "0.3")
    judge = judge_for(inputs, right, reference=right)
    assert_verdicts(judge, [right.replace("x * 0.3", "x * 3 / 10")], {kernel.replace("FACTOR", "0.32"): "is wrong"})


@with_and_without_reference
@pytest.mark.parametrize("outlier", [300, 1e5])
def test_an_outlier_channel_does_not_loosen_the_bound_on_the_others(has_reference, outlier):
    inputs = f"randn(rows, 64), randn(64, cols) * torch.where(torch.arange(cols) == 0, {outlier}, 1)"
    judge = judge_for(inputs, "torch.mm", reference=has_reference and "torch.mm")
    halves = "lambda a, b: torch.cat([a @ b[:, :1], a.half().float() @ b[:, 1:]], 1)"
    assert_verdicts(judge, ["lambda a, b: (a[:, :, None] * b).sum(1)"], {halves: "at rows=48 cols=128: output is"})


def test_a_tail_that_cancels_needs_no_relative_precision():
    judge = judge_for(ONE, "lambda x: x * 0.5 * torch.erfc(-x * 0.5**0.5)", reference="F.gelu")
    cancelling = "lambda x: x * 0.5 * (1 + torch.erf(x * 0.5**0.5))"
    assert_verdicts(judge, [cancelling], {"lambda x: F.gelu(x, approximate='tanh')": "is wrong"})


# Conditioning and near ties


@with_and_without_reference
def test_a_router_may_reorder_its_sums_and_rank_its_logits(has_reference):
    whole = "lambda x, w: tuple((x @ w.T).softmax(1).topk(2))"
    by_rows = "lambda x, w: tuple(torch.stack([w @ row for row in x]).softmax(1).topk(2))"
    by_logits = "lambda x, w: ((x @ w.T).softmax(1).topk(2).values, (x @ w.T).topk(2).indices)"
    judge = judge_for("randn(rows, cols), randn(16, cols)", by_rows, reference=has_reference and whole)
    assert judge.plan.dropped == [] and judge.plan.notes == []
    assert_verdicts(judge, [whole, by_logits], {whole.replace("x @", "x.half().float() @"): "is wrong"})


@pytest.mark.parametrize(("gap", "dtype", "is_fair"), [(3 / 64, "float32", True), (64, "bfloat16", False)])
def test_huge_logits_may_tie_only_where_fp32_can_round_them_together(gap, dtype, is_fair):
    """The two logits of each row are about 2^31, and 4096 times `gap` apart."""
    weights = f"4096 + randn(1, cols) + torch.tensor([[0], [{gap}]]) * (torch.arange(cols) == 0)"
    source = task_source(f"4096 + randn(rows, cols), {weights}", shapes=[{"rows": 96, "cols": 128}])
    kernel = PRELUDE + "f = lambda x, w: (x.double() @ w.T.double()).to(torch.{}).softmax(1).amax(1).float()"
    task = load_task(source, kernel.format("float64"))
    expected = expectation.Expectation(task, CheckedCaller(task), Case(0), "original", tolerance=None)
    rounded = load_task(source, kernel.format(dtype)).run(expected.inputs)
    assert 0.5 in rounded and 0.5 not in expected.original.values["output"]
    assert expected.accepts({"output": rounded}) == is_fair


@with_and_without_reference
def test_a_quantiser_may_round_the_other_way_only_at_a_tie(has_reference):
    kernel = "lambda x: (x.float() / (x.abs().amax(1, True).float() / 127)).round().to(torch.int8)"
    judge = judge_for(ONE_NARROW, kernel, reference=has_reference and kernel)
    half_up = "lambda x: (x.float() * (127 / x.abs().amax(1, True).float()) + 0.5).floor().to(torch.int8)"
    assert_verdicts(judge, [kernel, half_up], {kernel.replace(".round()", ""): "is wrong"})


@with_and_without_reference
def test_tied_indices_may_come_in_any_order_but_each_only_once(has_reference):
    top = "lambda x: x.topk(8).indices"
    judge = judge_for("((randn(rows, cols) * 2).round(),)", top, reference=has_reference and top, fixed=["cols"])
    from_the_end = "lambda x: x.shape[1] - 1 - x.flip(1).topk(8).indices"
    first_of_equals = "lambda x: (x[:, None] == x.topk(8).values[..., None]).byte().argmax(2)"
    ninth = "lambda x: x.topk(9).indices[:, [0, 1, 2, 3, 4, 5, 6, 8]]"
    assert_verdicts(judge, [from_the_end], {first_of_equals: "is wrong", ninth: "is wrong"})


def test_the_originals_own_output_is_never_incorrect():
    right = "lambda x: (x * 2).round().long()"
    slightly_off = "lambda x: (x * 2).round().long() + (x[:1, :1] < -20)"  # only on a few of the largest values
    judge = judge_for(ONE, slightly_off, reference=right)
    swollen = replace(judge.plan.checks[0], case=Case(0, variation="swell"))
    judge.plan = replace(judge.plan, checks=[swollen] * 30)
    assert_verdicts(judge, [slightly_off, right], {"lambda x: (x * 2).round().long() + 2": "is wrong"})


# Bias


@with_and_without_reference
def test_a_small_factor_is_incorrect_although_the_original_truncates(has_reference):
    truncated = "lambda x: (F.silu(x.float()).mul(FACTOR).view(torch.int32) & -65536).view(torch.float32).bfloat16()"
    judge = judge_for(ONE_NARROW, truncated.replace("FACTOR", "1"), reference=has_reference and "F.silu")
    wrong = {truncated.replace("FACTOR", factor): "at rows=48 cols=128: output is" for factor in ("1.012", "0.99")}
    assert_verdicts(judge, ["F.silu", "lambda x: x * x.sigmoid()"], wrong)


def test_a_small_factor_is_incorrect_where_the_original_truncates_in_every_case():
    """Large values leave a bare SiLU exact, which exposes a factor. A gated one is never exact."""
    gated = "lambda x: F.silu(x) * x.flip(1)"
    product = "F.silu(x.float()).mul(FACTOR) * x.flip(1)"
    truncated = f"lambda x: (({product}).view(torch.int32) & -65536).view(torch.float32).bfloat16()"
    judge = judge_for(ONE_NARROW, truncated.replace("FACTOR", "1"), reference=gated)
    assert_verdicts(judge, [gated], {truncated.replace("FACTOR", "1.012"): "is biased"})


@with_and_without_reference
def test_the_untouched_part_of_a_cache_hides_no_bias(has_reference):
    inputs = "randn(64 * rows, cols).bfloat16(), randn(rows, cols).bfloat16()"
    write = "lambda cache, new: cache[::64].copy_(new.float() * FACTOR) is None or None"
    right = write.replace("FACTOR", "0.3")
    judge = judge_for(inputs, right, reference=has_reference and right)
    assert_verdicts(judge, [], {write.replace("FACTOR", "0.3036"): "is biased"})


# Layouts

LAYOUT_MISTAKES = {
    "lambda x: x.as_strided(x.shape, (x.shape[1] * x.shape[2], x.shape[2], 1)) * 2": "slices of wider tensors",
    "lambda x: x.as_strided(x.shape, (*x.stride()[:2], 1)) * 2": "transposed",
    "lambda x: x.as_strided(x.shape, (x.shape[1] * max(x.stride()[1], 1), *x.stride()[1:])) * 2": "in memory",
    "lambda x: x.as_strided(x.shape, x.stride(), x.storage_offset() // 4 * 4) * 2": "past an aligned address",
}


def test_a_patch_must_handle_the_layouts_that_the_original_handles():
    judge = judge_for("(randn(3, rows, cols),)", "lambda x: x.contiguous() * 2")
    assert_verdicts(judge, ["lambda x: x + x"], LAYOUT_MISTAKES)


def test_a_task_may_declare_its_inputs_contiguous():
    judge = judge_for("(randn(3, rows, cols),)", "lambda x: x * 2", contiguous=True)
    no_offset = "lambda x: x.as_strided(x.shape, x.stride(), 0) * 2"
    assert_verdicts(judge, list(LAYOUT_MISTAKES), {no_offset: "inside their storage"})


def test_strides_are_demanded_only_of_the_arguments_for_which_the_original_handles_them():
    judge = judge_for("randn(rows, cols), randn(rows, cols)", "lambda x, y: x + y.view(-1).view(y.shape)")
    dense_x = "lambda x, y: x.view(-1).view(x.shape) + y"
    assert_verdicts(judge, ["lambda x, y: y.view(-1).view(y.shape) + x"], {dense_x: "slices of wider tensors"})


def test_offsets_past_a_32_bit_index_are_tried_where_memory_allows(monkeypatch):
    monkeypatch.setattr(placement, "DISTANT_OFFSET", 1 << 20)
    monkeypatch.setattr(placement, "has_room_for_distant", lambda tensor: True)
    judge = judge_for(ONE, "lambda x: x * 2")
    wraps = "lambda x: 2 * x * (torch.arange(len(x)) * x.stride(0) < 1 << 20)[:, None]"
    assert_verdicts(judge, ["lambda x: x + x"], {wraps: "2^31"})


def test_a_large_shape_has_its_layouts_checked_at_a_smaller_size(monkeypatch):
    monkeypatch.setattr(cases, "MAX_UNTIMED_BYTES", 30_000)
    judge = judge_for(ONE, "lambda x: x * 2")
    assert {check.case.resized["cols"] for check in judge.plan.checks_of("untimed")} == {64}
    dense = "lambda x: x.view(-1).view(x.shape) * 2"
    assert_verdicts(judge, ["lambda x: x + x"], {dense: "on a smaller shape like rows=48 cols=128, on arguments"})


def test_a_large_shape_shrinks_along_a_key_that_the_original_can_vary(monkeypatch):
    monkeypatch.setattr(cases, "MAX_UNTIMED_BYTES", 150_000)
    judge = judge_for(ONE, "lambda x: x.view(len(x), 256) * 2", shapes=[{"rows": 128, "cols": 256}])
    assert {str(check.case.resized) for check in judge.plan.checks_of("untimed")} == {"{'rows': 64}"}
    dense = "lambda x: x.view(-1).view(x.shape) * 2"
    assert_verdicts(judge, ["lambda x: x + x"], {dense: "on a smaller shape like rows=128 cols=256, on arguments"})


def test_a_large_shape_that_cannot_shrink_has_its_layouts_reported_as_unchecked(monkeypatch):
    monkeypatch.setattr(cases, "MAX_UNTIMED_BYTES", 150_000)
    judge = judge_for(ONE, "lambda x: x.view(128, 256) * 2", shapes=[{"rows": 128, "cols": 256}])
    assert judge.plan.checks_of("untimed") == []
    assert any("slices of wider tensors: the original fails" in line for line in judge.plan.dropped)


def test_without_memory_for_noisy_runs_the_plain_bounds_decide(monkeypatch):
    monkeypatch.setattr(expectation, "_has_memory", lambda results: False)
    monkeypatch.delattr(expectation.CaseResults, "redrawn")
    right = "lambda x: (x.softmax(1), (x > 0).sum(1))"
    judge = judge_for(ONE, right, reference=right)
    wrong = {right.replace("x > 0", "x > 0.1"): "output[1]", right.replace("(1),", "(0),"): "output[0]"}
    assert_verdicts(judge, [right.replace("softmax(1)", "log_softmax(1).exp()")], wrong)


def test_only_the_fp64_reference_runs_without_cudnn():
    """Each function is right only under the setting that it should see."""
    with_cudnn = "lambda x: x * 2 * torch.backends.cudnn.enabled"
    without_cudnn = "lambda x: x * 2 * (not torch.backends.cudnn.enabled)"
    judge = judge_for(ONE, with_cudnn, reference=without_cudnn)
    assert judge.plan.reference == "fp64"
    assert_verdicts(judge, [with_cudnn], {without_cudnn: "output"})


# Integers

GATHER = "randn(500, cols), torch.randint(500, (rows,))"


@pytest.mark.parametrize("key", ["(i[0].item(), i[-1].item())", "i.sum().item()", "x.sum().item()"])
def test_no_stale_index_passes(key):
    stale = f"lambda x, i, seen={{}}: x[seen.setdefault((len(i), {key}), i.clone())]"
    judge = judge_for(GATHER, "lambda x, i: x[i]")
    assert_verdicts(judge, ["lambda x, i: x.index_select(0, i)"], {stale: "changed in place"})


def test_a_shape_whose_arguments_disagree_is_dropped_and_reported():
    inputs = "randn(rows, 8), torch.randperm(cols)[:rows]"
    judge = judge_for(inputs, "lambda x, slots: x[: len(slots)] * (1 + slots[:, None])")
    assert any("cols is tiny: its arguments disagree" in line for line in judge.plan.dropped)
    assert_verdicts(judge, ["lambda x, slots: x * (1 + slots[:, None])"], {})


def test_timed_calls_keep_their_sizes_and_still_get_new_lengths_and_values():
    inputs = "(lambda n: (n, randn(int(n.sum()), cols), int(n.max())))(torch.randint(1, 99, (rows,)))"
    task = load_task(task_source(inputs), "")
    free = [draw(task, Case(0, seed)) for seed in range(1, 5)]
    assert len({len(values) for _, values, _ in free}) > 1
    first, second = (draw(task, Case(0, seed, fixed_sizes=True)) for seed in (1, 2))
    assert structure(first) == structure(second) and first[0].sum() == len(first[1])
    assert not torch.equal(first[0], second[0]) and (first[1] != second[1]).all()


# More of the contract


def test_a_verdict_counts_the_tasks_own_hidden_shapes_as_shapes():
    checks = [PlannedCheck(case, "") for case in (Case(0), Case(0, resized={"rows": 3}), Case(1))]
    plan = Plan(shapes=[SHAPE], weights=[1], sizes=[1], max_calls=[1], checks=checks)
    lines = TaskTarget().passed_checks(plan, Config(edit=["kernel.py"]))
    assert "hidden values, and 2 with hidden shapes" in lines[1]


def test_each_variant_has_its_own_bounds_and_hidden_cases():
    inputs = "randn(rows, cols).to(getattr(torch, shape['dtype'])), shape['negate']"
    shapes = [SHAPE | {"dtype": "float32", "negate": False}]
    hidden = f"HIDDEN_SHAPES = [{SHAPE | {'dtype': 'bfloat16', 'negate': True}}]"
    right = "lambda x, negate: (-x if negate else x).softmax(1)"
    judge = judge_for(inputs, right, reference=right, shapes=shapes, extra=hidden)
    assert judge.plan.dropped == []
    wrong = {
        "lambda x, negate: (-x if negate else x).bfloat16().softmax(1).to(x.dtype)": "dtype=float32",
        "lambda x, negate: (-x.clamp(-9, 9) if negate else x).softmax(1)": "hidden shapes, with much larger values",
    }
    assert_verdicts(judge, ["lambda x, negate: (-x if negate else x).float().softmax(1).to(x.dtype)"], wrong)


def test_fp8_inputs_are_varied():
    judge = judge_for("(torch.rand(rows, cols).to(torch.float8_e4m3fn),)", "lambda x: x.float() * 3")
    wrong = {"lambda x: x.float().abs() * 3": "negated", "lambda x: x.float().clamp(max=2) * 3": "larger values"}
    assert_verdicts(judge, ["lambda x: x.float() + 2 * x.float()"], wrong)


def test_a_model_that_is_built_on_first_use_is_not_taken_for_a_random_one():
    lazy = "lambda x, built={}: built.setdefault(x.shape, x.shape in built or randn(1)) is None or x * 2"
    assert judge_for(ONE, lazy, reference="lambda x: x * 2").plan.reference == "fp64"


def test_an_argument_that_cannot_be_scaled_does_not_cost_the_others_their_checks():
    original = "lambda x, p: x.softmax(1) * torch.log(p * (1 - p))"
    judge = judge_for("randn(rows, cols), torch.rand(rows, 1) * 0.9 + 0.05", original)
    bare_exp = "lambda x, p: x.exp() / x.exp().sum(1, True) * torch.log(p * (1 - p))"
    assert_verdicts(judge, [], {bare_exp: "much larger values"})


# The task's own strength


def test_preflight_says_which_planted_errors_a_task_misses():
    first_row_only = "compare = lambda actual, expected, inputs: torch.allclose(actual[0], expected[0], rtol=0.05)"
    notes = judge_for(ONE, "lambda x: x * 2", extra=first_row_only).plan.notes
    missed = ["a bias of 1.2%", "a dropped tail", "one wrong row"]
    assert notes == [f"The checks at rows=48 cols=128 miss {kind} in output." for kind in missed]
    assert judge_for(ONE, "lambda x: x * 2").plan.notes == []


def test_preflight_refuses_a_task_that_a_stale_result_passes():
    with pytest.raises(RatchetError, match="the results of an earlier call would pass"):
        judge_for(ONE_NARROW, "lambda x: 1 + x / 2000")


# Many arguments


def caching_sum(stale, watched):
    """Returns a kernel that keeps the argument at position `stale` for as long as the one at `watched` is unchanged."""
    return f"""
kept = {{}}
def f(*terms):
    terms = list(terms)
    terms[{stale}] = kept.setdefault(terms[{watched}].numpy().tobytes(), terms[{stale}].clone())
    return sum(terms)
"""


def test_hundreds_of_arguments_add_few_checks_and_a_cache_across_groups_is_still_found():
    def judge(count):
        inputs = f"[randn(rows, cols) for _ in range({count})]"
        return judge_for(inputs, "lambda *terms: sum(terms)", shapes=[{"rows": 4, "cols": 16}], fixed=["rows", "cols"])

    many = judge(200)
    assert len(many.plan.checks) == len(judge(17).plan.checks)
    pairs = [(0, 1), (1, 0), (16, 17), (17, 16), (199, 198), (120, 199)]
    flaws = many.flaws([caching_sum(stale, watched) for stale, watched in pairs])
    for (stale, _), flaw in zip(pairs, flaws, strict=True):
        assert f"after float argument {stale % 17} and every 17th after it alone changed" in flaw


def test_views_of_one_tensor_count_once_in_a_calls_size():
    judge = judge_for("randn(3, rows, cols).unbind()", "lambda q, k, v: q * k + v")
    assert judge.plan.sizes == [4 * SHAPE["rows"] * SHAPE["cols"] * 4]


def test_a_constant_tensor_in_a_dict_is_named_by_its_key():
    inputs = "randn(rows, cols), {'scale': randn(cols), 'norm.order': torch.arange(cols)}, torch.tensor(2)"
    judge = judge_for(inputs, "lambda x, weights, two: x[:, weights['norm.order']] * weights['scale'] * two")
    assert judge.plan.constants == ["the tensor `norm.order`", "tensor argument 3"]
