"""Runs a Ray simulation in a child process, under a guard that ends all of it.

Flower's simulation hangs on Ctrl-C, and Ray's agents linger after their driver dies. Checkpoints are
atomic, so killing the child's whole process group is always safe.
"""

import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedspike.common.errors import RunError
from fedspike.common.events import Event, Observer, Started
from fedspike.sim.guard import Guard
from fedspike.sim.job import Job, RayOptions

LOG_FILE = "ray.log"
LEAVE_SECONDS = 10


def run_on_ray(job: Job, options: RayOptions, observe: Observer) -> dict[str, Any]:
    """Returns the run's summary, or raises what the child raised."""
    folder = None
    with Guard() as guard, (guard.scratch / LOG_FILE).open("w+b") as log:
        ours, child = guard.call("fedspike.sim.ray.driver:main", stdout=log, stderr=log)

        def receive() -> Any:
            try:
                return ours.recv()
            except (EOFError, ConnectionError):
                with suppress(subprocess.TimeoutExpired):
                    child.wait(LEAVE_SECONDS)
                return _crash(child.returncode, guard.scratch / LOG_FILE, folder)

        with suppress(ConnectionError):  # it has died, which `receive` will show
            ours.send((job, options, guard.scratch))
        while isinstance(message := receive(), Event):
            folder = message.folder if isinstance(message, Started) else folder
            observe(message)
    if isinstance(message, BaseException):
        raise message
    return message


def _crash(status: int | None, log: Path, folder: Path | None) -> RunError:
    if status == -signal.SIGKILL:
        text = "The simulation process was killed, as happens when memory runs out. Fewer --workers need less."
    else:
        lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
        last_words = f": {lines[-1][:400]}" if lines else "."
        text = f"The simulation process ended with status {status}{last_words}"
    if folder and log.stat().st_size:
        with suppress(OSError):
            text += f"\nIts output is in {shutil.copy(log, folder)}."
    return RunError(text)
