"""The controller's end of the fork server, which starts and kills workers. Its verbs are in worker/fork_server.py."""

import ctypes
import json
import os
import secrets
import signal
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from ratchet.tools import worker
from ratchet.tools.common.errors import HarnessError
from ratchet.tools.common.process import last_lines

from .sandbox import Sandbox
from .watchdog import START_SECONDS

ENTRY_POINT = Path(worker.__file__).with_name("start.py")
EXIT_SECONDS = 5
MAX_REPLY_BYTES = 256
LOG_LINES_SHOWN = 8
MFD_CLOEXEC = 1  # a flag of memfd_create(2)


class ForkServer:
    """A sandboxed process under the target's Python that has imported torch, so that forking a worker is quick."""

    def __init__(self, python: Path, folder: Path, env: dict[str, str], sandbox: Sandbox) -> None:
        self.mutex = threading.RLock()
        """Held by a thread from its request until the answer."""
        self._python = python
        self._log_path = folder / "fork-server.log"
        self._control, server_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(START_SECONDS)
        buffer_fd = _create_memory_file()  # every worker inherits it as its `TensorBuffer`
        inherited_fds = (server_end.fileno(), buffer_fd)
        with server_end, self._log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [*sandbox.prefix([folder], may_mount=True), python, ENTRY_POINT, *map(str, inherited_fds)],
                pass_fds=inherited_fds,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        os.close(buffer_fd)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, verb: str, argument: object = None, fds: Sequence[int] = ()) -> str:
        """Sends a request without waiting, and returns its nonce. The server handles requests in order."""
        nonce = secrets.token_hex(4)
        request = json.dumps([nonce, verb, argument]).encode()
        try:
            socket.send_fds(self._control, [request], fds)
        except OSError as error:
            raise self._close_after_failure() from error
        return nonce

    def ask(self, verb: str, argument: object = None, fds: Sequence[int] = ()) -> int:
        """Sends a request, and returns its answer. Replies to earlier requests are skipped."""
        with self.mutex:
            nonce = self.send(verb, argument, fds)
            while True:
                try:
                    reply_nonce, answer = json.loads(self._control.recv(MAX_REPLY_BYTES))
                except (OSError, ValueError) as error:
                    raise self._close_after_failure() from error
                if reply_nonce == nonce:
                    return int(answer)

    def close(self) -> None:
        """Stops the server and all its workers."""
        self._control.close()  # the server then kills every worker, and exits
        try:
            self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _close_after_failure(self) -> HarnessError:
        """Stops a server that no longer answers, and returns an error that quotes its log."""
        self.close()
        log = last_lines(self._log_path.read_text(errors="replace"), LOG_LINES_SHOWN)
        return HarnessError(f"the process that starts workers, under {self._python}, has ended:\n{log}")


def _create_memory_file() -> int:
    """Returns the descriptor of a new file in memory. Conda builds its Python without `os.memfd_create`."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"ratchet-buffer", MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd
