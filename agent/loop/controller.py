"""The loop: brief a proposer, let the evaluator judge its draft, keep what is proved, and remember everything."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ratchet.agent.iteration.budget import Budget
from ratchet.agent.iteration.errors import BudgetExceeded, Exhausted, is_worth_retrying
from ratchet.agent.iteration.iteration import Iteration
from ratchet.agent.iteration.main_thread import MainThread
from ratchet.agent.iteration.remaining import IterationTimes
from ratchet.agent.iteration.repair import RepairTarget
from ratchet.agent.iteration.submitted import take_submitted
from ratchet.agent.iteration.transcript import Transcript
from ratchet.agent.proposers.base import Proposer
from ratchet.agent.report import write_reports
from ratchet.agent.search.brief import BriefWriter
from ratchet.agent.search.strategy import SearchOptions, Strategy
from ratchet.agent.state.folder import iteration_name, log_error
from ratchet.agent.state.settings import Settings
from ratchet.agent.view import View
from ratchet.memory.errors import RatchetError
from ratchet.memory.notes.library import Library
from ratchet.memory.records import Experiment, Verdict
from ratchet.prompts.notes import load_library
from ratchet.tools.common.errors import HarnessError, Rejection
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.common.redaction import redact
from ratchet.tools.common.stopwatch import TimeSpent
from ratchet.tools.evaluator.diagnose import diagnose
from ratchet.tools.evaluator.interface import Evaluator
from ratchet.tools.source.repository import Repository
from ratchet.tools.toolbox import TOOLS
from ratchet.tools.toolbox.context import ToolContext
from ratchet.tools.tuning.tuner import Tuner

from .experiment import make_experiment, with_review_notes
from .journal import Journal
from .numbering import OpenIterations

TRIES_BEFORE_FIRST_VERDICT = 3  # until then, a fault is more likely to be permanent
TRIES = 10


class Controller:
    """Runs the iterations of one run. It owns the repository and the incumbent, and measures only through `evaluator`.

    Each conversation has a thread, on which its proposer works. Everything else happens on the main thread.
    """

    def __init__(
        self,
        *,
        repository: Repository,
        evaluator: Evaluator,
        proposer: Proposer,
        journal: Journal,
        budget: Budget,
        settings: Settings,
        search: SearchOptions,
        view: View,
    ) -> None:
        self._repository = repository
        self._evaluator = evaluator
        self._proposer = proposer
        self._journal = journal
        self._budget = budget
        self._view = view
        self._run = journal.run
        self._folder = journal.folder
        self._strategy = Strategy(repository, evaluator, journal.history, search)
        self._notes = Library() if "search_notes" in settings.without else load_library(view.say)
        self._briefs = BriefWriter(repository, evaluator, journal.history, self._notes, budget, settings)
        self._tools = {name: tool for name, tool in TOOLS.items() if name not in settings.without}
        self._tuner = Tuner(repository, evaluator, lambda: self._strategy.hints(self.incumbent()), view.progress)
        self._open = OpenIterations(journal.folder, journal.run)
        self._main_thread = MainThread()
        self._last_times: IterationTimes | None = None

    def incumbent(self) -> Incumbent:
        """Returns the run's last accepted commit, or the original."""
        return self._incumbent_after(len(self._run.commits))

    def _incumbent_after(self, patches: int) -> Incumbent:
        """Returns the version that has this many of the run's patches."""
        if not patches:
            return self._evaluator.info.original
        timing = self._run.wins[patches - 1].verdict.timing
        assert timing, "an accepted verdict has a timing"
        return Incumbent.from_timing(self._run.commits[patches - 1], timing)

    def run(self, conversations: int) -> None:
        """Iterates until the iterations, the budget or the ideas run out, and then measures the total gain."""
        self._prepare()
        try:
            self._serve(conversations)
        except RatchetError as error:
            self._fail(str(error))
        finally:
            self._open.close_all()
            self._count_time()
        self._conclude()
        self._count_time()

    # On a conversation's thread.

    def _converse(self) -> None:
        """Runs one iteration after another, and asks the proposer what each one taught it."""
        try:
            while experiment := self._iterate_with_retries():
                if not experiment.automatic:  # a patch that was taken from history had no proposer
                    started = time.monotonic()
                    lesson = self._proposer.reflect(experiment, self._budget)
                    self._main_thread.call(self._count_time, time.monotonic() - started)
                    self._main_thread.call(self._journal.add_lesson, experiment, lesson)
        except (Exhausted, BudgetExceeded) as reason:
            self._main_thread.call(self._note_early_end, reason)

    def _iterate_with_retries(self) -> Experiment | None:
        """Starts an interrupted iteration again, so that it does not count against `--iterations`."""
        tries = TRIES if self._run.iterations else TRIES_BEFORE_FIRST_VERDICT
        problem = ""
        for _ in range(tries):
            try:
                return self._iterate(retry_reason=problem)
            except Exception as error:
                if not is_worth_retrying(error):
                    raise
                problem = self._main_thread.call(self._report_interruption, error)
        raise RatchetError(f"{problem}\nGiving up after {tries} consecutive failures.")

    def _iterate(self, retry_reason: str) -> Experiment | None:
        """Runs one iteration: begin, propose, decide. Returns None if no iteration is left."""
        iteration = self._main_thread.call(self._begin, retry_reason)
        if iteration is None:
            return None
        try:
            iteration.apply_start()
            if not iteration.ended:
                self._propose(iteration)
            return iteration.on_device(partial(self._decide, iteration))
        except Exception:
            self._main_thread.call(self._open.close, iteration)
            raise

    def _propose(self, iteration: Iteration) -> None:
        started = time.monotonic()
        tools_before = iteration.tool_seconds
        self._proposer.propose(iteration)
        in_tools = iteration.tool_seconds - tools_before
        iteration.proposer_seconds = time.monotonic() - started - in_tools
        if self._proposer.uses_model and iteration.context.diff():  # any other draft costs nothing to make again
            self._main_thread.call(self._save_submitted, iteration)

    # On the main thread, or with several devices on a conversation's.

    def _decide(self, iteration: Iteration) -> Experiment:
        """Judges a submitted draft, and records the result. A win counts only against the present incumbent."""
        while True:
            iteration.rebase()
            started = time.monotonic()
            verdict = self._judge(iteration)
            if iteration.proposer_seconds:
                proposing = iteration.proposer_seconds + iteration.tool_seconds
                self._last_times = IterationTimes(proposing, judging=time.monotonic() - started)
            experiment = self._main_thread.call(self._record_unless_overtaken, iteration, verdict)
            if experiment:
                return experiment

    def _judge(self, iteration: Iteration) -> Verdict:
        """Has the evaluator judge a draft, unless history holds a rejection of the very same patch."""
        context = iteration.context
        if not context.diff():
            return context.why_unchanged().verdict
        verdict = self._strategy.verdicts.judge(iteration.opponent, context.draft)
        if not verdict.accepted:
            self._tuner.rule_out(context.base, context.draft)  # so that it does not propose these files again
        return verdict

    # On the main thread.

    def _prepare(self) -> None:
        """Measures the roofline, which tells the strategy when to stop, and writes the first report."""
        wanted = self._repository.target.config.baselines
        if not self._run.baselines and (wanted is None or "roofline" in wanted):
            self._run.baselines = self._evaluator.baselines(self.incumbent(), ["roofline"])
        self._count_time()
        self._folder.save(self._run)
        write_reports(self._folder, self._run)

    def _save_submitted(self, iteration: Iteration) -> None:
        iteration.submitted_draft().save(self._folder, iteration.number)

    def _serve(self, conversations: int) -> None:
        """Runs the conversations. If the hours end while a proposer is thinking, its best draft is still judged."""
        try:
            self._main_thread.serve([self._converse] * conversations, while_idle=self._budget.check_time)
        except BudgetExceeded as reason:
            self._note_early_end(reason)
            for iteration in self._open:
                self._decide_on_best_draft(iteration)

    def _decide_on_best_draft(self, iteration: Iteration) -> None:
        submitted = iteration.with_best_draft_submitted()
        if not submitted:
            return
        self._open.replace(iteration, submitted)
        try:
            self._decide(submitted)
        except HarnessError as error:  # which must not cost the run its final measurement
            self._report_interruption(error)

    def _begin(self, retry_reason: str) -> Iteration | None:
        """Chooses a starting point, profiles the incumbent and writes the brief."""
        run = self._run
        incumbent = self.incumbent()
        all_begun = run.iterations + len(self._open) >= run.planned_iterations
        if all_begun and not self._strategy.has_automatic_start(incumbent, run.experiments):
            return None
        self._budget.check()

        rooflines_us = [baseline.roofline_us for baseline in run.baselines]
        start = self._strategy.choose(incumbent, run.experiments, self._open.starts, rooflines_us)
        number = self._open.next_number()
        submitted = None if start.automatic else take_submitted(self._folder, number, incumbent.commit)
        # Hardware counters keep the device for long, so they wait until an attempt on this incumbent has failed.
        is_stuck = bool(run.experiments) and not run.experiments[-1].verdict.accepted
        diagnosis = diagnose(self._evaluator, incumbent, incumbent.commit, quick=bool(submitted) or not is_stuck)
        brief = ""  # a submitted draft needs none, and its folder keeps what the proposer was really told
        if not submitted:
            brief = redact(self._briefs.write(run, incumbent, diagnosis, start, self._last_times))
            self._folder.begin_iteration(number, brief=brief, profile=redact(str(diagnosis)))

        context = ToolContext(
            repository=self._repository,
            evaluator=self._evaluator,
            history=self._journal.history,
            notes=self._notes,
            tuner=self._tuner,
            run=run.run_dir.name,
            base=incumbent,
        )
        iteration = Iteration(
            number=number,
            proposer="history" if start.automatic else run.proposer,
            start=start,
            brief=brief,
            diagnosis=diagnosis,
            tools=self._tools,
            context=context,
            transcript=Transcript(run.run_dir / iteration_name(number)),
            budget=self._budget,
            progress=self._view.progress,
            main_thread=self._main_thread,
            current_incumbent=self.incumbent,
            repairable=self._repair_target(),
            retry_reason=retry_reason,
            submitted_before=submitted,
        )
        self._open.add(iteration)
        return iteration

    def _repair_target(self) -> RepairTarget | None:
        wins = self._run.wins
        return RepairTarget(wins[-1], self._incumbent_after(len(wins) - 1)) if wins else None

    def _record_unless_overtaken(self, iteration: Iteration, verdict: Verdict) -> Experiment | None:
        """Returns None for a win over an incumbent that another device's win has replaced meanwhile."""
        if verdict.accepted and iteration.context.base.commit != self.incumbent().commit:
            return None
        iteration.transcript.add(verdict=f"{verdict.headline}: {verdict.detail}")
        with self._failure_ends_run():
            return self._record(iteration, verdict)

    def _record(self, iteration: Iteration, verdict: Verdict) -> Experiment:
        """Writes the experiment to the run's folder and to history. An accepted draft becomes the incumbent."""
        self._open.close_with_verdict(iteration)
        experiment = make_experiment(self._run, iteration, verdict)
        log = self._evaluator.take_log()
        draft = iteration.context.draft
        plan = iteration.context.submission.plan if iteration.context.submission else ""
        pending = self._journal.write_pending(experiment, draft, iteration.recording, self._repository, log, plan)
        if verdict.accepted:
            pending.experiment = with_review_notes(experiment, iteration, self._folder)
        if verdict.accepted and experiment.repairs:
            self._open.note_repair()
        self._count_time(iteration.proposer_seconds)
        self._journal.apply(pending)
        write_reports(self._folder, self._run)

        title = f"Iteration {iteration.number}: {verdict.headline}: {experiment.summary}"
        self._view.say("\n  ".join([title, verdict.detail, *verdict.warnings]))
        return pending.experiment

    def _conclude(self) -> None:
        """Measures the incumbent against the original, and against the baselines."""
        run = self._run
        if run.wins and not run.overall:
            try:
                total = self._evaluator.measure_total(self.incumbent())
            except (Rejection, HarnessError) as error:
                self._fail(f"The final measurement failed, so trust no patch yet: {error}")
                return
            run.overall = total.timing
            self._folder.write("overall-samples.json", json.dumps([pair.model_dump() for pair in total.pairs]))
        if run.status != "failed":
            run.baselines = self._evaluator.baselines(self.incumbent())
        self._journal.history.catch_up()

    def _count_time(self, model_seconds: float = 0.0) -> None:
        """Adds to the run's totals what the evaluator has spent since the last call, and a wait for the proposer."""
        self._run.time_spent += self._evaluator.take_time() + TimeSpent(model=model_seconds)

    @contextmanager
    def _failure_ends_run(self) -> Iterator[None]:
        """Lets nothing else be recorded after a failed write, so that a resume can complete that write."""
        try:
            yield
        except Exception as error:
            self._main_thread.abort(error)
            raise

    def _report_interruption(self, error: Exception) -> str:
        problem = f"An iteration was interrupted: {log_error(self._folder.path, error)}"
        self._view.say(problem)
        return problem

    def _note_early_end(self, reason: Exhausted | BudgetExceeded) -> None:
        self._run.note = str(reason)
        self._run.out_of_budget = isinstance(reason, BudgetExceeded)

    def _fail(self, note: str) -> None:
        self._run.status = "failed"
        self._run.note = note
