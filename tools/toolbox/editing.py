"""Tools that change the draft, and submit it."""

from typing import Self

from pydantic import Field, model_validator

from ratchet.tools.common.errors import Rejection
from ratchet.tools.source import patching

from .context import Refusal, Submission, ToolContext
from .tool import Arguments

MAX_PLAN_CHARACTERS = 6000


class ApplyPatch(Arguments):
    patch: str | None = None
    """A unified diff, or a `*** Begin Patch` block. Hunks are placed by their context, not by line numbers."""
    path: str | None = None
    """The file for `old` and `new`, or for `content`."""
    old: str | None = None
    """Text that occurs exactly once in the file."""
    new: str | None = None
    """What replaces `old`."""
    content: str | None = None
    """The file's whole new content."""
    reset: bool = False
    """First discard the draft's earlier edits. Alone, it only does that."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        forms = {name for name in ("patch", "old", "content") if getattr(self, name)}
        is_diff = forms == {"patch"}
        is_replacement = forms == {"old"} and self.path and self.new is not None
        is_whole_file = forms == {"content"} and self.path
        is_reset_alone = self.reset and not forms and not self.path
        if not (is_diff or is_replacement or is_whole_file or is_reset_alone):
            raise ValueError("send `patch`; or `path`, `old` and `new`; or `path` and `content`")
        return self


def apply_patch(context: ToolContext, arguments: ApplyPatch) -> str:
    """Edits the draft, in one of three forms: `patch`; `path`, `old` and `new`; or `path` and `content`. Edits add up.
    Each uses a tool call, so put several changes in one `patch`. A refused edit changes nothing."""
    repository = context.repository
    path = arguments.path or ""
    draft = context.base.commit if arguments.reset else context.draft
    try:
        if arguments.patch:
            draft = patching.apply_diff(repository, draft, arguments.patch)
        elif arguments.old:
            draft = patching.replace_text(repository, draft, path, arguments.old, arguments.new or "")
        elif arguments.content:
            draft = patching.write_file(repository, draft, path, arguments.content)
    except Rejection as rejection:
        edit = arguments.patch or arguments.model_dump_json(exclude_defaults=True)
        context.refused = Refusal(edit, rejection.verdict)
        return f"Refused ({rejection.reason}), and the draft is unchanged. {rejection}"
    context.draft = draft
    changed = repository.changed(context.base.commit, draft)
    if changed:
        return f"Applied. The draft changes {', '.join(changed)}; bench it when it is whole."
    return "The draft is now the same as the incumbent."


class Submit(Arguments):
    summary: str = Field(min_length=1)
    """What the change does, in one line, like a commit's subject."""
    hypothesis: str = ""
    """The evidence, and why the change should be faster. Later iterations read this, so add what you learned."""
    restructuring: bool = False
    """The change prepares a gain to come. If it is correct but not yet faster, the next iterations start from it."""
    repair: bool = False
    """The change fixes a fault in the last accepted patch, and may be slower than it. The two are judged as one patch,
    which must be correct and faster than the version before both."""
    plan: str = Field("", max_length=MAX_PLAN_CHARACTERS)
    """Your notes for the next iterations: the designs and directions worth trying, best first, how many tries each has
    had, and the facts that you found out. It replaces the plan in the brief. Leave it out to keep that one."""


def submit(context: ToolContext, arguments: Submit) -> str:
    """Ends this iteration and hands the draft to the judge. If nothing that you tried helped, submit your last attempt
    anyway, so that the result is remembered. If every shape is at its floor, you may submit no change, and say why."""
    context.submission = Submission(**arguments.model_dump())
    return "Submitted."
