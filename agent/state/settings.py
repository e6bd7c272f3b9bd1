"""What the user asked of a run or a campaign. It is stored, so that a resume needs no options."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, PositiveFloat, PositiveInt, ValidationError, field_validator

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Record, Usage
from ratchet.tools.common.text import printable

TUNER = "tuner"
REPLAY = "replay:"
MODEL_SECONDS = 600
SECONDS_PER_HOUR = 3600
MODEL_SPECIFIC_OPTIONS = {
    "model": ("api_base", "input_price", "output_price", "max_output_tokens", "header", "litellm_option"),
    "fallback_model": ("fallback_header", "fallback_litellm_option"),
}
SECRET_OPTIONS = ("header", "litellm_option", "fallback_header", "fallback_litellm_option")
PROGRAM_OPTIONS = ("command", "rate_metric", "time_metric", "output_check")
RESERVED_LITELLM_OPTIONS = ("model", "messages", "tools", "api_base", "timeout")
OPTIONAL_TOOLS = ("run_script", "search_notes")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"[ -~]*")

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

Price = Annotated[float, Field(ge=0)]
"""A price in US dollars for a million tokens."""


def is_language_model(name: str) -> bool:
    """Tells whether a `--model` names a language model, and not the tuner or a replay."""
    return name != TUNER and not name.startswith(REPLAY)


class Settings(Record):
    """The options of `ratchet run` and `ratchet campaign`. Each field has its option's name."""

    model_config = ConfigDict(allow_inf_nan=False, hide_input_in_errors=True)

    version: Literal[1] = 1
    model: str = TUNER
    api_base: str | None = None
    fallback_model: str | None = None
    fallback_api_base: str | None = None
    model_timeout: PositiveFloat = MODEL_SECONDS
    reasoning_effort: ReasoningEffort | None = None
    max_output_tokens: PositiveInt | None = None
    header: dict[str, str] = Field(default={}, repr=False)
    """Extra HTTP headers. `${NAME}` in a value stands for an environment variable, and is stored as it is."""
    litellm_option: dict[str, JsonValue] = Field(default={}, repr=False)
    """Other options of `litellm.completion`, in which `${NAME}` works too."""
    fallback_header: dict[str, str] = Field(default={}, repr=False)
    fallback_litellm_option: dict[str, JsonValue] = Field(default={}, repr=False)
    input_price: Price | None = None
    output_price: Price | None = None
    iterations: PositiveInt = 10
    max_hours: PositiveFloat | None = None
    max_dollars: PositiveFloat | None = None
    max_tokens: PositiveInt | None = None
    max_calls: PositiveInt = 30
    """The most tool calls that a model may make in one iteration."""
    conversations: PositiveInt = 1
    hint: str = ""
    """What the engineer tells the model in every brief."""
    without: tuple[str, ...] = ()
    """The tools that are switched off, out of `OPTIONAL_TOOLS`."""
    cold: bool = False
    run_imported: bool = False
    past_roofline: bool = False
    device: str | None = None
    """The device to use, or several with commas between them."""
    runs_per_device: PositiveInt = 2
    """How many of a campaign's runs share a device."""
    ray_address: str | None = None
    """The Ray cluster that a campaign uses."""
    on_end: str | None = None
    end_to_end: bool | None = None
    """Whether a campaign of captured targets ends by running their command. The next four fields are for that.

    By default it does, unless a sandbox is required.
    """
    command: str | None = None
    """A shell command to run in place of the captured one."""
    rate_metric: str | None = None
    time_metric: str | None = None
    output_check: str | None = None

    @field_validator("model")
    @classmethod
    def _make_replay_path_absolute(cls, model: str) -> str:
        """Fixes the path of `replay:PATH` now, since a resume may be started from another folder."""
        kind, _, path = model.partition(":")
        if kind != "replay":
            return model
        return f"{REPLAY}{Path(path).expanduser().absolute()}"

    @field_validator("reasoning_effort", mode="before")
    @classmethod
    def _read_default_effort(cls, effort: object) -> object:
        """Takes `default` for no effort at all, so that a resume can remove one."""
        return None if effort == "default" else effort

    @field_validator("hint", mode="before")
    @classmethod
    def _make_hint_storable(cls, hint: object) -> object:
        """Replaces the bytes of a command line that were not UTF-8, and takes None for no hint."""
        if hint is None:
            return ""
        return printable(hint).strip() if isinstance(hint, str) else hint

    @field_validator("without", mode="before")
    @classmethod
    def _read_tool_names(cls, given: object) -> tuple[object, ...]:
        """Takes one name or several. An empty one adds nothing, so that a resume can switch every tool on again."""
        names = tuple(filter(None, given if isinstance(given, list | tuple) else [given]))
        if any(name not in OPTIONAL_TOOLS for name in names):
            raise ValueError(f"It takes {' or '.join(OPTIONAL_TOOLS)}")
        return names

    @field_validator("rate_metric", "time_metric")
    @classmethod
    def _check_metric(cls, pattern: str | None) -> str | None:
        """Takes an empty pattern for none, so that a resume can remove one."""
        try:
            if pattern and re.compile(pattern).groups != 1:
                raise ValueError("It needs one group around the number, as in '([0-9.]+) tokens/s'")
        except re.error as error:
            raise ValueError(f"It is no regular expression: {error}") from None
        return pattern or None

    @field_validator("header", "fallback_header", mode="before")
    @classmethod
    def _read_headers(cls, given: object) -> dict[str, Any]:
        headers = given if isinstance(given, dict) else _split_pairs(given, ":", form="'NAME: VALUE'")
        for name, value in headers.items():
            if not HEADER_NAME.fullmatch(str(name)) or not HEADER_VALUE.fullmatch(str(value)):
                raise ValueError("write each as 'NAME: VALUE', in ASCII and on one line")
        return headers

    @field_validator("litellm_option", "fallback_litellm_option", mode="before")
    @classmethod
    def _read_litellm_options(cls, given: object) -> dict[str, Any]:
        if isinstance(given, dict):
            options = given
        else:
            options = {name: _json_or_text(text) for name, text in _split_pairs(given, "=", form="NAME=VALUE").items()}
        for name in RESERVED_LITELLM_OPTIONS:
            if name in options:
                raise ValueError(f"Ratchet sets `{name}` itself; see --model, --api-base and --model-timeout")
        if not isinstance(options.get("extra_headers", {}), dict):
            raise ValueError("`extra_headers` must be a JSON object; or use --header")
        return options

    def changed(self, **options: Any) -> Self:
        """Returns a validated copy with these options. A new model drops the old one's address, prices and headers."""
        values = dict(self)
        for model_option, its_options in MODEL_SPECIFIC_OPTIONS.items():
            if options.get(model_option, values[model_option]) != values[model_option]:
                values = {name: value for name, value in values.items() if name not in its_options}
        try:
            settings = self.model_validate(values | options)
        except ValidationError as error:
            problem = error.errors()[0]
            option = str(problem["loc"][0]).replace("_", "-")
            reason = problem["msg"].removeprefix("Value error, ")
            if problem["loc"][0] in SECRET_OPTIONS:
                raise RatchetError(f"--{option} is not valid: {reason}") from None
            given = problem["input"]
            shown = ", ".join(map(str, given)) if isinstance(given, list | tuple) else given
            raise RatchetError(f"--{option} is {shown}. {reason}") from error
        if settings.rate_metric and settings.time_metric:
            raise RatchetError("give only one of --rate-metric and --time-metric; an empty one removes it")
        if (settings.input_price is None) != (settings.output_price is None):
            raise RatchetError("give both --input-price and --output-price, in dollars for a million tokens")
        return settings

    def for_campaign_run(self, device: str | None) -> Self:
        """Returns the settings for one of a campaign's runs, without the options that are the campaign's alone."""
        return self.changed(device=device, **dict.fromkeys(("ray_address", "on_end", *PROGRAM_OPTIONS)))

    def over_budget(self, seconds: float, usage: Usage) -> str | None:
        """Describes the limit that this much time or usage would break, or returns None if it breaks none."""
        if self.max_hours and seconds >= SECONDS_PER_HOUR * self.max_hours:
            return f"{self.max_hours:g} hours (--max-hours)"
        if self.max_dollars and (usage.cost or 0) > self.max_dollars:
            return f"${self.max_dollars:g} (--max-dollars)"
        if self.max_tokens and usage.tokens > self.max_tokens:
            return f"{self.max_tokens:,} tokens (--max-tokens)"
        return None


def _split_pairs(given: object, separator: str, *, form: str) -> dict[str, str]:
    """Reads the texts of a repeated option as names and values. An empty text adds nothing."""
    texts = given if isinstance(given, list | tuple) else [given]
    pairs = {}
    for text in filter(None, texts):
        name, found, value = str(text).partition(separator)
        if not found or not name.strip():
            raise ValueError(f"write each as {form}")
        pairs[name.strip()] = value.strip()
    return pairs


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        if text.startswith(("{", "[")):
            raise ValueError("a value that starts with a bracket must be valid JSON") from None
        return text
