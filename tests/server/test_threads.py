"""Scoring takes no more threads than the caller's torch has."""

import sys

import pytest
import torch
from helpers import run_tiny, settings

import fedspike
from fedspike.common import machine
from fedspike.server.scoring import evaluator
from fedspike.sim.inline import run_inline
from fedspike.sim.job import NewRun

FORKS = """
import multiprocessing, sys, fedspike
from fedspike.common import machine

machine.cores = lambda: 4

def run(out):
    fedspike.run("quickstart", *sys.argv[1:], inline=True, progress=False, out=out)

run("parent")
child = multiprocessing.get_context("fork").Process(target=run, args=["child"])
child.start()
child.join(120)
child.kill()
sys.exit(child.exitcode != 0)
"""


@pytest.fixture
def threads_in_scoring(monkeypatch):
    seen, examine, before = [], evaluator.examine, torch.get_num_threads()
    monkeypatch.setattr(machine, "cores", lambda: 3)
    monkeypatch.setattr(evaluator, "examine", lambda *given: seen.append(torch.get_num_threads()) or examine(*given))
    yield seen
    torch.set_num_threads(before)


@pytest.mark.parametrize(("allowed", "taken"), [(1, 1), (8, 3)])
def test_scoring_takes_the_threads_that_torch_had_up_to_the_cores(small_npz, threads_in_scoring, allowed, taken):
    torch.set_num_threads(allowed)
    run_tiny(small_npz, "federation.rounds=1", "train.steps=1")
    assert threads_in_scoring == [taken]


def test_a_run_leaves_its_threads_to_the_next_in_its_process(small_npz, threads_in_scoring, tmp_path):
    torch.set_num_threads(2)
    config = fedspike.load_config("quickstart", *settings(small_npz, "federation.rounds=1", "method.name=fedbn"))
    run_inline(NewRun(config, tmp_path / "run"))
    assert torch.get_num_threads() == 2


@pytest.mark.full
def test_with_one_thread_a_forked_child_runs_too(launcher, small_npz):
    words = settings(small_npz, "federation.rounds=1")
    status, _, err = launcher.run(*words, prefix=[sys.executable, "-c", FORKS], OMP_NUM_THREADS="1")
    assert status == 0, err
