"""Tests the strategy on made-up verdicts, over a real repository and history."""

from types import SimpleNamespace

import pytest

from ratchet.agent.iteration.errors import Exhausted
from ratchet.agent.iteration.starting_point import StartingPoint
from ratchet.agent.search import heuristics
from ratchet.agent.search.recall import experiments_for_brief
from ratchet.agent.search.strategy import SearchOptions, Strategy
from ratchet.memory.history import History
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.source.patching import apply_diff
from tests.fake_evaluator import FakeEvaluator
from tests.memory.support import tried
from tests.support import diff

SOURCE = "".join(f"{name} = 1\n# between {name}\n" for name in ("A", "B", "C", "BLOCK"))


def change(name, old=1, new=2):
    return diff(f"{name} = {old}", f"{name} = {new}", text=SOURCE.replace(f"{name} = 1", f"{name} = {old}"))


def miss(name, **fields):
    return tried(name, "inconclusive", 1.008, diff=change(name), **fields)


@pytest.fixture
def repository(make_repository):
    return make_repository({"kernel.py": SOURCE})


@pytest.fixture
def evaluator(repository):
    """A fake on the workload that `tried` gives its experiments."""
    evaluator = FakeEvaluator(repository)
    evaluator.info = evaluator.info.model_copy(update={"workload": tried("").setting})
    return evaluator


@pytest.fixture
def original(repository):
    return Incumbent(commit=repository.original, seconds=[1e-3])


@pytest.fixture
def make_strategy(repository, evaluator, history):
    return lambda **options: Strategy(repository, evaluator, history, SearchOptions(**options))


def patched(repository, incumbent, patch):
    return incumbent.model_copy(update={"commit": apply_diff(repository, incumbent.commit, patch)})


@pytest.fixture
def history(home):
    history = History(home, lambda _: None)
    history.nearest = lambda *_: {}
    return history


def played(start, reason, speedup=None, **fields):
    return tried("start", reason, speedup, diff=start.patch, origin=start.origin, builds_on=start.builds_on, **fields)


def test_a_warm_start_follows_the_best_run_and_leaves_out_what_it_must(make_strategy, repository, original, history):
    refused = tried("refused", speedup=9, diff=change("B"), run="w")
    history.store.add(
        tried("second", speedup=2, diff=change("A", 2, 3), run="best", iteration=2),
        tried("first", speedup=2, diff=change("A"), run="best", iteration=1),
        tried("weaker", speedup=3, diff=change("A", 1, 5), run="worse"),
        tried("imported", speedup=99, diff=change("C"), imported=True),
        tried("refused elsewhere", speedup=9, diff=change("B"), run="x"),
        *(refused, refused.corrected(objection="No")),
    )
    strategy = make_strategy()
    incumbent = original
    run = []
    order = []
    while (start := strategy.choose(incumbent, run)).automatic:
        run.append(played(start, "faster", 2))
        order.append(start.sources[0].summary)
        incumbent = patched(repository, incumbent, start.patch)
    assert order == ["first", "second"]
    assert make_strategy(run_imported=True).choose(original, []).sources[0].summary == "imported"
    assert make_strategy(cold=True).choose(original, []) == StartingPoint()
    assert make_strategy(enabled=False).choose(original, []) == StartingPoint()


@pytest.mark.parametrize(("edit", "is_tried"), [(("return 1", "return 10"), True), (("return 2", "return 20"), False)])
def test_another_operators_patch_is_tried_only_if_it_touches_code_that_runs(make_repository, history, edit, is_tried):
    source = "def wave():\n    return 1\n\n\ndef neighbour():\n    return 2\n"
    repository = make_repository({"kernel.py": source})
    history.store.add(tried("won", speedup=2, diff=diff(*edit, text=source), operator="neighbour"))
    strategy = Strategy(repository, FakeEvaluator(repository), history, SearchOptions())
    assert strategy.choose(Incumbent(commit=repository.original, seconds=[1e-3]), []).automatic == is_tried


def test_a_warm_start_that_fails_is_not_tried_again_after_a_resume(make_strategy, original, history):
    history.store.add(*(tried("same", speedup=2, diff=change("A"), run=run) for run in "xy"))
    start = make_strategy().choose(original, [])
    assert start.automatic
    assert make_strategy().choose(original, [played(start, "inconclusive")]) == StartingPoint()


def test_near_misses_are_combined_once_even_across_runs(make_strategy, original, history):
    history.record(miss("A"))
    strategy = make_strategy()
    run = [tried("noise", "not_faster", 1.001, diff=change("BLOCK"))]
    assert not strategy.choose(original, run).automatic
    run += [miss("B")]
    start = strategy.choose(original, run)
    assert start.origin == "near_misses" and "+A = 2" in start.patch and "+B = 2" in start.patch
    assert strategy.has_automatic_start(original, run) and not strategy.choose(original, run, busy=[start]).automatic
    run += [played(start, "incorrect")]
    assert not strategy.has_automatic_start(original, run) and not strategy.choose(original, run).automatic
    start = strategy.choose(original, [*run, miss("C")])
    assert [source.summary for source in start.sources] == ["C", "A"]


def test_near_misses_that_clash_are_not_combined(make_strategy, original):
    run = [miss("A"), tried("other", "inconclusive", 1.009, diff=change("A", 1, 7))]
    assert make_strategy().choose(original, run) == StartingPoint()


def test_a_restructuring_gets_three_iterations_and_outlives_a_broken_step(make_strategy, evaluator, original):
    strategy = make_strategy()
    run = [tried("a", "not_faster", 0.8, diff=change("A"))]
    assert strategy.choose(original, run) == StartingPoint()
    restructured = tried("b", "not_faster", 0.8, diff=change("B"), restructuring=True)
    run.append(restructured)
    for left in (3, 2, 1):
        start = strategy.choose(original, run)
        assert (start.sources, start.iterations_left, start.automatic) == (
            [restructured],
            left,
            False,
        ) and "+B = 2" in start.patch
        assert strategy.choose(original, run, busy=[start]).origin == "incumbent"
        run += [played(start, "incorrect", restructuring=True)]
    assert strategy.choose(original, run).origin == "incumbent" and not evaluator.judged
    for reason in ("faster", "not_faster"):
        assert heuristics.restructuring([restructured, played(start, reason, 1.0)]) == (None, 0)


def test_a_design_is_tried_again_until_it_has_been_timed(make_strategy, original):
    strategy = make_strategy(designs=3)
    run = [tried("won", speedup=2), tried("a bug", "build_failed", None)]
    start = strategy.choose(original, run)
    assert start.design == 2 and strategy.choose(original, run, busy=[start]).design == 3
    assert strategy.choose(original, [*run, tried("slower", "not_faster", 0.5), tried("won", speedup=2)]).design == 0


def test_each_direction_gets_three_tries_and_each_conversation_looks_elsewhere():
    failures = [tried("x", "not_faster")] * 21
    directions = [heuristics.direction(failures[:count], []) for count in range(21)]
    assert directions == [direction for direction in ("", *heuristics.DIRECTIONS) for _ in range(3)]
    assert [count for count in range(10) if heuristics.is_restart(failures[:count])] == [3, 6, 9]
    assert heuristics.direction([*failures, tried("win")], []) == ""
    assert heuristics.direction([], ["", second := heuristics.direction([], [""])]) not in ("", second)


@pytest.mark.parametrize(
    ("roofline_us", "size", "stops"),
    [(970, 1 << 30, True), (900, 1 << 30, False), (1100, 1 << 30, False), (None, 1 << 30, False), (970, 4096, False)],
)
def test_a_run_stops_only_at_a_roofline_that_bounds_it(make_strategy, evaluator, original, roofline_us, size, stops):
    evaluator.info = evaluator.info.model_copy(update={"sizes": [size]})
    run = [tried("x", "not_faster")]
    assert make_strategy().choose(original, [], [], [roofline_us]) == StartingPoint()
    assert make_strategy(past_roofline=True).choose(original, run, [], [roofline_us]) == StartingPoint()
    if stops:
        with pytest.raises(Exhausted, match="roofline: every shape runs at 97%"):
            make_strategy().choose(original, run, [], [roofline_us])
    else:
        assert make_strategy().choose(original, run, [], [roofline_us]) == StartingPoint()


@pytest.mark.parametrize(
    ("rooflines_us", "share"), [([0.94, 1, 1, 1], 0.94), ([0.94, 0.94, 0.94, 0.94], None), ([0.89, 1, 1, 1], None)]
)
def test_one_shape_a_little_short_of_its_roofline_does_not_keep_a_run_going(rooflines_us, share):
    assert heuristics.share_of_roofline([1e-6] * 4, rooflines_us, None) == pytest.approx(share)


@pytest.mark.parametrize(
    ("reasons", "recalled"),
    [
        (["incorrect"], True),
        (["not_faster"], True),
        (["faster"], False),
        (["inconclusive"], False),
        (["timeout"], False),
        (["timeout", "timeout"], True),
        (["not_faster", "faster"], False),
    ],
)
def test_which_verdicts_are_answered_from_history(make_strategy, repository, original, history, reasons, recalled):
    verdicts = make_strategy().verdicts
    draft = apply_diff(repository, original.commit, change("A"))
    known = {"fingerprint": verdicts.judge(original, draft).fingerprint}
    earlier = [tried("x", reason, verdict=known) for reason in reasons]
    history.store.add(*earlier)
    assert verdicts.judge(original, draft).recalled == (earlier[-1].id if recalled else None)
    assert make_strategy(cold=True).verdicts.known_rejection(original, draft) is None


def test_no_verdict_comes_from_another_device_source_or_history(
    make_strategy, repository, evaluator, original, history
):
    verdicts = make_strategy().verdicts
    draft = apply_diff(repository, original.commit, change("A"))
    known = {"fingerprint": verdicts.judge(original, draft).fingerprint}
    history.record(tried("forged", "incorrect", verdict=known, imported=True))
    assert verdicts.known_rejection(original, draft) is None
    history.record(tried("own", "incorrect", verdict=known))
    assert verdicts.known_rejection(patched(repository, original, change("B")), draft) is None

    other_toolchain = tried("", hardware={"toolchain": {"torch": "9"}}).setting
    for owner, name, other in [
        (evaluator, "info", evaluator.info.model_copy(update={"workload": other_toolchain})),
        (repository, "target", SimpleNamespace(task_source="another", config=repository.target.config)),
    ]:
        assert verdicts.known_rejection(original, draft)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, other)
            assert verdicts.known_rejection(original, draft) is None


def test_the_tuner_is_hinted_where_a_related_run_ended(make_strategy, original, history):
    other = {"setting": {"operator": "other"}, "run": "r"}
    history.store.add(
        tried("Set BLOCK", diff="+#define BLOCK 64\n+#define ABSENT 3", iteration=1, **other),
        tried("Set BLOCK", diff="-#define BLOCK 64\n+#define BLOCK 256", iteration=2, **other),
        tried("Set BLOCK", diff="+BLOCK = 7", imported=True),
        tried("Set BLOCK", diff="+BLOCK = 9", hardware={"device": "cuda"}),
    )
    assert make_strategy().hints(original) == [{"block": 256}]


def test_a_brief_gets_three_cards_with_a_win_a_failure_and_a_reviewers_word(evaluator, history):
    history.store.add(*(tried(f"win {n}", diff=f"+{n}") for n in range(5)), tried("failure", "incorrect"))
    history.record(tried("this run's", "not_faster", run="now"))
    earlier = history.store.get([7])

    def cards():
        return [one.summary.split()[0] for one in experiments_for_brief(history, evaluator.info.workload, "", earlier)]

    assert cards() == ["win", "failure", "win"]
    history.record(tried("refused").corrected(objection="Unreadable"))
    assert cards() == ["refused", "win", "failure"]


def test_a_brief_recalls_related_operators_and_otherwise_nothing(evaluator, history):
    gpu = {"device": "cuda", "arch": "sm_90"}
    for summary, operator, hardware in [
        ("attention", "flash_attention", gpu),
        ("norm", "layer_norm", gpu),
        ("norm on a CPU", "layer_norm", {}),
    ]:
        history.record(tried(summary, setting={"operator": operator}, hardware=hardware))

    def recalled(operator):
        workload = tried("", setting={"operator": operator}, hardware=gpu).setting
        return [one.summary for one in experiments_for_brief(history, workload, "underfilled", [])]

    assert recalled("moe_align_block_size") == []
    assert recalled("rms_norm") == ["norm"]
    assert recalled("pa_decode") == ["attention"]
