"""The loop: brief a proposer, let the judge decide, keep what is proved, and remember everything."""

from datetime import UTC, datetime

from ratchet.memory.errors import RatchetError
from ratchet.memory.history import History
from ratchet.memory.records import Experiment, Usage
from ratchet.tools.judge.judge import Judge
from ratchet.tools.profile.profiling import Profiling
from ratchet.tools.rejection import HarnessError, Rejection
from ratchet.tools.toolbox.attempt import Attempt
from ratchet.tools.tuning.tuner import Tuner

from .brief import diagnose, write_brief
from .iteration import Exhausted, Interrupted, Iteration, Proposer
from .report import write_reports
from .run_folder import Run, RunFolder, commit_message
from .view import View

MAX_STARTS = 3  # of one iteration


class Controller:
    def __init__(
        self, judge: Judge, proposer: Proposer, history: History, folder: RunFolder, run: Run, view: View
    ) -> None:
        self._judge, self._proposer, self._history = judge, proposer, history
        self._folder, self._run, self._view = folder, run, view
        self._tuner, self._profiling = Tuner(judge), Profiling(judge)

    def run(self) -> None:
        run = self._run
        self._view.say("\n".join(run.preflight))
        try:
            try:
                while run.iterations < run.planned_iterations:
                    self._record(*self._iterate())
                run.status = "completed"
            except Exhausted as reason:
                run.status, run.note = "completed", str(reason)
            except RatchetError as error:
                run.status, run.note = "failed", str(error)
            if run.wins:
                self._measure_overall()
            self._history.catch_up()
        except KeyboardInterrupt:
            run.status, run.note = "stopped", "Stopped on request."
        finally:
            self._save()

    def _iterate(self) -> tuple[Iteration, str]:
        """An interrupted iteration starts again, and costs none."""
        judge, run = self._judge, self._run
        for _ in range(MAX_STARTS):
            try:
                diagnosis = diagnose(judge)
                self._view.progress("recalling earlier experiments")
                brief = write_brief(judge, self._history, run.experiments, diagnosis, run.planned_iterations)
                transcript = self._folder.begin_iteration(run.iterations + 1, brief=brief, profile=diagnosis)
                attempt = Attempt(judge, self._tuner, self._history, run.run_dir.name, self._profiling)
                iteration = Iteration(run.iterations + 1, brief, attempt, transcript, self._charge, self._view.progress)
                self._proposer.propose(iteration)
                return iteration, diagnosis
            except (Interrupted, HarnessError, Rejection) as error:
                self._view.say(trouble := f"Iteration {run.iterations + 1} was interrupted: {error}")
        raise RatchetError(f"{trouble}\nThat happened {MAX_STARTS} times running.")

    def _record(self, iteration: Iteration, diagnosis: str) -> None:
        judge, run, attempt = self._judge, self._run, iteration.attempt
        assert attempt.outcome
        experiment = Experiment(
            run=run.run_dir.name,
            iteration=iteration.number,
            parent=run.wins[-1].id if run.wins else None,
            proposer=run.proposer,
            setting=judge.setting,
            base_commit=judge.incumbent,
            diagnosis=diagnosis,
            usage=iteration.usage,
            **vars(attempt.outcome),
        )
        verdict = experiment.verdict
        if verdict.accepted and verdict.timing:
            mail = judge.repository.mail(judge.incumbent, attempt.draft, commit_message(experiment))
            run.patches.append(self._folder.add_patch(len(run.patches) + 1, experiment.summary, mail))
            judge.repository.keep(self._folder.path / "snapshot", attempt.draft, since=judge.incumbent)
            run.commits.append(attempt.draft)
            judge.promote(attempt.draft, verdict.timing)
        run.experiments.append(experiment)
        self._folder.end_iteration(iteration, experiment, judge.take_log())
        self._history.record(experiment)
        self._save()
        title = f"Iteration {iteration.number}: {verdict.headline}: {experiment.summary}"
        self._view.say("\n  ".join([title, verdict.detail, *verdict.warnings]))

    def _measure_overall(self) -> None:
        try:
            self._run.overall, pairs = self._judge.overall()
        except (Rejection, HarnessError) as error:
            self._run.status, self._run.note = "failed", f"The final measurement failed, so trust no patch yet: {error}"
        else:
            self._folder.write_samples("overall-samples.json", pairs)

    def _charge(self, usage: Usage) -> None:
        self._run.usage += usage

    def _save(self) -> None:
        self._run.seconds = (datetime.now(UTC) - self._run.started).total_seconds()
        self._folder.save(self._run)
        write_reports(self._folder, self._run)
