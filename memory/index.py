"""The controller's handle on the vector index, which lives in a child process."""

import contextlib
import json
import os
import select
import subprocess
import sys
from pathlib import Path
from typing import Any

QUIET = {"ORT_DISABLE_TELEMETRY": "1", "ANONYMIZED_TELEMETRY": "False", "HF_HUB_DISABLE_TELEMETRY": "1"}
START_SECONDS = 180  # the first start downloads 90 MB
REPLY_SECONDS = 900  # a reply may wait for a rebuild


class IndexUnavailable(Exception):
    pass


class Index:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._process: subprocess.Popen[bytes] | None = None

    def nearest(self, query: str, limit: int) -> list[int]:
        """Brings the index up to date and searches it. An index that fails is rebuilt, once."""
        for flags in ([], ["rebuild"]):
            process = self._process or self._start(flags)
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(json.dumps([query, limit]).encode() + b"\n")
            if reply := self._reply(REPLY_SECONDS):
                return list(reply["numbers"])
        raise IndexUnavailable(f"the index in {self._home} failed even after a rebuild")

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
            self._process = None

    def _start(self, flags: list[str]) -> subprocess.Popen[bytes]:
        process = self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ratchet.memory.index_process", str(self._home), *flags],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._home,  # Chroma reads the `.env` of the folder that it runs in
            env=os.environ | QUIET | _absolute("RATCHET_EMBEDDINGS"),
            start_new_session=True,
        )
        greeting = self._reply(START_SECONDS)
        if greeting != {}:
            self.close()
            raise IndexUnavailable(greeting["unavailable"] if greeting else "the index did not start")
        return process

    def _reply(self, seconds: float) -> dict[str, Any] | None:
        assert self._process and self._process.stdout
        if select.select([self._process.stdout], [], [], seconds)[0] and (line := self._process.stdout.readline()):
            return dict(json.loads(line))
        self.close()
        return None


def _absolute(variable: str) -> dict[str, str]:
    value = os.environ.get(variable)
    return {variable: str(Path(value).expanduser().absolute())} if value else {}
