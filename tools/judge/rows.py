"""Decides a verdict for each row of a table. `RowJudge._run_stages` lists the stages.

A row is checked and timed as any patch is, through the project's own look-up, in a worktree that has the new table.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from ratchet.memory.records import Pair, describe_shape
from ratchet.tools.common.errors import Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.execution.launcher import PersistentWorker, blame_candidate
from ratchet.tools.source.worktree import Worktree
from ratchet.tools.tables.coverage import distinct, other_sizes, shape_key
from ratchet.tools.tables.formats.base import TableFormat
from ratchet.tools.tables.rows import RowStatus, Sizes, describe_setting, has_setting
from ratchet.tools.tables.trials import Choice, RowClaim, RowVerdict, TrialRequest

from . import acceptance, statistics
from .batch_limits import max_calls
from .compile_ahead import AheadCompiler
from .explain import explain_verdict
from .plan import Plan
from .preflight import PreparedTarget
from .rounds import FailedWhileTimed
from .row_checks import MAX_ROW_CALLS, OriginalFails, RowChecker
from .table_probes import TableProbes, case_for
from .timing import TaskTimer

SIZES_PER_PAIR = 24  # a disturbed pair is measured again, so it should not take long
SIZING_CALLS = 2
NO_PROFILE = "torch.profiler sees no kernel, so only the look-up and the gain show that a row's kernel is launched."
STATUS_FOR_REASON: dict[str, RowStatus] = {
    "faster": "added",
    "not_faster": "not_faster",
    "inconclusive": "inconclusive",
    "regression": "regression",
    "incorrect": "incorrect",
}


@dataclass
class RowInQuestion:
    """A claim on its way through the stages."""

    claim: RowClaim
    sizes: list[Sizes] = field(default_factory=list)
    """The row's own shapes, and then the other sizes that it serves."""
    seconds: list[float] = field(default_factory=list)
    """The rough time of each size before the change."""
    pairs: list[Pair] = field(default_factory=list)
    verdict: RowVerdict | None = None

    def reject(self, rejection: Rejection) -> None:
        self.verdict = RowVerdict(status=STATUS_FOR_REASON.get(rejection.reason, "failed"), detail=str(rejection))


class RowJudge:
    """Judges the rows of one table."""

    def __init__(self, prepared: PreparedTarget, probes: TableProbes, table: TableFormat) -> None:
        self._prepared = prepared
        self._launcher = prepared.launcher
        self._probes = probes
        self._table = table
        self._checker = RowChecker(prepared)

    def judge(self, incumbent: Incumbent, commit: str, claims: list[RowClaim], among: int) -> list[RowVerdict]:
        """Returns a verdict for each claim. `among` is how many may be judged in all, in this call and others."""
        harness = self._prepared.harness
        old_tree = harness.build_incumbent(incumbent).tree
        rows = [RowInQuestion(claim) for claim in claims]
        try:
            harness.with_tree(commit, partial(self._run_stages, rows, among, old_tree))
        except Rejection as rejection:
            for row in _undecided(rows):
                row.reject(rejection)
        return [row.verdict for row in rows if row.verdict]

    def _run_stages(self, rows: list[RowInQuestion], among: int, old_tree: Worktree, new_tree: Worktree) -> None:
        # 1. The project's own look-up must find the row. It also tells which other sizes the row serves.
        self._find_sizes(_undecided(rows), old_tree, new_tree)
        if not _undecided(rows):
            return
        for tree in {tree.root: tree for tree in (self._prepared.harness.original_tree, old_tree, new_tree)}.values():
            self._compile_ahead(tree, _undecided(rows))

        # 2. The results must be right on all those sizes.
        self._check(_undecided(rows), new_tree)

        # 3. A call must launch the same kernels as the row's setting does.
        self._compare_launches(_undecided(rows), new_tree)

        # 4. Fresh pairs of processes must prove the gain, and that no other size loses.
        self._estimate_times(_undecided(rows))
        while undecided := _undecided(rows):
            self._launcher.progress(f"confirming {len(undecided)} of the rows")
            self._time_group(_first_group(undecided), among, old_tree, new_tree)

    def _find_sizes(self, rows: list[RowInQuestion], old_tree: Worktree, new_tree: Worktree) -> None:
        own_shapes = [shape for row in rows for shape in row.claim.row.shapes]
        probed = distinct(chain(own_shapes, *map(self._table.covered, own_shapes)))
        old = dict(zip(map(shape_key, probed), self._probes.look_up(old_tree, probed), strict=True))
        new = dict(zip(map(shape_key, probed), self._probes.look_up(new_tree, probed), strict=True))

        def is_served(claim: RowClaim, size: Sizes) -> bool:
            key = shape_key(size)
            is_new = has_setting(new[key], claim.setting) and not has_setting(old[key], claim.setting)
            return is_new or self._table.has_compiled_look_up

        for row in rows:
            claim = row.claim
            others = other_sizes(self._table, claim.row, partial(is_served, claim), self._probes.facts.shapes)
            row.sizes = claim.row.shapes + others
            ignored = [shape for shape in claim.row.shapes if not has_setting(new[shape_key(shape)], claim.setting)]
            if ignored:
                found = describe_setting(new[shape_key(ignored[0])] or {}) or "nothing"
                detail = f"at {describe_shape(dict(ignored[0]))}, the project's look-up finds {found}"
                row.verdict = RowVerdict(status="not_read", detail=detail)
            elif claim.proof and all(size in [timed.shape for timed in claim.proof.shapes] for size in row.sizes):
                detail = explain_verdict("faster", claim.proof, self._launcher.target.config.min_gain)
                row.verdict = RowVerdict(status="added", detail=detail, timing=claim.proof)

    def _compile_ahead(self, tree: Worktree, rows: list[RowInQuestion]) -> None:
        with closing(AheadCompiler(self._launcher, tree)) as compiler:
            compiler.find(case_for(size) for row in rows for size in row.sizes)
            compiler.compile()

    def _check(self, rows: list[RowInQuestion], new_tree: Worktree) -> None:
        with closing(PersistentWorker(self._launcher, new_tree, blame_candidate)) as candidate, closing(self._checker):
            for number, row in enumerate(rows, start=1):
                self._launcher.progress(f"checking row {number} of {len(rows)}")
                with _deciding(row):
                    for size in row.sizes:
                        self._checker.survey(size)
                    self._checker.check(candidate, row.sizes)

    def _compare_launches(self, rows: list[RowInQuestion], new_tree: Worktree) -> None:
        def launches(persistent: PersistentWorker, shape: Sizes, choice: Choice) -> list[str]:
            with persistent.in_use() as worker:
                return worker.ask("launches", list[str], case=case_for(shape), choice=choice)

        self._launcher.progress("comparing the rows' launches")
        with self._probes.fresh_worker() as trials, self._probes.fresh_worker(new_tree) as patched:
            for row in rows:
                with _deciding(row):
                    wanted = launches(trials, row.sizes[0], row.claim.setting)
                    found = launches(patched, row.sizes[0], "current")
                    if not wanted or not found:
                        self._launcher.workspace.add_caveat(NO_PROFILE)
                    elif missing := set(wanted) - set(found):
                        detail = f"the look-up finds the row, but {min(missing)} is not launched"
                        row.verdict = RowVerdict(status="not_read", detail=detail)

    def _estimate_times(self, rows: list[RowInQuestion]) -> None:
        sizes = [size for row in rows for size in row.sizes]
        requests = [TrialRequest(shape=size, choices=["current"], calls=SIZING_CALLS) for size in sizes]
        times = chain.from_iterable(self._probes.try_choices(requests))
        for row in rows:
            row.seconds = [next(times).seconds or self._prepared.original.seconds[0] for _ in row.sizes]

    def _time_group(self, rows: list[RowInQuestion], among: int, old_tree: Worktree, new_tree: Worktree) -> None:
        """Measures three more pairs for some rows, and applies the acceptance rule to each."""
        owners = [row for row in rows for _ in row.sizes]
        timer = TaskTimer(self._launcher, self._plan_for(rows), self._prepared.oracle)
        seconds = [time for row in rows for time in row.seconds]
        try:
            pairs = timer.pairs(old_tree, new_tree, seconds, acceptance.PAIRS_PER_LOOK)
        except FailedWhileTimed as rejection:
            owners[rejection.shape].reject(rejection)
            return

        min_gain = self._launcher.target.config.min_gain
        for row in rows:
            part = [index for index, owner in enumerate(owners) if owner is row]
            fresh = [_part_of(pair, part) for pair in pairs]
            row.pairs += fresh
            own_weights = row.claim.row.weights
            weights = own_weights + [0] * (len(row.sizes) - len(own_weights))  # another size may only veto
            timing = statistics.summarise(row.pairs, [dict(size) for size in row.sizes], weights)
            reason = acceptance.decide_row(timing, fresh, min_gain, among)
            if reason:
                detail = explain_verdict(reason, timing, min_gain)
                row.verdict = RowVerdict(status=STATUS_FOR_REASON[reason], detail=detail, timing=timing)

    def _plan_for(self, rows: list[RowInQuestion]) -> Plan:
        sizes = [size for row in rows for size in row.sizes]
        surveys = [self._checker.survey(size) for size in sizes]
        return replace(
            self._prepared.plan,
            shapes=[dict(size) for size in sizes],
            weights=[1] * len(sizes),
            sizes=[survey.size for survey in surveys],
            max_calls=[max_calls(survey, self._launcher.device, MAX_ROW_CALLS) for survey in surveys],
            timed_cases=[case_for(size) for size in sizes],
        )


@contextmanager
def _deciding(row: RowInQuestion) -> Iterator[None]:
    """Makes a failure inside the block that row's verdict, so that the other rows go on."""
    try:
        yield
    except Rejection as rejection:
        row.reject(rejection)
    except OriginalFails as error:
        row.verdict = RowVerdict(status="incorrect" if error.is_wrong else "failed", detail=str(error))


def _undecided(rows: list[RowInQuestion]) -> list[RowInQuestion]:
    return [row for row in rows if row.verdict is None]


def _first_group(rows: list[RowInQuestion]) -> list[RowInQuestion]:
    """Returns as many of the rows with the fewest pairs as one pair of processes should time, and at least one."""
    group: list[RowInQuestion] = []
    for row in sorted(rows, key=lambda row: len(row.pairs)):
        if group and sum(len(member.sizes) for member in [*group, row]) > SIZES_PER_PAIR:
            break
        group.append(row)
    return group


def _part_of(pair: Pair, shapes: list[int]) -> Pair:
    incumbent = [pair.incumbent[shape] for shape in shapes]
    candidate = [pair.candidate[shape] for shape in shapes]
    return Pair(incumbent=incumbent, candidate=candidate)
