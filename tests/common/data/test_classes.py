"""The class list is doubted, and each doubt has a key that settles it."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import make_spec
from pictures import HELD_OUT, SAMPLES, found, lay_out, list_in, load, save

from fedspike import InputError
from fedspike.client.device import Device
from fedspike.common.hardware import Hardware


def advice(source, key):
    """The setting that the refusal offers, as a shell would pass it on."""
    with pytest.raises(InputError) as refusal:
        load(source)
    return shlex.split(re.search(rf"'{key}=.*?'", str(refusal.value))[0])[0]


def with_labels(labels):
    np.savez("d.npz", x_train=np.full((5 * len(labels), 4, 4), 99, np.uint8), y_train=np.repeat(labels, 5))
    return "d.npz"


@pytest.mark.parametrize(
    "extra", ["test/fox", "train/Unlabeled", "train/N A", "train/images", "train/batch 3", "train/val"]
)
def test_a_folder_that_is_no_class_is_refused_with_a_way_to_leave_it_out(extra):
    lay_out("d/{part}/{label}/{n}.png")
    save(f"d/{extra}/1.png", 1)
    data = load("d", advice("d", "data.skip_classes"))
    assert (found(data), "Skipped 1 samples" in data.skipped[0]) == (SAMPLES, True)


@pytest.mark.parametrize("labels", [[-1, 0, 1], [0, 1, 255], [-100, 1, 2], ["a", "b", "nan"], ["a", "b", "?"]])
def test_a_marker_among_the_labels(labels):
    assert len(load(with_labels(labels), advice("d.npz", "data.skip_classes")).classes) == 2
    assert len(load("d.npz", advice("d.npz", "data.classes")).classes) == 3


@pytest.mark.parametrize(
    "labels", [[-1, 1], [0, 255], [-2, -1, 0], [10, 50, 255], ["+", "-", "?"], [*"abcdeABCDE"], ["a", "unknown"]]
)
def test_odd_but_real_classes_pass(labels):
    assert len(load(with_labels(labels)).classes) == len(labels)


@pytest.mark.parametrize("other", ["Sea_Lion", "sea lion ", "sealion", "séa-lion", "sea\u00a0lion"])
def test_two_spellings_are_named(other):
    with pytest.raises(InputError, match=f"{re.escape(repr(other))}.*spellings of one"):
        load(with_labels(["sea lion", other, "dog"]))


def test_rows_without_a_label_and_a_named_class_can_be_left_out():
    lay_out("{n}.png")
    list_in("d.csv", "file,label", "{n}.png,{label}", "train")
    Path("d.csv").write_text(Path("d.csv").read_text() + "200.png,\n")
    assert found(load("d.csv", advice("d.csv", "data.skip_classes"))) == HELD_OUT
    whole, less = load("fashion-mnist-sample"), load("fashion-mnist-sample", "data.skip_classes=[Trouser]")
    assert less.classes == whole.classes[:1] + whole.classes[2:]
    assert np.array_equal(less.test.values[less.test.labels == 1], whole.test.values[whole.test.labels == 2])


def test_a_class_whose_files_cannot_be_read_does_not_vanish():
    lay_out("d/{part}/{label}/{n}.png")
    for name in ("fox/1.dcm", "notes/read me.txt"):
        Path("d/train", name).parent.mkdir()
        Path("d/train", name).write_text("content")
    with pytest.raises(InputError, match=r"fox would be lost as a class.*1 \.dcm"):
        load("d")
    assert found(load("d", "data.skip_classes=[fox]")) == SAMPLES


def test_batches_and_unnamed_splits_are_not_taken_for_classes():
    lay_out("d/batch_{half}/{label}/{n}.png", "train")
    with pytest.raises(InputError, match=r"only batch_1, batch_2.*data.layout=owner-first"):
        load("d")
    assert load("d", "data.layout=owner-first").classes == ("cat", "dog")
    assert load("d", "data.labels=folders").classes == ("batch_1", "batch_2")
    lay_out("e/{part}/{label}/{n}.png")
    shutil.move("e/test", "e/holdout")
    with pytest.raises(InputError, match="has holdout beside train"):
        load("e")


def test_folders_that_may_be_owners_or_classes_are_pointed_out():
    lay_out("d/town{half}/{label}/{n}.png", "train")
    notes = []
    assert load("d", notes=notes).classes == ("town1", "town2")
    assert "(cat, dog) are taken for owners" in notes[0].text


def test_a_device_with_one_class_and_its_owners_is_no_wrapper(tmp_path):
    save("d/cat/ann/1.png", 1)
    spec = make_spec().model_copy(update={"classes": ("ann", "cat")})
    assert Device("d", tmp_path, Hardware("cpu")).training_data(0, spec, False).labels.tolist() == [1]


def test_a_copy_of_the_dataset_inside_it_is_no_class():
    lay_out("d/{label}/{n}.png", "train")
    lay_out("d/pets/{label}/{n}.png", "train")
    assert found(load("d", advice("d", "data.skip_classes"))) == HELD_OUT


def test_valid_beside_invalid_is_a_class():
    for name in ("valid", "invalid"):
        for n in range(5):
            save(f"d/{name}/{n}.png", n)
    assert load("d").classes == ("invalid", "valid")


def test_labels_from_1_with_names_are_not_shifted():
    np.savez("d.npz", x_train=np.zeros((3, 4, 4), np.uint8), y_train=[1, 2, 3], classes=["cat", "dog", "fox"])
    with pytest.raises(InputError, match=r"count from 1. Subtract 1.$"):
        load("d.npz")
