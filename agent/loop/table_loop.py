"""The loop for a tuned table: search some rows, prove them, save, and go on with the next. It needs no proposer."""

from contextlib import suppress
from functools import partial
from statistics import fmean

from ratchet.agent.iteration.budget import Budget
from ratchet.agent.iteration.errors import BudgetExceeded
from ratchet.agent.report import write_reports
from ratchet.agent.state.folder import RunFolder
from ratchet.agent.state.table import TABLE_NAME, TableState
from ratchet.agent.view import View
from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Experiment
from ratchet.tools.common.text import printable
from ratchet.tools.evaluator.interface import Evaluator
from ratchet.tools.source.checkout import is_tracked
from ratchet.tools.source.git import git
from ratchet.tools.source.repository import Repository
from ratchet.tools.tables.rows import RowResult, describe_setting
from ratchet.tools.tables.totals import table_verdict, total_timing
from ratchet.tools.tuning.rows.proving import prove_rows
from ratchet.tools.tuning.rows.table_search import TableSearch, weighted_time

from .journal import Journal

ROWS_AT_ONCE = 32  # enough to keep all cores compiling. A kill loses the search of at most this many
HYPOTHESIS = "These settings were the fastest in a search, and each row was then proved by itself."


class TableLoop:
    """Tunes the rows with the most weighted time first, and ends with one patch that has all those that were proved."""

    def __init__(
        self, *, repository: Repository, evaluator: Evaluator, journal: Journal, budget: Budget, view: View, cold: bool
    ) -> None:
        assert evaluator.table, "only a target with `table` has rows"
        self._repository = repository
        self._evaluator = evaluator
        self._table = evaluator.table
        self._journal = journal
        self._run = journal.run
        self._budget = budget
        self._view = view
        self._search = TableSearch(evaluator, repository.target.config, view.progress)
        base = self._run.commits[-1] if self._run.commits else repository.original
        self._base = evaluator.info.original.model_copy(update={"commit": base})
        self._state = self._load_state()
        self._earlier = [] if cold else self._earlier_rows()

    def run(self) -> None:
        """Tunes rows until none is left or the hours are over, and then records the patch."""
        self._begin()
        commit = self._prove()  # a resumed run may have settings that await their verdicts
        while self._untried() and not self._is_out_of_time():
            results = sorted(self._untried(), key=weighted_time, reverse=True)[:ROWS_AT_ONCE]
            mean_time = fmean(weighted_time(result) for result in self._state.rows)
            known = [result for result in self._state.rows if result.is_added] + self._earlier
            self._update(self._search.search(results, known, mean_time, self._is_out_of_time))
            commit = self._prove()
        if self._state.vendor:
            self._view.progress(f"timing {self._state.vendor}")
            self._update([self._search.beside_vendor(result) for result in self._state.rows if not result.over_vendor])
        if commit != self._base.commit:
            self._record(commit)
        if self._run.wins:
            self._run.overall = total_timing(self._state.rows)

    def _begin(self) -> None:
        """Tells the user what is to be tuned, and times each row as it is today."""
        state = self._state
        self._run.setting = self._evaluator.info.workload.model_copy(update={"shapes": self._table.facts.shapes})
        self._view.say("\n".join([f"The shapes fall into {len(state.rows)} of the table's rows.", *state.notes]))
        self._update([])
        timed = self._search.time_current([result.row for result in self._untried() if not result.current_us])
        state.notes += [f"Left out: {result.detail}" for result in timed if result.detail and result.current_us]
        self._update(timed)

    def _load_state(self) -> TableState:
        hardware = self._evaluator.info.hardware
        state = TableState.load(self._journal.folder)
        if state and not state.hardware.same_kind(hardware):
            raise RatchetError(f"the rows so far are for {state.hardware.name}; for {hardware.name}, start a new run")
        return state or TableState(
            hardware=hardware,
            table=self._table.format.name,
            notes=[
                *self._table.format.notes(partial(self._repository.read, self._base.commit)),
                f"The rows are for {describe_setting(dict(self._table.facts.platform))}.",
                *self._commit_note(),
            ],
            vendor=self._table.facts.vendor,
            rows=[RowResult(row=row, status="untried") for row in self._table.rows],
        )

    def _commit_note(self) -> list[str]:
        repo = self._repository.target.repo
        if not (repo.is_dir() and is_tracked(repo)):
            return []
        head = git(repo, "rev-parse", "--short=12", "HEAD", check=False).strip()
        return [f"The code was commit {head}, with any uncommitted changes to it."] if head else []

    def _earlier_rows(self) -> list[RowResult]:
        """Returns the rows that the runs beside this one have added to the same table, on the same kind of device."""
        rows = []
        for file in self._run.run_dir.parent.glob(f"*/{TABLE_NAME}"):
            with suppress(RatchetError, OSError):
                other = TableState.load(RunFolder(file.parent))
                if other and other.table == self._state.table and other.hardware.same_kind(self._state.hardware):
                    rows += [result for result in other.rows if result.is_added]
        return rows

    def _untried(self) -> list[RowResult]:
        return [result for result in self._state.rows if result.status == "untried"]

    def _unrecorded(self) -> list[RowResult]:
        """Returns the rows that no patch of the run has yet."""
        return [result for result in self._state.rows if not result.patch or result.patch > len(self._run.wins)]

    def _prove(self) -> str:
        commit, results = prove_rows(self._table, self._repository, self._base, self._unrecorded())
        self._update(results)
        return commit

    def _update(self, results: list[RowResult]) -> None:
        """Saves results in place of their rows' earlier ones."""
        by_key = {result.row.key: result for result in results}
        self._state.rows = [by_key.get(result.row.key, result) for result in self._state.rows]
        self._state.save(self._journal.folder)
        self._run.time_spent += self._evaluator.take_time()
        self._journal.folder.save(self._run)
        write_reports(self._journal.folder, self._run)

    def _record(self, commit: str) -> None:
        """Makes a patch of the rows in `commit`."""
        run = self._run
        number = len(run.wins) + 1
        added = [result.model_copy(update={"patch": number}) for result in self._unrecorded() if result.is_added]
        self._update(added)
        in_this_patch = [
            result if result.patch == number and result.is_added else result.model_copy(update={"status": "untried"})
            for result in self._state.rows
        ]
        assert run.setting
        experiment = Experiment(
            run=run.run_dir.name,
            iteration=number,
            parent=run.wins[-1].id if run.wins else None,
            proposer=run.proposer,
            setting=run.setting,
            base_commit=self._base.commit,
            summary=f"Tune {len(added)} of the rows of {run.setting.operator} for {self._state.hardware.name}",
            hypothesis=HYPOTHESIS,
            diff=printable(self._repository.diff(self._base.commit, commit)),
            verdict=table_verdict(in_this_patch, self._table.caveats),
        )
        log = self._evaluator.take_log()
        self._journal.apply(self._journal.write_pending(experiment, commit, [], self._repository, log))

    def _is_out_of_time(self) -> bool:
        try:
            self._budget.check_time()
        except BudgetExceeded as reason:
            self._run.note = str(reason)
            self._run.out_of_budget = True
        return self._run.out_of_budget
