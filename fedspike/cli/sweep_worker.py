"""Plays a sweep's runs one after another, so that they share one start: in a worker process, or inline."""

import os
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TextIO

from fedspike.cli.run_commands import execute
from fedspike.cli.terminal import say_error
from fedspike.common import plugins
from fedspike.common.errors import InputError, RunError
from fedspike.sim.sweep.running import Order

MAIN = f"{__name__}:main"


def play(order: Order) -> None:
    """All that the run says goes to its log, its failure too."""
    plugins.forget_files()  # an earlier run's may have taken a built-in name
    with open_log(order.log) as log, redirect_stdout(log), redirect_stderr(log):
        try:
            execute(order.job, order.workers, inline=order.address is None, address=order.address)
        except (InputError, RunError) as error:
            say_error(error)
        except (Exception, SystemExit):
            traceback.print_exc()


def open_log(path: Path) -> TextIO:
    return path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")


def main(connection: Connection) -> None:
    while order := connection.recv():
        with open_log(order.log) as log:
            for stream in (sys.stdout, sys.stderr):  # for what libraries write past Python
                os.dup2(log.fileno(), stream.fileno())
        play(order)
        connection.send(None)
