"""Checksums, and what a round writes."""

import json
import math
import shutil
from pathlib import Path

import pytest
from helpers import DATA, model_bytes, records, settings, summary, untimed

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


@pytest.mark.slow
def test_a_run_of_format_3_keeps_its_rate_its_hold_out_and_its_parts_settings(cli, tmp_path):
    """The folder was written by release 0.3.0, and holds its own data and plug-in. It is never regenerated."""
    stored = DATA / "format-3"
    shutil.copytree(stored, "run")
    shutil.copy(stored / "motion.csv", tmp_path)  # its checkpoint names the data by a relative path
    config = fedspike.load_run("run").config
    assert (config.data.hold_out, config.data.read_by) == ("groups", "values")
    assert (config.neuron.keep, config.surrogate.width, config.compression.share) == (0.6, 1.5, 0.5)
    found = json.loads(cli("evaluate", "run", "--plugin", "run/parts.py", "--json").out)
    assert found["nll"] == pytest.approx(summary(stored)["nll"], abs=0.005)

    phases = {time: 2 * math.pi * 8 * time for time in (row / 100 for row in range(128))}  # at half its rate, a walk
    rows = [f"{time},{math.sin(phase):.2f},{math.cos(phase):.2f}" for time, phase in phases.items()]
    Path("fast.csv").write_text("\n".join(["time,x,y", *rows]))
    assert fedspike.predict(stored / "model.safetensors", "fast.csv")[0]["label"] == "run"

    assert cli("resume", "run", "federation.rounds=14", "--inline").status == 0
    *before, _, last = records(tmp_path / "run")
    assert (before, last["clients"]) == (records(stored), [0, 1])
    assert last["loss"] == pytest.approx(0.0961, abs=0.01)
