"""Proposes what an MCP client does. Its tool calls arrive from the server's thread, through a queue."""

import json
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from ratchet.agent.iteration.budget import Budget
from ratchet.agent.iteration.errors import Exhausted
from ratchet.agent.iteration.iteration import Iteration
from ratchet.agent.state.run import Run
from ratchet.memory.records import Experiment
from ratchet.tools.common.progress import Progress

from .base import Proposer

SESSION_TOOLS = {
    "brief": "Shows the kernel's source, task, times and diagnosis, and what has been tried. Call it first.",
    "finish": "Ends the run: measures the accepted patches together against the original, and writes the report.",
}
SOURCE_CHANGED = "[Your draft has a patch from history or from an earlier iteration. Call brief to see the source.]"


@dataclass(frozen=True)
class Reply:
    """The result of one of the client's tool calls."""

    text: str
    failed: bool = False
    verdict: dict[str, Any] | None = None


@dataclass(frozen=True)
class ClientRequest:
    """One of the client's tool calls, with the future that its reply goes to."""

    tool: str
    arguments: dict[str, Any]
    reply: Future[Reply] = field(default_factory=Future)


class ClientProposer(Proposer):
    """Answers a client's calls one at a time.

    `submit` is answered only once its experiment is recorded, so a client may leave as soon as it has a verdict.
    """

    name = "mcp"

    def __init__(self) -> None:
        self.requests: SimpleQueue[ClientRequest | None] = SimpleQueue()
        """The calls that wait their turn. None says that the client has gone."""
        self._unanswered: ClientRequest | None = None
        self._submitted_draft = ""
        self._known_commit = ""
        """The commit that the client expects its next draft to start from. Empty stands for the original."""

    def next_request(self) -> ClientRequest | None:
        """Waits for a call, and returns the same one until it is answered. Returns None once the client has gone."""
        while self._unanswered is None:
            request = self.requests.get()
            if request is None:
                self.requests.put(None)  # for whoever asks next
                return None
            if request.reply.set_running_or_notify_cancel():
                self._unanswered = request
        return self._unanswered

    def answer(self, reply: Reply) -> None:
        """Answers the call that `next_request` returned, if it is still unanswered."""
        request = self._unanswered
        self._unanswered = None
        if request:
            request.reply.set_result(reply)

    def start(self, run: Run, budget: Budget, progress: Progress) -> None:
        self._submitted_draft = ""
        self._known_commit = ""

    def propose(self, iteration: Iteration) -> None:
        if self._submitted_draft:  # judging it was interrupted, so `reflect` never answered
            self._submitted_draft = ""
            self._answer_with_restart(iteration.retry_reason)
        context = iteration.context
        source_changed = context.draft != (self._known_commit or context.repository.original)
        while not iteration.ended:
            request = self.next_request()
            if request is None or request.tool == "finish":
                raise Exhausted("")
            if request.tool == "brief":
                self.answer(Reply(iteration.brief))
            else:
                self._call_tool(iteration, request, notice=SOURCE_CHANGED if source_changed else "")
            source_changed = False

    def reflect(self, experiment: Experiment, budget: Budget) -> str:
        """Answers the client's `submit` with the verdict. A client gives no lesson."""
        verdict = experiment.verdict
        self._known_commit = self._submitted_draft if verdict.accepted else experiment.base_commit
        self._submitted_draft = ""
        text = "\n".join([f"{verdict.headline}: {verdict.detail}", *verdict.warnings])
        self.answer(Reply(text, verdict=json.loads(verdict.model_dump_json(exclude={"samples"}))))
        return ""

    def _call_tool(self, iteration: Iteration, request: ClientRequest, notice: str) -> None:
        try:
            text = iteration.call_for_model(request.tool, request.arguments)
        except Exception as error:
            self._answer_with_restart(str(error))
            raise
        if iteration.ended:
            self._submitted_draft = iteration.context.draft
        else:
            self.answer(Reply(f"{notice}\n{text}" if notice else text))

    def _answer_with_restart(self, reason: str) -> None:
        self.answer(Reply(f"The iteration starts again, and its draft is lost: {reason}", failed=True))
