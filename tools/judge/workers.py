"""The controller's end of the worker processes."""

import contextlib
import json
import os
import secrets
import select
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import psutil
from pydantic import TypeAdapter

from ratchet.tools import worker
from ratchet.tools.commands import Output, last_lines
from ratchet.tools.rejection import HarnessError
from ratchet.tools.target import Target
from ratchet.tools.worker.protocol import Fault, FaultKind

T = TypeVar("T")
Blame = Callable[[Fault], Exception]

ENTRY_POINT = Path(worker.__file__).with_name("start.py")
START_SECONDS = 600  # torch imports slowly from a cold network disk
MAX_REPLY_BYTES = 16 << 20
POLL_SECONDS = 0.25


class Pool:
    """The warm parent, and the blank workers that wait for a job."""

    def __init__(self, target: Target, folder: Path, env: dict[str, str]) -> None:
        self.target = target
        self._spares: deque[Worker] = deque()
        self._log = folder / "parent.log"
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(START_SECONDS)
        tray = os.memfd_create("ratchet-tray")
        with theirs, self._log.open("wb") as log:
            self._parent = subprocess.Popen(
                [target.python, ENTRY_POINT, str(theirs.fileno()), str(tray)],
                pass_fds=(theirs.fileno(), tray),
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        os.close(tray)

    def take(self) -> "Worker":
        return self._spares.popleft() if self._spares else Worker(self)

    def stock(self, count: int, device: str) -> None:
        """Spares start the GPU in the background."""
        while len(self._spares) < count:
            self._spares.append(spare := Worker(self))
            spare.send("warm", device=device)

    def settle(self) -> None:
        """Waits until no spare is still starting, which would disturb a measurement."""
        for spare in self._spares:
            spare.wait()

    def tell_parent(self, verb: str, argument: object = None, fds: tuple[int, ...] = ()) -> int:
        nonce = secrets.token_hex(4)  # after an interrupt, an earlier answer may still be on its way
        try:
            socket.send_fds(self._control, [json.dumps([nonce, verb, argument]).encode()], fds)
            while (reply := json.loads(self._control.recv(256)))[0] != nonce:
                pass
        except (OSError, ValueError) as error:
            said = last_lines(self._log.read_text(errors="replace"), 8)
            raise HarnessError(f"the workers' parent, under {self.target.python}, has ended:\n{said}") from error
        return int(reply[1])

    def close(self) -> None:
        for spare in self._spares:
            spare.hang_up()
        self._control.close()  # on which the parent kills every worker
        try:
            self._parent.wait(5)
        except subprocess.TimeoutExpired:
            self._parent.kill()


class Worker:
    """Between requests a worker is frozen, so it can neither work off the clock nor slow its rival."""

    def __init__(self, pool: Pool) -> None:
        self.output = Output()
        self.blame: Blame = lambda fault: HarnessError(f"a worker did not start: {fault}")
        self.caches: Path | None = None
        """Files that appear there show that it is compiling."""
        self._pool = pool
        self._pending: deque[str] = deque()
        self._received = b""
        self._exit_code: int | None = None
        self._channel, theirs = socket.socketpair()
        self._log, log_end = os.pipe()
        with theirs:
            self.pid = pool.tell_parent("fork", fds=(theirs.fileno(), log_end))
        os.close(log_end)

    def ask(self, verb: str, kind: type[T], **arguments: Any) -> T:
        self.send(verb, **arguments)
        return self.receive(kind)

    def do(self, verb: str, **arguments: Any) -> None:
        self.send(verb, **arguments)
        self.wait()

    def send(self, verb: str, **arguments: Any) -> None:
        self._pending.append(nonce := secrets.token_hex(8))
        request = json.dumps({"nonce": nonce, "verb": verb, "arguments": arguments}, default=asdict)
        self._signal(signal.SIGCONT)
        with contextlib.suppress(ConnectionError):  # `wait` says how it died
            self._channel.sendall(request.encode() + b"\n")

    def receive(self, kind: type[T]) -> T:
        value = self.wait()
        try:
            return _adapter(kind).validate_python(value)  # type: ignore[no-any-return,arg-type]
        except ValueError as error:
            raise self.blame(Fault("tampered", "the worker's reply was forged")) from error

    def wait(self) -> object:
        """Waits for all that was sent, and returns the last answer."""
        value = None
        try:
            while self._pending:
                value = _unpack(self._read_line(), self._pending.popleft())
        except Fault as fault:
            raise self.blame(fault) from None
        self._signal(signal.SIGSTOP)
        return value

    def descendants(self) -> list[psutil.Process]:
        """The processes that it started and that still live."""
        found = []
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    found += [child] if child.status() != psutil.STATUS_ZOMBIE else []
        return found

    @property
    def alive(self) -> bool:
        return self._exit_code is None

    def close(self) -> int:
        """Returns the exit code."""
        if self._exit_code is None:
            for child in self.descendants():
                with contextlib.suppress(psutil.Error):
                    child.kill()
            self._exit_code = self._pool.tell_parent("reap", self.pid)
            while select.select([self._log], [], [], 0)[0] and self._drain():
                pass
            self.hang_up()
        return self._exit_code

    def hang_up(self) -> None:
        self._channel.close()
        os.close(self._log)

    def _read_line(self) -> bytes:
        """A step has `timeout` seconds from the last sign of compiling, and `build_timeout` in all."""
        config = self._pool.target.config
        limit = config.timeout if self.caches else START_SECONDS
        started = alive = checked = time.monotonic()
        sources: list[Any] = [self._channel, self._log]
        while b"\n" not in self._received:
            ready = select.select(sources, [], [], POLL_SECONDS)[0]
            if self._log in ready and not self._drain():
                sources.remove(self._log)
            if self._channel in ready:
                self._read_channel()
            elif (now := time.monotonic()) - checked >= POLL_SECONDS:
                if psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE:  # a child of its holds the channel open
                    raise self._death()
                alive, checked = now if self._compiled_within(now - checked) else alive, now
                if now - alive > limit:
                    raise Fault("timeout", f"no answer within {limit:g} s: the kernel hangs, or is far too slow")
                if now - started > max(config.build_timeout, limit):
                    raise Fault("timeout", f"still compiling or tuning after {config.build_timeout:g} s")
        line, _, self._received = self._received.partition(b"\n")
        return line

    def _read_channel(self) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = self._channel.recv(1 << 20)
        if not data:
            raise self._death()
        self._received += data
        if len(self._received) > MAX_REPLY_BYTES:
            raise Fault("tampered", "the worker's channel was flooded")

    def _death(self) -> Fault:
        code = self.close()
        how = f"was killed by {signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exited with code {code}"
        said = str(self.output).partition("\nExtension modules:")[0].splitlines()
        kept = [line for line in said if line and "/tools/worker/" not in line and "<frozen" not in line]
        return Fault("crashed", f"the process {how}\n{last_lines(chr(10).join(kept), 12)}".strip())

    def _compiled_within(self, seconds: float) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            if any(child.status() == psutil.STATUS_RUNNING for child in self.descendants()):
                return True
            since = time.time() - seconds
            return any(Path(folder).stat().st_mtime > since for folder, _, _ in os.walk(self.caches or os.devnull))
        return False

    def _drain(self) -> bool:
        self.output.add(data := os.read(self._log, 1 << 16))
        return bool(data)

    def _signal(self, number: int) -> None:
        if self._exit_code is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)


def _unpack(line: bytes, nonce: str) -> object:
    try:
        reply = json.loads(line)
        if reply["nonce"] == nonce and "value" in reply:
            return reply["value"]
        if reply["nonce"] == nonce:
            raise Fault(_adapter(FaultKind).validate_python(reply["fault"]), str(reply["detail"])[-3000:])
    except (ValueError, KeyError, TypeError):
        pass
    raise Fault("tampered", "the worker's reply was forged")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
