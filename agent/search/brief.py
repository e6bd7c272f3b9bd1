"""Writes what a proposer is told at the start of an iteration."""

from dataclasses import dataclass

from ratchet.agent.iteration.budget import Budget
from ratchet.agent.iteration.remaining import IterationTimes, duration
from ratchet.agent.iteration.starting_point import StartingPoint
from ratchet.agent.state.run import Run
from ratchet.agent.state.settings import Settings
from ratchet.memory.cards import card
from ratchet.memory.diagnosis import Diagnosis
from ratchet.memory.history import History
from ratchet.memory.notes.library import Library
from ratchet.memory.records import describe_shape
from ratchet.prompts import render
from ratchet.prompts.notes import hardware_notes, technique_notes
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.common.text import printable
from ratchet.tools.evaluator.interface import Evaluator
from ratchet.tools.judge.acceptance import LATENCY_FLOOR
from ratchet.tools.profile.roofline import is_one_launch
from ratchet.tools.source.repository import Repository
from ratchet.tools.target.visible import without_hidden_shapes

from . import heuristics
from .recall import experiments_for_brief
from .sources import choose_source

RECENT_EXPERIMENTS = 12


@dataclass(frozen=True)
class BriefWriter:
    """Fills in prompts/brief.j2."""

    repository: Repository
    evaluator: Evaluator
    history: History
    notes: Library
    budget: Budget
    settings: Settings
    """It has the engineer's `hint`, and in `without` the tools that are switched off."""

    def write(
        self,
        run: Run,
        incumbent: Incumbent,
        diagnosis: Diagnosis,
        start: StartingPoint,
        last_times: IterationTimes | None,
    ) -> str:
        """Returns the brief for a run's next iteration. One that needs no proposer gets only a short note."""
        info = self.evaluator.info
        target = self.repository.target
        if start.automatic:
            cards = [card(source, info.hardware) for source in start.sources]
            return printable(render("automatic_start", start=start, cards=cards))

        limiter = "" if diagnosis.limiter == "unknown" else diagnosis.limiter
        recalled = experiments_for_brief(self.history, info.workload, start.direction or limiter, run.experiments)
        stalled = heuristics.stalled_for(run.experiments)
        original_files = self.repository.editable(self.repository.original)
        techniques = technique_notes(
            self.notes, info.workload, diagnosis.limiter, original_files, is_one_launch=is_one_launch(diagnosis)
        )
        brief = render(
            "brief",
            number=run.iterations + 1,
            total=run.planned_iterations,
            left=self.budget.remaining().amounts,
            last_times=last_times,
            duration=duration,
            hint=self.settings.hint,
            plan=run.plan,
            designs=heuristics.opening_designs(run.planned_iterations),
            workload=info.workload,
            config=target.config,
            info=info,
            incumbent=incumbent,
            latency_floor=LATENCY_FLOOR,
            shapes=[describe_shape(shape) for shape in info.shapes],
            diagnosis=diagnosis,
            notes=hardware_notes(info.hardware.arch, info.hardware.device, diagnosis.limiter),
            techniques=techniques,
            can_search_notes="search_notes" not in self.settings.without,
            task=without_hidden_shapes(target.task_source),
            source=choose_source(self.repository, self.evaluator, incumbent.commit),
            earlier=run.experiments[-RECENT_EXPERIMENTS:],
            last_win=run.wins[-1] if run.wins else None,
            near_misses=heuristics.near_misses(run.experiments, target.config.min_gain),
            recalled=[card(experiment, info.hardware) for experiment in recalled],
            start=start,
            stalled=stalled if stalled >= heuristics.STALL_ITERATIONS else 0,
            tries=heuristics.TRIES_PER_DIRECTION,
        )
        return printable(brief)
