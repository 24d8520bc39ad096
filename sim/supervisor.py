"""Runs a Ray simulation in a child process, and sees that nothing of it outlives the command.

Flower's simulation hangs on Ctrl-C, and Ray's agents linger after their driver dies. So the child gets a
process group of its own, which is killed whole at the end; checkpoints are atomic, so that is always
safe. A shell waits on a pipe from this process and does the same if this process is killed first.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from fedspike.common.errors import RunError
from fedspike.common.events import Event, Observer, Started
from fedspike.sim.job import Job, RayOptions

GUARD = 'read group; read _; [ -z "$group" ] || { kill -s KILL -- "-$group"; sleep 1; }; rm -rf -- "$SCRATCH"'
CHILD = "from fedspike.sim.driver import main; main()"
LOG_FILE = "ray.log"
# A Unix socket's path holds about 104 bytes. Ray adds up to 68 to our folder, and our folder 13 to this.
MAX_TMPDIR_BYTES = 22
SHORT_TMPDIRS = ("/tmp", "/var/tmp", "/dev/shm")
LEAVE_SECONDS = 10


def run_on_ray(job: Job, options: RayOptions, observe: Observer) -> dict[str, Any]:
    """Returns the run's summary, or raises what the child raised."""
    ours, theirs = Pipe()
    folder = None
    with ours, _guarded_scratch() as (scratch, guard), (scratch / LOG_FILE).open("w+b") as log:
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", CHILD, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            os.write(guard, b"%d\n" % child.pid)
            ours.send((job, options, scratch))  # the child starts nothing until it has this
            while isinstance(message := ours.recv(), Event):
                folder = message.folder if isinstance(message, Started) else folder
                observe(message)
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                child.wait(LEAVE_SECONDS)
            message = _crash(child.returncode, scratch / LOG_FILE, folder)
        finally:
            _kill_group(child)
    if isinstance(message, BaseException):
        raise message
    return message


@contextmanager
def _guarded_scratch() -> Iterator[tuple[Path, int]]:
    """A private folder with a path short enough for Ray's sockets, and the pipe to the guard."""
    wanted = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    usable = (p for p in (wanted, *SHORT_TMPDIRS) if len(os.fsencode(p)) <= MAX_TMPDIR_BYTES and os.access(p, os.W_OK))
    try:
        scratch = Path(tempfile.mkdtemp(prefix="ray-", dir=next(usable, wanted))).absolute()
    except OSError as error:
        raise RunError(
            f"Cannot make a temporary folder for Ray: {error.strerror}. Set RAY_TMPDIR, or use --inline."
        ) from None
    guard = subprocess.Popen(
        ["/bin/sh", "-c", GUARD],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.environ.get("PATH", os.defpath), "SCRATCH": str(scratch)},
        start_new_session=True,
    )
    assert guard.stdin is not None
    with guard:
        try:
            yield scratch, guard.stdin.fileno()
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            guard.kill()


def _kill_group(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    deadline = time.monotonic() + LEAVE_SECONDS
    while any(_running_in(pid, child.pid) for pid in psutil.pids()) and time.monotonic() < deadline:
        time.sleep(0.02)


def _running_in(pid: int, group: int) -> bool:
    try:
        return os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False


def _crash(status: int | None, log: Path, folder: Path | None) -> RunError:
    if status == -signal.SIGKILL:
        text = "The simulation process was killed, as happens when memory runs out. Fewer --workers need less."
    else:
        lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
        text = f"The simulation process ended with status {status}" + (f": {lines[-1][:400]}" if lines else ".")
    if folder and log.stat().st_size:
        with suppress(OSError):
            text += f"\nIts output is in {shutil.copy(log, folder)}."
    return RunError(text)
