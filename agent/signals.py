"""Turns a signal into a clean stop."""

import signal
import time

GRACE_SECONDS = 10


def stop_on_signals() -> None:
    """A second signal does not cut the clean stop short, unless that takes too long."""
    first = -float("inf")

    def stop(*_: object) -> None:
        nonlocal first
        if time.monotonic() - first > GRACE_SECONDS:
            first = time.monotonic()
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
