"""The fork server imports torch once, and forks a worker whenever the controller asks for one.

It must never run a tensor operation or start the GPU, or its children would hang.

A request is the JSON list `[nonce, verb, argument]`, and its reply is `[nonce, answer]`. The verbs are:

- `fork` starts a worker on the file descriptors sent with the request, and answers with its process id.
- `spawn` does the same, but the worker is a new interpreter. It serves machines on which a forked one fails.
- `kill` kills the worker with the given process id, without waiting for it.
- `reap` waits for all killed workers, and answers with the exit code of the given one.
- `preload` imports the given modules, so that later workers inherit them.
"""

import contextlib
import ctypes
import gc
import json
import os
import signal
import socket
import sys
import traceback
from pathlib import Path

from . import server
from .children import adopt_orphans, kill, kill_children, wait_for_exit
from .importer import preload
from .protocol import STACK_SIGNAL

PR_SET_PDEATHSIG = 1  # an option of prctl(2)

MAX_REQUEST_BYTES = 1 << 20
MAX_FDS = 3  # a worker's channel, its log, and a pipe for its stack
STDOUT_FD = 1
STDERR_FD = 2
ENTRY_POINT = str(Path(__file__).with_name("start.py"))


def serve(*, control_fd: int, buffer_fd: int) -> None:
    """Answers the controller until it disconnects or dies. Then kills every worker, and exits."""
    control = socket.socket(fileno=control_fd)
    # The processes that a dead worker had started then become children of this one, which can kill them.
    adopt_orphans()
    signal.signal(STACK_SIGNAL, signal.SIG_IGN)  # or it would kill a worker that is still starting
    gc.freeze()
    with contextlib.suppress(ConnectionError):
        _answer_requests(control, buffer_fd)
    kill_children(keep=set())
    os._exit(0)


def _answer_requests(control: socket.socket, buffer_fd: int) -> None:
    running: set[int] = set()
    killed: set[int] = set()
    while True:
        message, fds, _, _ = socket.recv_fds(control, MAX_REQUEST_BYTES, MAX_FDS)
        if not message:
            return
        nonce, verb, argument = json.loads(message)
        answer = 0
        if verb in ("fork", "spawn"):
            answer = _start_worker(control, buffer_fd, *fds, new_interpreter=verb == "spawn")
            running.add(answer)
        elif verb == "kill":
            running.remove(argument)
            kill(argument)
            killed.add(argument)
        elif verb == "reap":
            exit_codes = {pid: wait_for_exit(pid) for pid in killed}
            answer = exit_codes.get(argument, 0)
            killed.clear()
            kill_children(keep=running)
        else:
            preload(argument)
            gc.freeze()
        control.send(json.dumps([nonce, answer]).encode())


def _start_worker(
    control: socket.socket, buffer_fd: int, channel_fd: int, log_fd: int, stack_fd: int, *, new_interpreter: bool
) -> int:
    """Returns the new worker's process id. In the worker itself, it never returns."""
    pid = os.fork()
    if pid:
        for fd in (channel_fd, log_fd, stack_fd):
            os.close(fd)
        return pid
    try:
        control.close()
        _detach(log_fd)
        fds = (buffer_fd, channel_fd, log_fd, stack_fd)
        if new_interpreter:
            for fd in fds:
                os.set_inheritable(fd, True)
            os.execv(sys.executable, [sys.executable, ENTRY_POINT, "worker", *map(str, fds)])
        run_worker(*fds)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def run_worker(buffer_fd: int, channel_fd: int, log_fd: int, stack_fd: int) -> None:
    """Serves the controller as a worker, until it disconnects."""
    for fd in (buffer_fd, channel_fd, stack_fd):
        os.set_inheritable(fd, False)
    # The controller learns of a worker's death when the channel closes, so no child may keep it open.
    os.register_at_fork(after_in_child=lambda: os.dup2(log_fd, channel_fd))
    sys.dont_write_bytecode = True  # a task may import helpers from the user's own folder
    server.serve(socket.socket(fileno=channel_fd), buffer_fd, stack_fd)


def _detach(log_fd: int) -> None:
    """Gives a new worker a process group and an output of its own."""
    os.setsid()
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    adopt_orphans()  # a daemonised process stays a descendant, where the controller sees it
    os.dup2(log_fd, STDOUT_FD)
    os.dup2(log_fd, STDERR_FD)
