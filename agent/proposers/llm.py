"""Proposes what a language model makes of the brief, in one fresh and bounded conversation for each iteration."""

import contextlib
from typing import Any

from ratchet.agent.iteration.budget import Budget
from ratchet.agent.iteration.errors import BudgetExceeded, Exhausted, Interrupted
from ratchet.agent.iteration.iteration import Iteration
from ratchet.agent.llm.errors import ContextFull, Declined, Overran
from ratchet.agent.llm.failover import Failover
from ratchet.agent.llm.messages import LONGEST_TEXT, Message, cut_middle, give_ids, shorten, well_formed
from ratchet.agent.llm.meter import Meter
from ratchet.agent.state.run import Run
from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Experiment, Usage
from ratchet.prompts import render
from ratchet.tools.common.progress import Progress
from ratchet.tools.toolbox.tool import MalformedCall

from . import lessons
from .base import Proposer

WARN_AT_CALLS_LEFT = 5
MAX_USELESS_REPLIES = 4  # in a row
MAX_DECLINED_REPLIES = 3  # in a row
MAX_IDLE_ITERATIONS = 3  # in a row
EDITING_TOOLS = ("apply_patch", "tune")
NO_REPLY = {"role": "assistant", "content": "(No reply.)"}  # some servers insist that the roles alternate


class ModelProposer(Proposer):
    """Passes a model's tool calls to the iteration, and their results back to the model."""

    uses_model = True

    def __init__(self, models: Failover, max_calls: int) -> None:
        self.name = models.first.model
        self._models = models
        self._max_calls = max_calls
        self._idle_iterations = 0
        self._has_edited = False

    def check(self, progress: Progress, *, has_worked: bool) -> Usage:
        meter = Meter()
        self._check(progress, meter, has_worked=has_worked)
        return meter.usage

    def start(self, run: Run, budget: Budget, progress: Progress) -> None:
        run.usage = self._models.first.priced(run.usage)  # a resume may bring prices that the start lacked
        self._has_edited = any(experiment.diff and not experiment.automatic for experiment in run.experiments)
        has_worked = bool(run.usage.output_tokens or run.campaign)
        with contextlib.suppress(BudgetExceeded):
            self._check(progress, Meter(budget), has_worked=has_worked)

    def propose(self, iteration: Iteration) -> None:
        """Converses with the model. If the conversation ends early, the draft is submitted as it stands."""
        try:
            self._converse(iteration)
            ending = "the tool calls ran out"
        except (Interrupted, BudgetExceeded) as error:
            if not iteration.context.diff():
                _end_run_if_restart_is_futile(iteration, error)
                raise
            ending = "the budget ran out" if isinstance(error, BudgetExceeded) else str(error).partition(": ")[0]
        if not iteration.ended:
            iteration.call("submit", {"summary": f"The draft as it stood when {ending}"})

        if any(name in EDITING_TOOLS for name, _ in iteration.recording):
            self._has_edited = True
            self._idle_iterations = 0
        else:
            self._idle_iterations += 1

    def reflect(self, experiment: Experiment, budget: Budget) -> str:
        """Asks the model once what the verdict taught it, and ends the run if it has stopped trying.

        A lesson is not worth a retry, and an empty submission teaches nothing.
        """
        if not experiment.diff:
            self._end_run_if_idle()
            return ""
        try:
            reply = self._models.ask_once(lessons.request(experiment), Meter(budget))
        except (BudgetExceeded, RatchetError, ContextFull):
            return ""
        return lessons.lesson_in(reply)

    def close(self) -> None:
        self._models.close()

    def _check(self, progress: Progress, meter: Meter, *, has_worked: bool) -> None:
        progress(f"trying {self.name}")
        self._models.check(progress, meter, proven=has_worked)

    def _end_run_if_idle(self) -> None:
        """Ends the run once the model keeps submitting nothing. The run fails if it has never done anything else."""
        if self._idle_iterations < MAX_IDLE_ITERATIONS:
            return
        note = f"{self.name} submitted no change in {MAX_IDLE_ITERATIONS} consecutive iterations, and tried none."
        if self._has_edited:
            raise Exhausted(note)
        raise RatchetError(f"{note} Choose another --model, or a higher --reasoning-effort.")

    def _converse(self, iteration: Iteration) -> None:
        messages: list[Message] = [
            {"role": "system", "content": render("system", max_calls=self._max_calls, tools=iteration.tools)},
            {"role": "user", "content": iteration.brief},
        ]
        iteration.transcript.add(messages=messages)
        useless_replies = 0
        while not self._is_over(iteration):
            calls_before = iteration.calls
            reply = self._ask(iteration, messages)
            if reply.get("tool_calls"):
                give_ids(reply, messages)
            kept = well_formed(reply)
            iteration.transcript.add(reply=kept)

            if reply.get("tool_calls"):
                messages.append(kept)
                messages.extend(self._answer_calls(iteration, reply))
            else:
                has_words = bool((reply.get("content") or "").strip())
                messages.append(kept if has_words else NO_REPLY)
                messages.append(_reminder("malformed" if reply.get("malformed") else ""))

            useless_replies = 0 if iteration.calls > calls_before else useless_replies + 1
            if useless_replies == MAX_USELESS_REPLIES:
                cause = ", and the provider found the last one malformed" if reply.get("malformed") else ""
                raise Interrupted(f"the model made no valid tool call in {useless_replies} replies{cause}")

    def _ask(self, iteration: Iteration, messages: list[Message]) -> Message:
        """Returns the model's next reply. It changes `messages` if they overflow the context, or are declined."""
        iteration.progress("waiting for the model")
        schemas = [{"type": "function", "function": tool.schema()} for tool in iteration.tools.values()]
        declined_replies = 0
        while True:
            meter = Meter(iteration.budget)
            try:
                reply = self._models.complete(messages, schemas, iteration.progress, meter)
            except ContextFull:
                if not shorten(messages):
                    raise Interrupted("the model's context was full") from None
                iteration.progress("shortening the conversation, since the model's context is full")
                iteration.transcript.add(shortened="The model's context was full, so the longest messages were cut.")
            except Declined as error:
                iteration.transcript.add(declined=str(error))
                declined_replies += 1
                if declined_replies == MAX_DECLINED_REPLIES:
                    raise
                messages.append(NO_REPLY)
                messages.append(_reminder("overran" if isinstance(error, Overran) else "declined"))
            else:
                iteration.proposer = reply["model"]
                return reply
            finally:
                iteration.usage += meter.usage

    def _answer_calls(self, iteration: Iteration, reply: Message) -> list[Message]:
        """Returns a result for every tool call, since a provider refuses a conversation in which one has none."""
        refusal_before = iteration.context.refused
        results = []
        for call in reply["tool_calls"]:
            if self._is_over(iteration):
                result = "Not run: the iteration is over."
            elif reply.get("cut_off") and call is reply["tool_calls"][-1]:
                result = "Not run: the reply was cut off at the limit on its length. Send less at once."
            else:
                has_new_refusal = iteration.context.refused is not refusal_before
                result = _run_call(iteration, call["function"], has_new_refusal=has_new_refusal)
                calls_left = self._max_calls - iteration.calls
                are_few = calls_left <= WARN_AT_CALLS_LEFT
                if are_few or call is reply["tool_calls"][-1]:
                    result += "\n" + render("calls_left", left=calls_left, are_few=are_few)
            results.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return results

    def _is_over(self, iteration: Iteration) -> bool:
        return iteration.ended or iteration.calls >= self._max_calls


def _reminder(cause: str) -> Message:
    """Returns the message that tells a model why its last reply had no effect."""
    return {"role": "user", "content": render("no_call", cause=cause)}


def _end_run_if_restart_is_futile(iteration: Iteration, error: Exception) -> None:
    """Ends the run if the model declined the brief itself, or an iteration that has already started again."""
    if isinstance(error, Declined) and (not iteration.calls or iteration.retry_reason):
        advice = "Choose another --model, or add a --fallback-model."
        raise RatchetError(f"{error}.\nThat happened to {MAX_DECLINED_REPLIES} consecutive replies. {advice}") from None


def _run_call(iteration: Iteration, function: dict[str, Any], *, has_new_refusal: bool) -> str:
    """Runs one tool call. `has_new_refusal` says that an edit was refused which the model has not yet heard of."""
    name = function.get("name") or ""
    if name == "submit" and has_new_refusal and iteration.context.diff():
        return "Not submitted: an edit in this reply was refused, so the draft is not what you meant. Fix it first."
    try:
        return iteration.call_for_model(name, function.get("arguments") or "")
    except MalformedCall as error:
        result = cut_middle(str(error), keep=LONGEST_TEXT)  # it may quote a name of any length
        iteration.transcript.add(malformed=function, result=result)
        return result
