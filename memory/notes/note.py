"""Defines a note, and parses one from Markdown with an optional YAML header."""

import re
from typing import Annotated, Literal

import yaml
from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, ValidationError

from ratchet.memory.diagnosis import Limiter, shortened
from ratchet.memory.errors import RatchetError
from ratchet.memory.operators import Kind
from ratchet.memory.records import Record

Language = Literal["triton", "gluon", "hip", "cuda", "flydsl", "pytorch", "c++", "c"]
Clock = Literal["graph", "events", "wall", "command"]

MAX_TITLE = 120
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
HEADER = re.compile(r"\A---[ \t]*\n(?P<yaml>(?:.*\n)*?)(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
HEADER_START = re.compile(r"---[ \t]*\n(\s*#.*\n)*\s*[\w\"' -]+:")
HEADING = re.compile(r"#+[ \t]+(?P<title>.+)")
ARCHITECTURE = re.compile(r"gpu|cpu|amd|nvidia|gfx[0-9a-f]+|sm_\d+|(x86_64|aarch64)(-\w+)?")
DTYPE = re.compile(r"(b?float|u?int|complex)\d+\w*|bool")
SPELLINGS = {
    **dict.fromkeys(["cdna3", "mi300", "mi300a", "mi300x", "mi325x"], "gfx942"),
    **dict.fromkeys(["cdna4", "mi350", "mi350x", "mi355x"], "gfx950"),
    **dict.fromkeys(["hopper", "h100", "h200", "sm90", "sm_90a"], "sm_90"),
    **{f"fp{bits}": f"float{bits}" for bits in (4, 8, 16, 32, 64)},
    "bf16": "bfloat16",
    "cpp": "c++",
    "torch": "pytorch",
    "matmul": "gemm",
    "quantizer": "quantiser",
}


def _as_list(value: object) -> object:
    """Lets a header give one item, such as a source, without making a list of it."""
    if isinstance(value, str):
        return [value] if value else []
    return value


def _as_tags(value: object) -> object:
    """Turns `Hopper, gfx942`, or a list of such texts, into tags in their standard spelling."""
    items = _as_list(value)
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        return value
    parts = re.split("[,;]", ",".join(items).lower())
    tags = ["_".join(part.split()) for part in parts if part.strip()]
    return [SPELLINGS.get(tag, tag) for tag in tags]


def _known_architecture(tag: str) -> str:
    if not ARCHITECTURE.fullmatch(tag):
        raise ValueError("use a name such as gfx942, sm_90 or x86_64, or one of amd, nvidia, gpu and cpu")
    return tag


def _known_dtype(tag: str) -> str:
    if not DTYPE.fullmatch(tag):
        raise ValueError("use a name such as bfloat16, float8 or int8")
    return tag


Dtype = Annotated[str, AfterValidator(_known_dtype)]
Architecture = Annotated[str, AfterValidator(_known_architecture)]
AS_TAGS = BeforeValidator(_as_tags)


class NoteHeader(Record):
    """Says where a note applies. An empty list sets no condition. Other keys, as editors add them, are ignored."""

    title: str = ""
    architectures: Annotated[list[Architecture], AS_TAGS] = Field(
        default=[], validation_alias=AliasChoices("architectures", "architecture", "arch")
    )
    languages: Annotated[list[Language], AS_TAGS] = Field(
        default=[], validation_alias=AliasChoices("languages", "language")
    )
    operators: Annotated[list[Kind], AS_TAGS] = Field(
        default=[], validation_alias=AliasChoices("operators", "operator")
    )
    dtypes: Annotated[list[Dtype], AS_TAGS] = Field(default=[], validation_alias=AliasChoices("dtypes", "dtype"))
    clocks: Annotated[list[Clock], AS_TAGS] = Field(default=[], validation_alias=AliasChoices("clocks", "clock"))
    bottlenecks: Annotated[list[Limiter], AS_TAGS] = Field(
        default=[], validation_alias=AliasChoices("bottlenecks", "bottleneck")
    )
    sources: Annotated[list[str], BeforeValidator(_as_list)] = Field(
        default=[], validation_alias=AliasChoices("sources", "source")
    )

    @property
    def tags(self) -> list[str]:
        return [*self.architectures, *self.languages, *self.operators, *self.dtypes, *self.clocks, *self.bottlenecks]


class Note(Record):
    """One piece of advice, from Ratchet's own notes or from a user's folder."""

    name: str
    """The file's path within its folder, without the suffix. A user's note has `user/` in front."""
    title: str
    text: str
    header: NoteHeader

    @property
    def is_users(self) -> bool:
        return self.name.startswith("user/")


def parse_note(name: str, markdown: str) -> Note:
    """Parses a note. Its title is the header's, or else a heading on its first line, or else its name."""
    plain = COLOUR_CODE.sub("", markdown).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a terminal or a page
    text = "\n".join(line.rstrip() for line in plain.splitlines()).strip()
    header = NoteHeader()
    found = HEADER.match(text)
    if found and HEADER_START.match(text):  # otherwise the dashes are Markdown's horizontal rules
        header = _parse_header(found["yaml"])
        text = text[found.end() :].strip()
    elif HEADER_START.match(text):
        raise RatchetError("its header has no end; close it with a line of ---")
    if not text:
        raise RatchetError("it has no text")

    title = header.title
    heading = HEADING.match(text)
    if heading and not title:
        title = heading["title"]
        text = text[heading.end() :].strip()
    one_line_title = " ".join((title or name).split())
    return Note(name=name, title=shortened(one_line_title, MAX_TITLE), text=text, header=header)


def _parse_header(text: str) -> NoteHeader:
    try:
        # This loader builds only texts, lists and mappings, so that `title: 2024` stays a text.
        fields = yaml.load(text.expandtabs(2), Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" in line {mark.line + 2}" if mark else ""
        raise RatchetError(f"its header is not valid YAML{place}; put quotes around a value with a colon") from error
    if not isinstance(fields, dict):
        raise RatchetError("its header must have lines such as `languages: [triton]`")
    try:
        return NoteHeader.model_validate({key.lower(): value for key, value in fields.items()})
    except ValidationError as error:
        mistake = error.errors()[0]
        value = f" {shortened(mistake['input'], MAX_TITLE)!r}" if isinstance(mistake["input"], str) else ""
        advice = mistake["msg"].removeprefix("Value error, ")
        raise RatchetError(f"its header has a bad value{value} for `{mistake['loc'][0]}`: {advice}") from error
