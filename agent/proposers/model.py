"""A model's side of an iteration: one fresh, bounded conversation."""

from typing import Any

from ratchet.agent.iteration import Interrupted, Iteration
from ratchet.prompts import render
from ratchet.tools.toolbox import TOOLS
from ratchet.tools.toolbox.tool import MalformedCall

from .provider import ContextFull, Message, Provider

MAX_CALLS = 30
WARN_AT = 5
MAX_USELESS_REPLIES = 4  # in a row


class ModelProposer:
    def __init__(self, provider: Provider) -> None:
        self.name = provider.model
        self._provider = provider
        self._tools = [{"type": "function", "function": tool.schema()} for tool in TOOLS.values()]

    def propose(self, iteration: Iteration) -> None:
        trouble = self._converse(iteration)
        if iteration.ended:
            return
        if trouble and not iteration.attempt.diff():
            raise Interrupted(trouble)
        iteration.call("submit", {"summary": f"The draft as it stood when {trouble or 'the tool calls ran out'}"})

    def _converse(self, iteration: Iteration) -> str | None:
        """Returns what went wrong, if the conversation broke down."""
        messages: list[Message] = [
            {"role": "system", "content": render("system", max_calls=MAX_CALLS)},
            {"role": "user", "content": iteration.brief},
        ]
        iteration.note(messages=messages)
        useless = 0
        while not iteration.ended and iteration.calls < MAX_CALLS:
            if useless == MAX_USELESS_REPLIES:
                return f"the model made no valid tool call in {useless} replies"
            iteration.progress("waiting for the model")
            try:
                reply, usage = self._provider.complete(messages, self._tools, iteration.progress)
            except ContextFull:
                return "the model's context was full"
            iteration.charge(usage)
            iteration.note(reply=reply)
            made = iteration.calls
            if calls := reply.get("tool_calls"):
                known = iteration.attempt.refused
                messages += [reply, *(_answer(iteration, call, known) for call in calls)]
            elif reply.get("content"):
                messages += [reply, {"role": "user", "content": render("no_call")}]
            useless = 0 if iteration.calls > made else useless + 1
        return None


def _answer(iteration: Iteration, call: dict[str, Any], known_refusal: object) -> Message:
    """Every call gets a result, or the provider refuses the rest of the conversation."""
    function, attempt = call["function"], iteration.attempt
    if iteration.ended or iteration.calls >= MAX_CALLS:
        result = "Not run: the iteration is over."
    elif function.get("name") == "submit" and attempt.refused is not known_refusal and attempt.diff():
        result = "Not submitted: an edit in this reply was refused, so the draft is not what you meant. Mend it first."
    else:
        try:
            result = iteration.call(function.get("name", ""), function.get("arguments", ""))
        except MalformedCall as error:
            result = str(error)
            iteration.note(malformed=dict(function), result=result)
            function["arguments"] = "{}"  # some providers refuse a history that holds invalid JSON
        if (left := MAX_CALLS - iteration.calls) <= WARN_AT:
            result += "\n" + render("few_calls_left", left=left)
    return {"role": "tool", "tool_call_id": call["id"], "content": result}
