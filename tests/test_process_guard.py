import ctypes.util
import os
import subprocess

import pytest

from fedspike.client import doctor


@pytest.mark.parametrize(
    "start",
    [lambda: subprocess.run(["true"]), lambda: os.system("true"), lambda: doctor._child("-c", "pass")],
    ids=["subprocess", "system", "source"],
)
def test_an_unmarked_test_may_start_no_process(start):
    with pytest.raises(pytest.fail.Exception, match="Mark it"):
        start()


def test_a_library_may_probe_the_machine():
    ctypes.util.find_library("c")  # runs ldconfig


@pytest.mark.processes
def test_a_marked_test_may_start_one():
    assert subprocess.run(["true"]).returncode == 0


def test_the_launcher_brings_the_marker(launcher, request):
    assert request.node.get_closest_marker("processes")
