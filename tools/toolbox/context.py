"""The state that an iteration's tool calls share."""

from dataclasses import dataclass, field

from ratchet.memory.history import History
from ratchet.memory.notes.library import Library
from ratchet.memory.records import Verdict
from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.evaluator.interface import Evaluator
from ratchet.tools.source.repository import Repository
from ratchet.tools.tuning.tuner import Tuner, Tuning


@dataclass(frozen=True)
class Submission:
    """What a proposer said about its draft when it submitted it."""

    summary: str
    hypothesis: str
    restructuring: bool
    repair: bool = False
    plan: str = ""


@dataclass(frozen=True)
class Refusal:
    """An edit that was not applied, and why."""

    edit: str
    verdict: Verdict


@dataclass(kw_only=True)
class ToolContext:
    """A draft, and all that a tool may use to read, change or measure it."""

    repository: Repository
    evaluator: Evaluator
    history: History
    notes: Library = field(default_factory=Library)
    tuner: Tuner
    run: str
    """The run's name, as history knows it."""
    base: Incumbent
    """The incumbent as the proposer knows it. Another conversation's win may have replaced it since."""
    base_was_repaired: bool = False
    """Whether another conversation has had a repair accepted, which the base still lacks."""
    draft: str = field(init=False)
    """The commit that edits build on. It starts as the base's."""
    promising: dict[str, float] = field(default_factory=dict)
    """The drafts that `bench` found clearly faster than the base, with their speedups."""
    refused: Refusal | None = None
    """The last edit that was refused."""
    tuning: Tuning | None = None
    """The result of the last `tune` call."""
    submission: Submission | None = None
    """Set by `submit`, which ends the iteration."""

    def __post_init__(self) -> None:
        self.draft = self.base.commit

    def diff(self) -> str:
        """Returns what the draft changes in the base."""
        return self.repository.diff(self.base.commit, self.draft)

    def why_unchanged(self) -> Refusal:
        """Explains a submitted draft that changes nothing. The usual cause is a refused edit."""
        return self.refused or Refusal("", Verdict(reason="bad_patch", detail="no change was submitted"))

    def rebase(self, incumbent: Incumbent) -> str:
        """Moves the draft on top of `incumbent`. Returns what to tell the proposer, if that changed anything."""
        if incumbent.commit == self.base.commit:
            return ""
        edit = self.diff()
        self.draft, merged = self.repository.rebase(self.base.commit, self.draft, incumbent.commit)
        self.base = incumbent
        self.promising = {}
        would_undo_repair = self.base_was_repaired and not merged
        self.base_was_repaired = False
        if would_undo_repair:  # the faulty code may well be faster, so the draft must not replace the repair
            self.draft = incumbent.commit
            detail = "it clashes with a repair that was accepted meanwhile"
            self.refused = Refusal(edit, Verdict(reason="bad_patch", detail=detail))
            return "[A repair was accepted meanwhile, and clashes with your edits. They are discarded, so read again.]"
        if edit and not self.diff():
            self.refused = Refusal(edit, Verdict(reason="bad_patch", detail="the same change was accepted meanwhile"))
        if merged:
            return "[Another patch was accepted meanwhile. Your draft has it now, so read a file before you edit it.]"
        return "[Another patch was accepted meanwhile, and clashes with yours. Your draft replaces it if it is faster.]"
