"""What was read: `fedspike inspect`, a run's first lines and the contact sheet."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import settings, summary
from pictures import lay_out, load, save
from PIL import Image

import fedspike
from fedspike.common.data.census import examples
from fedspike.server.report.contact_sheet import contact_sheet, of_run

SMALL = "partition.min_samples=1", "federation.rounds=1", "data.validation=0.2"


def test_inspect_and_a_run_say_the_same(cli, tmp_path):
    lay_out("d/{part}/{label}/{n}.png")
    save("d/train/cat/more.png", 7)
    Path("d/train/cat/Thumbs.db").touch()
    found = json.loads(cli("inspect", "d", "data.validation=0.2", "--json").out)
    assert [found[key] for key in ("kind", "shape", "classes")] == ["image", [1, 4, 4], ["cat", "dog"]]
    assert [found[f"{part}_samples"] for part in ("train", "validation", "test")] == [9, 2, 2]
    status, out, _ = cli("inspect", "d", "--sheet", "sheet.png")
    assert (status, out.splitlines()[-3].split(), Image.open("sheet.png").format) == (0, ["cat", "6", "1"], "PNG")
    assert not (tmp_path / "runs").exists()

    err = cli("run", *settings("d", *SMALL), "--inline", "--out", "run").err
    assert summary(tmp_path / "run")["train_samples"] == 9
    for said in (out, err):
        assert "Classes: cat, dog. The smallest is dog, with 5 training images" in said
        assert "Skipped 1 entries that are not images with a label (1 .db): train/cat/Thumbs.db" in said


def test_faint_images_and_a_test_set_of_one_class_are_pointed_out(cli):
    np.savez("d.npz", x_train=np.arange(160.0).reshape(10, 4, 4) % 17, y_train=np.arange(10) % 2)
    assert "from 0 to 16 of 255" in cli("inspect", "d.npz").out
    np.savez("e.npz", **np.load("d.npz"), x_test=np.ones((2, 4, 4)) * 9, y_test=[0, 0])
    assert "Every test sample is of the class 0" in cli("inspect", "e.npz").out
    assert "faint" not in cli("inspect", "d.npz", "data.value_range=[0,16]").out


def test_each_row_of_the_sheet_shows_its_own_class():
    lay_out("d/{part}/{label}/{n}.png")
    shown = examples((data := load("d")).train, data.kind)
    (axes,) = contact_sheet(shown.values, shown.labels, ["cat", "dog"]).figure.axes
    rows = [sorted(set(axes.images[0].get_array()[int(y)].ravel().tolist()) - {255}) for y in axes.get_yticks()]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["cat", "dog"]
    assert rows == [list(range(100, 105)), list(range(105, 110))]


@pytest.mark.slow
def test_a_private_run_keeps_no_image_and_a_resume_can_remove_them(train, cli):
    assert not list(train("privacy.epsilon=8").glob("*.npz"))
    shutil.copytree(train(), "run")
    assert len(list(of_run(fedspike.load_run("run")))) == 1
    assert cli("resume", "run", "data.show=false", "--inline").status == 0
    assert not list(of_run(fedspike.load_run("run")))


def test_no_break_spaces_in_a_config_are_spaces():
    Path("a.yaml").write_text("model:\n\u00a0\u00a0width:\u00a00.25\u00a0\ndata.classes: [a\u00a0b,\u00a0c]\n")
    config = fedspike.load_config("a.yaml")
    assert (config.model.width, config.data.classes) == (0.25, ("a\u00a0b", "c"))


@pytest.mark.filterwarnings("default")
def test_an_empty_extends_keeps_its_meaning_and_is_named_with_the_error_that_follows(cli):
    Path("a.yaml").write_text("extends:\ndata: {download: false, root: none-here}\n")
    status, _, err = cli("run", "a.yaml", "--inline")
    assert (status, "line 1: extends is empty" in err.partition("Error:")[2]) == (2, True)
    Path("a.yaml").write_text("extends: null\n")
    assert cli("presets", "a.yaml").err == ""
