"""Talks to any model through litellm, and retries what is worth retrying."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from ratchet.agent.iteration import Interrupted
from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Usage
from ratchet.tools.environment import SECRET

Message = dict[str, Any]

FIRST_ATTEMPTS = 5  # before any answer, a wrong address is likelier than an outage
ATTEMPTS = 9
MAX_WAIT_SECONDS = 120
# Without these, importing litellm fetches price lists and loads whatever `.env` lies near it.
LITELLM_SETTINGS = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}
CACHE_POINTS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]


class ContextFull(Exception):
    pass


class Provider:
    def __init__(self, model: str, *, api_base: str | None, timeout: float) -> None:
        for name, value in LITELLM_SETTINGS.items():
            os.environ.setdefault(name, value)
        try:
            import litellm
        except ImportError as error:
            raise RatchetError(f"a model needs litellm ({error}); install it, or use --model tuner") from error
        litellm.suppress_debug_info = True  # its banner goes to standard output
        try:
            provider = litellm.get_llm_provider(model)[1]
        except litellm.exceptions.BadRequestError as error:
            mend = "use a litellm name with its provider, such as openai/NAME, or `tuner`, or `replay:FILE`"
            raise RatchetError(f"--model is {model}; {mend}") from error
        options: dict[str, Any] = {"api_base": api_base, "timeout": timeout, "max_retries": 0}
        if api_base and provider in ("openai", "anthropic") and not os.environ.get(f"{provider.upper()}_API_KEY"):
            options["api_key"] = "none"  # a local server wants no key, but the client insists on one
        if provider == "anthropic":
            options["cache_control_injection_points"] = CACHE_POINTS
        self.model = model
        self._complete = partial(litellm.completion, model=model, **options)
        self._answered = False

    def complete(
        self, messages: list[Message], tools: list[dict[str, Any]], progress: Callable[[str], None]
    ) -> tuple[Message, Usage]:
        """The reply is whole, thinking blocks included, and empty if the model said nothing."""
        import litellm
        import openai

        retrying = Retrying(
            retry=retry_if_exception(_is_passing),
            wait=_wait,
            stop=stop_after_attempt(ATTEMPTS if self._answered else FIRST_ATTEMPTS),
            before_sleep=lambda state: progress(f"the provider failed; trying again in {state.upcoming_sleep:.0f} s"),
            reraise=True,
        )
        try:
            response = retrying(self._complete, messages=messages, tools=tools)
        except litellm.exceptions.ContextWindowExceededError as error:
            raise ContextFull from error
        except openai.OpenAIError as error:
            problem = f"{self.model} did not answer: {_redacted(str(error))[:500]}"
            if self._answered and getattr(error, "status_code", 0) not in (401, 402, 403, 404):
                raise Interrupted(problem) from error
            raise RatchetError(f"{problem}\nCheck the model's name, its API key and --api-base.") from error
        self._answered = True
        counts = getattr(response, "usage", None)
        usage = Usage(
            input_tokens=getattr(counts, "prompt_tokens", 0),
            output_tokens=getattr(counts, "completion_tokens", 0),
            cost=response._hidden_params.get("response_cost") or None,  # litellm prices some unknown models at zero
        )
        return response.choices[0].message.model_dump(exclude_none=True) if response.choices else {}, usage


def _is_passing(error: BaseException) -> bool:
    status = getattr(error, "status_code", 0)
    return status in (408, 429) or status >= 500


def _wait(state: RetryCallState) -> float:
    headers = getattr(state.outcome and state.outcome.exception(), "litellm_response_headers", None) or {}
    try:
        return max(0, min(float(headers["retry-after"]), MAX_WAIT_SECONDS))
    except (KeyError, ValueError):
        return wait_exponential(max=MAX_WAIT_SECONDS)(state)


def _redacted(text: str) -> str:
    for name, value in os.environ.items():
        if SECRET.search(name) and len(value) >= 8:
            text = text.replace(value, f"[{name}]")
    return text
