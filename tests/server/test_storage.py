"""Checksums, and what a round writes."""

import shutil
from pathlib import Path

import pytest
from helpers import DATA, model_bytes, records, settings, untimed

import fedspike
from fedspike import InputError
from fedspike.common.events import RoundFinished
from fedspike.sim.inline import run_inline
from fedspike.sim.job import NewRun


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoint.safetensors"])
@pytest.mark.parametrize("place", [0.3, 0.6, 0.9])
def test_a_block_of_zeros_is_noticed(train, name, place):
    content = bytearray((train() / name).read_bytes())
    start = int(place * len(content))
    content[start : start + 4096] = bytes(4096)
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match="do not match its checksum"):
        fedspike.load_model(name)


@pytest.fixture(scope="module")
def copies(small_npz, tmp_path_factory):
    """A run's folder after each of its rounds, and last when it has ended."""
    root = tmp_path_factory.mktemp("rounds")

    def copy(event):
        if isinstance(event, RoundFinished):
            shutil.copytree(root / "run", root / str(event.record["round"]))

    run_inline(
        NewRun(fedspike.load_config("quickstart", *settings(small_npz, "federation.rounds=6")), root / "run"), copy
    )
    return [root / name for name in [*"123456", "run"]]


def test_a_checkpoint_does_not_grow_with_the_round(copies):
    first, *_, last, ended = [(folder / "checkpoint.safetensors").stat().st_size for folder in copies]
    assert abs(last - first) <= 16 < 6 * 300 < ended - last
    assert not (copies[-1] / "history.jsonl").exists()


@pytest.mark.parametrize("lost", [["history.jsonl"], ["metrics.jsonl"], ["history.jsonl", "metrics.jsonl"]])
def test_either_copy_of_the_history_will_do(cli, copies, lost, tmp_path):
    run = shutil.copytree(copies[3], tmp_path / "run")
    for name in lost:
        (run / name).write_text((run / name).read_text().replace('"round": 2', '"round": 7'))
    status, _, err = cli("resume", "run", "--inline")
    if lost[1:]:
        assert (status, "both are missing or changed" in err) == (2, True)
        assert fedspike.load_model(run).classes
    else:
        assert (model_bytes(run), untimed(run)) == (model_bytes(copies[-1]), untimed(copies[-1]))


def test_a_round_that_reached_the_journal_but_not_the_checkpoint_is_played_again(cli, copies, tmp_path):
    run = shutil.copytree(copies[3], tmp_path / "run")
    shutil.copy(copies[4] / "history.jsonl", run)
    assert cli("resume", "run", "--inline").status == 0
    assert (model_bytes(run), untimed(run)) == (model_bytes(copies[-1]), untimed(copies[-1]))


def test_an_unfinished_run_of_format_2_still_opens(cli, tmp_path):
    """The folder is never regenerated. A new format adds another beside it."""
    stored = DATA / "format-2"
    shutil.copytree(stored, "run", ignore=shutil.ignore_patterns("metrics.jsonl"))
    assert cli("resume", "run", "--inline").status == 0
    assert records(tmp_path / "run")[:-1] == records(stored)
