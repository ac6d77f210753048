"""A throwaway HOME and the processes started in it (Linux only). The suites use it too."""

import contextlib
import hashlib
import os
import shutil
import signal
import tempfile
import time
import uuid
from pathlib import Path
from typing import Self

MARKER = "ACP_SCRATCH"


class Failure(Exception):
    """A command failed or gave a wrong answer."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def proc_file(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


class Scratch:
    """Everything started with `env` inherits a unique marker, by which it is found and ended."""

    def __init__(self, prefix: str, project: str = "project") -> None:
        self.root = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
        self.home, self.cwd, self.tmp = (self.root / name for name in ("home", project, "tmp"))
        for folder in (self.home, self.cwd, self.tmp):
            folder.mkdir(mode=0o700)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "LANG": "C.UTF-8",
            MARKER: uuid.uuid4().hex,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_all()
        shutil.rmtree(self.root, ignore_errors=True)
        # acpx keeps its sockets outside HOME, in a folder named after it.
        digest = hashlib.sha256(bytes(self.home)).hexdigest()[:10]
        shutil.rmtree(f"/tmp/acpx-{digest}", ignore_errors=True)

    def owns(self, pid: int) -> bool:
        return f"{MARKER}={self.env[MARKER]}".encode() in proc_file(pid, "environ").split(b"\0")

    def pids(self) -> list[int]:
        return [
            int(name) for name in os.listdir("/proc") if name.isdigit() and self.owns(int(name))
        ]

    def kill(self, pid: int) -> bool:
        """Sends SIGKILL, but only to a process that was started here."""
        with contextlib.suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid)) as handle:
            if self.owns(pid):
                signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
                return True
        return False

    def kill_all(self) -> None:
        while [pid for pid in self.pids() if self.kill(pid)]:
            time.sleep(0.02)
