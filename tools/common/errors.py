"""The two ways in which trying a patch can end early."""

from collections.abc import Iterator
from contextlib import contextmanager

from ratchet.memory.errors import RatchetError
from ratchet.memory.records import Reason, Verdict

from .text import printable


class Rejection(Exception):
    """The patch is at fault. The message tells its author what to fix."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(printable(detail))
        self.reason: Reason = reason

    @property
    def verdict(self) -> Verdict:
        return Verdict(reason=self.reason, detail=str(self))


class HarnessError(RatchetError):
    """Ratchet, the machine or the incumbent is at fault, so there is no verdict on the patch."""


class OutOfMemory(HarnessError):
    """A worker could not allocate memory, which may be because other runs hold it."""

    def __init__(self, cause: str, *, in_candidate: bool = False, where: str = "") -> None:
        place = f" {where}" if where else ""
        super().__init__(f"the device ran out of memory{place}; free some, or use smaller shapes: {cause}")
        self.cause = cause
        """The allocator's own message. It tells the size of the case, so a model must not see it."""
        self.in_candidate = in_candidate
        """Whether it was a candidate's own code that asked for the memory."""


@contextmanager
def needing_memory(where: str) -> Iterator[None]:
    """Makes an `OutOfMemory` in the block say where it happened, as in `at rows=8`."""
    try:
        yield
    except OutOfMemory as error:
        raise OutOfMemory(error.cause, in_candidate=error.in_candidate, where=where) from error
