"""Takes turns on a device for one pool's workers, and keeps each turn short."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

from ratchet.tools.common.stopwatch import Stopwatch
from ratchet.tools.devices.queue import DeviceQueue, Turn

T = TypeVar("T")

SLICE_SECONDS = 1.5
"""After this long, a turn ends at the next safe moment if anyone is waiting."""
SILENT_WAIT_SECONDS = 2


class Occupant(Protocol):
    """The processes that run during a turn."""

    def is_busy(self) -> bool:
        """Tells whether any of them is in the middle of a request."""

    def vacate(self) -> None:
        """Makes sure that none of them uses the device any longer."""

    def resume(self) -> None:
        """Continues what `vacate` has paused."""

    def check_open(self) -> None:
        """Raises if they have been told to stop for good."""


class TurnTaker:
    """Holds at most one turn at a time, for one thread. Checks share a turn, and a measurement has it alone."""

    def __init__(
        self, queue: DeviceQueue, occupant: Occupant, stopwatch: Stopwatch, on_long_wait: Callable[[], None]
    ) -> None:
        self.memory = 0
        """The bytes of the device's memory that a shared turn asks for."""
        self._queue = queue
        self._occupant = occupant
        self._stopwatch = stopwatch
        self._on_long_wait = on_long_wait
        self._turn: Turn | None = None
        self._needs_device_alone = False
        self._began = 0.0
        self._interruptions = 0

    @property
    def held(self) -> bool:
        return self._turn is not None

    @property
    def is_sharing(self) -> bool:
        """Whether a turn is held for work that could run beside that of others."""
        return self.held and not self._needs_device_alone

    @contextmanager
    def turn(self, *, exclusive: bool) -> Iterator[None]:
        """Holds a turn for the length of the block. Inside another such block, it uses that turn if it will do.

        Shared work that follows a measurement has the rest of its slice, since queueing again would take longer.
        """
        is_outermost = not self.held
        needed_device_alone = self._needs_device_alone
        self._needs_device_alone = exclusive or needed_device_alone
        try:
            if self._turn is None or (exclusive and not self._turn.ticket.exclusive):
                self._leave()
                self._wait()
            elif exclusive and not needed_device_alone:
                self._occupant.vacate()
            yield
        finally:
            self._needs_device_alone = needed_device_alone
            if is_outermost:
                self._leave()

    def measure(self, work: Callable[[], T]) -> T:
        """Does `work` with the device alone, and repeats it if this process was suspended meanwhile."""
        with self.turn(exclusive=True), self._stopwatch.doing("timing"):
            while True:
                self.give_way()
                interruptions_before = self._interruptions
                result = work()
                self._regain_if_lost()
                if self._interruptions == interruptions_before:
                    return result

    def give_way(self) -> None:
        """Goes to the end of the queue if the turn has lasted long enough, and someone is waiting."""
        self._regain_if_lost()
        if self.is_overdue():
            self._queue_again()

    def is_overdue(self) -> bool:
        """Tells whether a turn is held that others have waited for long enough."""
        return self.held and time.monotonic() - self._began > SLICE_SECONDS and self._queue.has_waiters()

    def before_request(self) -> None:
        """Lets others in between two checks. A measurement chooses its own moments."""
        assert self._turn, "a worker may use the device only during a turn"
        self._occupant.check_open()
        if self.is_sharing and not self._occupant.is_busy():
            self.give_way()
        else:
            self._regain_if_lost()

    def while_waiting(self, seconds: float, *, compiling: bool) -> None:
        """Lets others in while a request is held up by a compiler, which runs on meanwhile."""
        self._occupant.check_open()
        if compiling:
            self._stopwatch.recharge(seconds, "compile")
            self.give_way()

    def _regain_if_lost(self) -> None:
        if self._turn and not self._turn.lease.valid:
            self._interruptions += 1
            self._queue_again()

    def _queue_again(self) -> None:
        self._leave()
        self._wait()
        self._occupant.resume()

    def _wait(self) -> None:
        announce_at = time.monotonic() + SILENT_WAIT_SECONDS

        def on_wait() -> None:
            nonlocal announce_at
            self._occupant.check_open()
            if time.monotonic() > announce_at:
                announce_at = float("inf")
                self._on_long_wait()

        with self._stopwatch.doing("waiting"):
            exclusive = self._needs_device_alone
            self._turn = self._queue.wait_for_turn(exclusive=exclusive, memory=self.memory, on_wait=on_wait)
        self._began = time.monotonic()

    def _leave(self) -> None:
        turn = self._turn
        if turn is None:
            return
        self._turn = None
        try:
            self._occupant.vacate()
        finally:
            turn.lease.close()
