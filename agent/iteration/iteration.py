"""One iteration as a proposer sees it: a brief, and tools to call until one of them is `submit`."""

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from ratchet.memory.diagnosis import Diagnosis
from ratchet.memory.records import Usage
from ratchet.prompts import render
from ratchet.tools.common.errors import OutOfMemory
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.common.progress import Progress
from ratchet.tools.common.redaction import redact
from ratchet.tools.common.text import printable
from ratchet.tools.toolbox import find_tool
from ratchet.tools.toolbox.context import ToolContext
from ratchet.tools.toolbox.tool import Arguments, Tool

from .budget import Budget
from .main_thread import MainThread
from .remaining import duration
from .repair import RepairTarget
from .starting_point import StartingPoint
from .submitted import SubmittedDraft
from .transcript import Transcript

T = TypeVar("T")


@dataclass(eq=False, kw_only=True)
class Iteration:
    """One attempt to beat the incumbent, from its brief to its submission."""

    number: int
    """Iterations are numbered in the order of their verdicts, so with several conversations this can change."""
    proposer: str
    """The name that the experiment is credited to."""
    start: StartingPoint
    brief: str
    diagnosis: Diagnosis
    """The incumbent's profile."""
    tools: Mapping[str, Tool]
    """The tools that the run has not switched off, by name."""
    context: ToolContext
    transcript: Transcript
    budget: Budget
    progress: Progress
    main_thread: MainThread
    current_incumbent: Callable[[], Incumbent]
    repairable: RepairTarget | None = None
    """The patch that a repair would fix. It is None if there is none, or if another has been accepted on top of it."""
    retry_reason: str = ""
    """What went wrong in the try before, if this iteration is starting again."""
    submitted_before: SubmittedDraft | None = None
    """The draft that an interrupted try at this iteration had already submitted."""
    usage: Usage = field(default_factory=Usage)
    calls: int = 0
    """How many well-formed tool calls have been made."""
    tool_seconds: float = 0.0
    """The time spent in tool calls."""
    proposer_seconds: float = 0.0
    """The rest of the time that the proposer took."""
    recording: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """The tool calls that a replay needs, as names with arguments."""

    @property
    def ended(self) -> bool:
        """Whether the draft has been submitted."""
        return self.context.submission is not None

    @property
    def repair(self) -> RepairTarget | None:
        """What the submitted draft repairs. It is None for a draft that is judged against the incumbent, as usual."""
        submission = self.context.submission
        is_repair = submission and submission.repair and self.context.diff()
        return self.repairable if is_repair else None

    @property
    def opponent(self) -> Incumbent:
        """The version that the submitted draft must beat."""
        repair = self.repair
        return repair.earlier_incumbent if repair else self.context.base

    def call(self, name: str, arguments: str | dict[str, Any]) -> str:
        """Calls a tool, and returns its answer. A tool that measures first waits for its turn on the device."""
        tool = find_tool(name, self.tools)
        parsed = tool.parse(arguments)
        started = time.monotonic()
        try:
            if tool.measures:
                return self.on_device(partial(self._run_tool, tool, parsed))
            return self._run_tool(tool, parsed)
        finally:
            self.tool_seconds += time.monotonic() - started

    def call_for_model(self, name: str, arguments: str | dict[str, Any]) -> str:
        """Does as `call`, but answers a lack of memory too. A model can try again, and so keeps its draft."""
        try:
            return self.call(name, arguments)
        except OutOfMemory:
            _, given = self.recording.pop()  # it had no effect, so a replay must not make it
            answer = render("no_memory")
            self.transcript.add(tool=name, arguments=given, result=answer)
            return answer

    def on_device(self, work: Callable[[], T]) -> T:
        """Does work that measures. A single device is used from the main thread, and a pool of them from any."""
        if self.context.evaluator.info.devices > 1:
            return work()
        return self.main_thread.call(work)

    def apply_start(self) -> None:
        """Gives the draft its starting patch, and submits an automatic one. Tool calls do it, so a replay has them."""
        if self.submitted_before:
            self._submit_again(self.submitted_before)
            return
        if self.start.patch:
            self.call("apply_patch", {"patch": self.start.patch})
        if self.start.automatic:
            summary = "; ".join(source.summary for source in self.start.sources) or "An earlier patch"
            hypothesis = " ".join(source.hypothesis for source in self.start.sources).strip()
            self.call("submit", {"summary": summary, "hypothesis": hypothesis})

    def submitted_draft(self) -> SubmittedDraft:
        """Returns all that it takes to submit this iteration's draft again. Call it after `submit`."""
        calls = [self._draft_as_call(), self.recording[-1]]
        return SubmittedDraft(
            base_commit=self.context.base.commit, calls=calls, proposer=self.proposer, usage=self.usage
        )

    def with_best_draft_submitted(self) -> "Iteration | None":
        """Submits the fastest draft that `bench` has found promising. Returns None if there is none.

        It works on a copy, since the proposer's thread may still be editing the draft.
        """
        context = copy.copy(self.context)
        if not context.promising:
            return None
        context.draft = max(context.promising, key=lambda commit: context.promising[commit])
        submitted = replace(self, context=context)
        submitted.recording = [submitted._draft_as_call()]
        submitted.call("submit", {"summary": "The fastest draft when the hours ran out"})
        return submitted

    def rebase(self) -> str:
        """Moves the draft on top of any patch that was accepted meanwhile, and returns what to tell the proposer."""
        notice = self.context.rebase(self.main_thread.call(self.current_incumbent))
        if notice:
            # In a replay the earlier edits would meet another source, so the whole draft replaces them.
            submission = self.recording[-1:] if self.ended else []
            self.recording = [self._draft_as_call(), *submission]
            self.repairable = None
        if self.ended and not self.repairable:
            # A replay must not take this submission for a repair of whichever patch came last.
            name, arguments = self.recording[-1]
            self.recording[-1] = (name, {key: value for key, value in arguments.items() if key != "repair"})
        return notice

    def _submit_again(self, draft: SubmittedDraft) -> None:
        self.proposer = draft.proposer
        self.usage = draft.usage
        for name, arguments in draft.calls:
            self.call(name, arguments)

    def _run_tool(self, tool: Tool, arguments: Arguments) -> str:
        if tool.name != "submit":  # a draft that has been paid for is always judged
            self.budget.check_time()
        self.calls += 1
        # Other tools leave the source as the proposer last saw it, so that its edits still fit.
        notice = self.rebase() if tool.measures else ""
        given = arguments.model_dump(exclude_unset=True)
        self.recording.append((tool.name, given))

        started = time.monotonic()
        answer = tool.call(self.context, arguments)
        budget_notice = self._budget_notice(tool, time.monotonic() - started)
        if tool.edits_by_measuring:
            # A replay's search may end elsewhere, but its later edits must build on this one's result.
            self.recording.append(self._draft_as_call())

        answer = redact("\n".join(filter(None, [notice, answer, budget_notice])))
        self.transcript.add(tool=tool.name, arguments=given, result=answer)
        return answer

    def _budget_notice(self, tool: Tool, seconds: float) -> str:
        """Says what a tool that measures took, and what is left of the budget. Any tool does so once that is little."""
        left = self.budget.remaining()
        if self.ended or not left.amounts or not (tool.measures or left.is_short):
            return ""
        return render("budget_left", left=left, took=duration(seconds) if tool.measures else "")

    def _draft_as_call(self) -> tuple[str, dict[str, Any]]:
        """Returns a tool call that makes the present draft, whatever came before it."""
        return "apply_patch", {"reset": True, "patch": printable(self.context.diff())}
