"""A kill leaves the folder as it is at that moment, with no cleaning up."""

import os
import shutil

import pytest
from helpers import model_bytes, run_tiny, settings

from fedspike.cli.sweep_steps import Sweeper

ONE_ROUND = "federation.rounds=1"


def test_a_run_killed_in_any_of_its_first_writes_is_taken_by_run_or_resume(
    cli, small_npz, train, tmp_path, monkeypatch
):
    killed = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: killed.append(shutil.copytree("run", tmp_path / str(len(killed)))))
        run_tiny(small_npz, ONE_ROUND, out="run")
    assert "config.yaml" not in os.listdir(killed[0])
    for folder in killed[:4]:
        status, _, err = cli("run", *settings(small_npz, ONE_ROUND), "--inline", "--out", folder)
        if "fedspike resume" in err:
            status, _, err = cli("resume", folder, "--inline")
        assert status == 0, err
        assert model_bytes(folder) == model_bytes(train(ONE_ROUND))
        assert not list(folder.glob("*.partial"))


@pytest.mark.slow
def test_a_sweep_killed_in_a_runs_first_write_goes_on(small_npz, tmp_path):
    (tmp_path / "sweep.yaml").write_text("seeds: [0]")
    sweeper = Sweeper("sweep.yaml", settings(small_npz, ONE_ROUND), None, None, None, True, None, print)
    (cell,) = sweeper.sweep.cells
    (folder := cell.folder(cell.configs[0], sweeper.folder)).mkdir(parents=True)
    (folder / "config.yaml.partial").write_text("vers")
    sweeper.play()
    assert (folder / "summary.json").exists()
