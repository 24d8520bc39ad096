"""Fails a test that starts a process without the `processes` marker, so that `make test-fast` stays fast.

Only what this project's code starts is counted. Libraries run short probes of their own (ldconfig, uname,
fc-list), and whether they do depends on the machine and on what it has cached.
"""

import sys
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import ROOT

STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "_posixsubprocess.fork_exec"}
# The modules that start a process on behalf of their caller.
GO_BETWEENS = {__name__, "subprocess", "multiprocessing", "concurrent", "asyncio", "os", "pty"}
_allowed = True


@contextmanager
def allowing(allowed):
    global _allowed
    before, _allowed = _allowed, allowed
    try:
        yield
    finally:
        _allowed = before


def _asked_for_by_this_project():
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in GO_BETWEENS:
            file = Path(frame.f_code.co_filename)
            return file.is_relative_to(ROOT) and "site-packages" not in file.parts
    return False


def _audit(event, arguments):
    if event in STARTS and not _allowed and _asked_for_by_this_project():
        pytest.fail(f"This test starts a process ({event}). Mark it with @pytest.mark.processes.")


sys.addaudithook(_audit)
