"""Child processes and a temporary folder that do not outlive this process, even if it is killed.

Each child leads a process group, which is killed whole at the end. A shell waits on a pipe from this
process, and does the same if this process dies first.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import psutil

from fedspike.common.errors import RunError

WATCHER = """
while read group; do groups="$groups -$group"; done
[ -z "$groups" ] || { kill -s KILL -- $groups; sleep 1; }
rm -rf -- "$SCRATCH"
"""
CALLER = """
import multiprocessing.connection, os, pkgutil, sys
os.set_inheritable(int(sys.argv[2]), False)
pkgutil.resolve_name(sys.argv[1])(multiprocessing.connection.Connection(int(sys.argv[2])))
"""
# A Unix socket's path holds about 104 bytes. Ray adds up to 68 to our folder, and our folder 13 to this.
MAX_TMPDIR_BYTES = 22
SHORT_TMPDIRS = ("/tmp", "/var/tmp", "/dev/shm")
LEAVE_SECONDS = 10


class Guard:
    def __enter__(self) -> Self:
        wanted = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
        short = (path for path in (wanted, *SHORT_TMPDIRS) if len(os.fsencode(path)) <= MAX_TMPDIR_BYTES)
        parent = next((path for path in short if os.access(path, os.W_OK)), wanted)
        try:
            self.scratch = Path(tempfile.mkdtemp(prefix="fsp-", dir=parent)).absolute()
        except OSError as error:
            raise RunError(f"Cannot make a temporary folder in {parent}: {error.strerror}. Set TMPDIR.") from None
        self._children: list[subprocess.Popen[bytes]] = []
        self._open = ExitStack()
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", WATCHER],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", os.defpath), "SCRATCH": str(self.scratch)},
            start_new_session=True,
        )
        return self

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        try:
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
        except OSError as error:
            raise RunError(f"Cannot start another process: {error.strerror}.") from None
        self._children.append(child)
        assert self._watcher.stdin is not None
        self._watcher.stdin.write(b"%d\n" % child.pid)
        return child

    def call(self, function: str, **options: Any) -> tuple[Connection, subprocess.Popen[bytes]]:
        """Start a Python that calls "MODULE:FUNCTION" with the other end of this connection."""
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-c", CALLER, function, str(theirs.fileno())]
            return self._open.enter_context(ours), self.start(command, pass_fds=[theirs.fileno()], **options)

    def __exit__(self, *exception: object) -> None:
        groups = {child.pid for child in self._children}
        for child in self._children:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        deadline = time.monotonic() + LEAVE_SECONDS
        while any(_running_in(pid, groups) for pid in psutil.pids()) and time.monotonic() < deadline:
            time.sleep(0.02)
        shutil.rmtree(self.scratch, ignore_errors=True)
        with self._open, self._watcher:
            self._watcher.kill()


def _running_in(pid: int, groups: set[int]) -> bool:
    try:
        return os.getpgid(pid) in groups and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False
