"""Datasets as they are downloaded."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from pictures import HELD_OUT, SAMPLES, found, lay_out, list_in, load, save

from fedspike import InputError


@pytest.mark.parametrize(
    "pattern",
    [
        "d/pets/{part}/{label}/{n}.png",
        "d/archive/pets/{part}ing_set/{label}/{n}.png",
        "d/seg_{part}/seg_{part}/{label}/{n}.png",
        "d/{part}2017/images/{label}/{n}.png",
        "d/{part}/{label}/images/{n}.png",
        "d/{part}set/{label}/{n}.png",
        "d/{label}/{part}/{n}.png",
    ],
)
def test_wrappers_and_other_names_for_splits(pattern):
    lay_out(pattern)
    assert found(load("d")) == SAMPLES


def test_classes_that_only_sound_like_splits_stay_classes():
    for name in ("bullet_train", "test_tube", "train"):
        for n in range(5):
            save(f"d/{name}/{n}.png", n)
    assert load("d").classes == ("bullet_train", "test_tube", "train")


@pytest.mark.parametrize(
    ("images", "table", "head", "row"),
    [
        ("d/{part}/batch_{half}/{n}.png", "d/{}/metadata.csv", "file_name,label", "batch_{half}/{n}.png,{label}"),
        ("d/{part}/{n}.png", "d/{}/metadata.jsonl", "", '{{"file_name": "{n}.png", "label": "{label}"}}'),
        ("d/{part}/{n}.png", "d/{}/_classes.csv", "filename, cat, dog", "{n}.png, {cat}, {dog}"),
        ("d/{part}/images/{n}.png", "d/{}/annotations.txt", "", "{n}.png\t{label}\t0\t0"),
        ("d/{part}_images/{n}.png", "d/{}.csv", "Width,ClassId,Path", "4,{label},{part}_images/{n}.png"),
        ("d/images/{n}.png", "d/{}.txt", "", "images/{n}.png {label}"),
        ("d/{part}/{n}.png", "d/{}Labels.csv", "id,label", "{n},{label}"),
        ("d/{part}/{n}.png", "d/{}.csv", "path,label", "/kaggle/input/{part}/{n}.png,{label}"),
    ],
    ids=range(8),
)
def test_a_table_among_the_images_gives_the_labels(images, table, head, row):
    lay_out(images)
    for part in ("train", "test"):
        list_in(table.format(part), head, row, part)
    assert sorted(found(load("d"))) == sorted(SAMPLES)


@pytest.mark.parametrize("source", ["d", "d/labels.csv"])
def test_a_competitions_test_images_have_no_labels_and_lend_none_their_names(source):
    lay_out("d/train/{n}.png", "train")
    for _, _, n in SAMPLES:
        save(f"d/test/{n}.png", 0)
    list_in("d/labels.csv", "id,breed", "{n},{label}", "train")
    list_in("d/sample_submission.csv", "id,label", "{n},cat")
    assert found(load(source)) == HELD_OUT
    Path("d/train/103.png").unlink()
    with pytest.raises(InputError, match="line 5: there is no image"):
        load(source)


def test_a_list_with_spaces_in_its_paths_and_labels():
    lay_out("my photos/{n} a.png", "train")
    list_in("list.txt", "", "my photos/{n} a.png  big {label}", "train")
    assert load("list.txt").classes == ("big cat", "big dog")


def test_a_name_that_fits_two_files_is_refused():
    lay_out("d/images/{n}.png")
    lay_out("d/masks/{n}.png")
    list_in("d/labels.csv", "id,label", "{n},{label}")
    with pytest.raises(InputError, match=r"line 2: 100 may be \S+images/100.png or \S+masks/100.png"):
        load("d/labels.csv")


def test_where_a_table_and_the_folders_disagree_the_user_chooses():
    lay_out("d/day{half}/{n}.png", "train")
    list_in("d/metadata.csv", "file_name,label", "day{half}/{n}.png,{label}", "train")
    with pytest.raises(InputError, match=r"metadata.csv gives its samples other classes.*data.labels"):
        load("d")
    assert sorted(sample[1:] for sample in found(load("d", "data.labels=table"))) == [own[1:] for own in SAMPLES[:10]]
    assert load("d", "data.labels=folders").classes == ("day1", "day2")


def test_a_table_that_agrees_or_holds_captions_changes_nothing():
    lay_out("d/{part}/{label}/{n}.png")
    list_in("d/train/metadata.csv", "file_name,label", "{label}/{n}.png,{dog}", "train")
    list_in("d/test/metadata.csv", "file_name,text", "{label}/{n}.png,photo {n}", "test")
    assert found(load("d")) == SAMPLES


def test_several_columns_that_could_be_the_label_and_several_labels():
    lay_out("d/{n}.png", "train")
    list_in("d/a.csv", "image_id,animal,site", "{n},{label},{half}", "train")
    with pytest.raises(InputError, match=r"image_id, animal, site. Name one with data.label_column"):
        load("d")
    assert found(load("d", "data.label_column=Animal")) == HELD_OUT
    list_in("d/a.csv", "filename,cat,dog", "{n}.png,{cat},1", "train")
    with pytest.raises(InputError, match="line 2 has the classes cat and dog"):
        load("d")


def test_a_zip_is_read_as_its_folder_and_writes_nothing_outside(tmp_path):
    lay_out("d/pets/{part}/{label}/{n}.png")
    shutil.make_archive("pets", "zip", "d")
    with zipfile.ZipFile("pets.zip", "a") as archive:
        archive.writestr("../../../../escaped.txt", "text")
        archive.writestr("__MACOSX/pets/._train", "junk")
    assert found(load("pets.zip")) == found(load("pets.zip")) == SAMPLES
    (unpacked,) = (tmp_path / "cache/fedspike/unpacked").iterdir()
    assert list(tmp_path.rglob("escaped.txt")) == [unpacked / "escaped.txt"]


def test_a_zip_that_is_too_large_is_refused_unread(monkeypatch, tmp_path):
    lay_out("d/{label}/{n}.png")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), {"free": 100}))
    with pytest.raises(InputError, match="are free in"):
        load(shutil.make_archive("pets", "zip", "d"))
    assert not list((tmp_path / "cache").rglob("*.png"))


@pytest.mark.parametrize("names", ["{}_images {}_labels", "{}X {}Y", "data_{} targets_{}"])
def test_arrays_are_known_by_the_words_of_their_names(names):
    arrays = {"notes": np.zeros(1)}
    for part in ("train", "test"):
        _, labels, levels = zip(*(sample for sample in SAMPLES if sample[0] == part), strict=True)
        x, y = names.format(part, part).split()
        arrays |= {x: np.tile(np.uint8(levels)[:, None, None], (1, 4, 4)), y: np.array(labels)[:, None]}
    np.savez("d.npz", **arrays)
    data = load("d.npz")
    assert (found(data), "Skipped the arrays notes" in data.skipped[0]) == (SAMPLES, True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.mat", "is a .mat file, which cannot be read"),
        ("a.xlsx", "save it as CSV"),
        ("a.png", "is one image"),
        ("a.zip", "Cannot unpack"),
        ("a.parquet", "as Parquet"),
        ("a.tar.gz", "is an archive: unpack it"),
    ],
)
def test_a_file_of_another_kind_is_named_for_what_it_is(name, cause):
    lay_out("d/{label}/{n}.png")
    Path(name).write_text("junk")
    shutil.make_archive("a", "gztar", "d")
    with pytest.raises(InputError, match=re.escape(cause)):
        load(name)


@pytest.mark.parametrize("label", ["œuf", "€5", "猫", "ёж"])
def test_short_labels_in_utf_8_are_not_garbled(label):
    lay_out("{n}.png")
    list_in("d.csv", "file,label", "{n}.png,{label}")
    Path("d.csv").write_text(Path("d.csv").read_text().replace("cat", label), encoding="utf-8")
    assert load("d.csv").classes == ("dog", label)


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("filepaths,labels,data set", "{n}.png,{label},{part}"),
        ("", "{n}.png,{label},{part}"),
        ("", "{n}.png {label} {part}"),
        ("file label split", "{n}.png {label} {part}"),
    ],
)
def test_a_column_of_splits_is_known_by_its_cells(head, row):
    lay_out("{n}.png")
    list_in("d.txt", head, row)
    assert found(load("d.txt")) == SAMPLES


def test_one_table_of_bare_names_for_two_splits():
    lay_out("d/{part}/{n}.png")
    list_in("d/labels.csv", "file,label", "{n}.png,{label}")
    assert found(load("d")) == SAMPLES


@pytest.mark.parametrize(
    ("images", "table", "row", "cause"),
    [
        ("d/images/{n}.png", "d/dev.csv", "{n}.png,{label}", "does not say which split"),
        ("d/{part}/{n}.png", "d/test.csv", "{n}.jpg,{label}", "there is no image at"),
        ("d/images/{n}.png", "d/test.csv", "{n}.png,animal, {label}", "more cells than the first"),
        ("d/images/{n}.png", "d/test.csv", '{n}.png,"[1, 2]"', "may have only one"),
    ],
)
def test_a_second_table_that_cannot_be_used_is_not_passed_over(images, table, row, cause):
    lay_out(images)
    list_in("d/train.csv", "file,label", "{n}.png,{label}", "train")
    list_in(table, "file,label", row, "test")
    with pytest.raises(InputError, match=cause):
        load("d")


def test_a_column_that_is_only_guessed_does_not_contradict_the_folders():
    lay_out("d/{label}/{n}.png", "train")
    list_in("d/meta.csv", "file,source", "{label}/{n}.png,{half}", "train")
    assert found(load("d")) == HELD_OUT


def test_a_zip_with_backslashes_and_unmarked_utf_8():
    lay_out("d/{part}/{label}/{n}.png")
    with zipfile.ZipFile("d.zip", "w") as archive:
        for path in Path("d").rglob("*.png"):
            archive.writestr(str(path).replace("/", "\\").replace("cat", "KXXfer"), path.read_bytes())
    Path("d.zip").write_bytes(Path("d.zip").read_bytes().replace(b"KXXfer", "Käfer".encode()))
    assert load("d.zip").classes == ("Käfer", "dog")
