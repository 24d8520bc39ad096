"""CSV lists of images, natural owners, and the cache of decoded images."""

import os
import unicodedata

import numpy as np
import pytest
from PIL import Image

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.kinds import reader
from fedspike.common.data.kinds.image import reader as images
from fedspike.common.data.sources import decoding, load_dataset
from fedspike.common.errors import InputError

FILES = [
    ("train/chât/ann/a b.png", "chât", "train", "ann"),
    ("train/chât/bob/é.png", "chât", "train", "bob"),
    ("train/dog/ann/c.png", "dog", "train", "ann"),
    ("test/dog/d.png", "dog", "test", ""),
]
CLEAN = "file,label,split,owner\n" + "".join(",".join(row) + "\n" for row in FILES)


def save(path, level):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), level).save(path)


@pytest.fixture
def root(tmp_path):
    for level, (name, *_) in enumerate(FILES):
        save(tmp_path / "data" / name, 10 + level)
    return tmp_path / "data"


def load(source, notes=None, **options):
    return load_dataset(DataConfig(source=str(source), **options), (notes if notes is not None else []).append)


def from_table(root, content, **options):
    (root / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(root / "list.csv", **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").encode("cp1252"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\n" + CLEAN.replace(",", " , ") + ",,,\n\n",
        '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
        unicodedata.normalize("NFD", CLEAN),
        ",Owner,File Name,Split,Class\n"
        + "".join(f"{i},{o},{f},{s.upper()},{c}\n" for i, (f, c, s, o) in enumerate(FILES[::-1])),
    ],
    ids=range(10),
)
def test_a_table_however_it_was_saved_equals_the_folder(root, content):
    data, folder = from_table(root, content), load(root)
    assert data.fingerprint() == folder.fingerprint()
    assert data.train.owners.tolist() == folder.train.owners.tolist() == ["ann", "bob", "ann"]


def test_a_table_without_headings_and_with_numbers_as_a_spreadsheet_writes_them(tmp_path):
    for number in range(10):
        save(tmp_path / f"{number}.png", number)
    data = from_table(tmp_path, "".join(f"{number}.png,{['10.0', '2.000'][number % 2]}\n" for number in range(10)))
    assert (data.classes, len(data.train), data.test.values[:, 0, 0, 0].tolist()) == (("10", "2.000"), 8, [8, 9])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "names no images"),
        ("file,label\n", "names no images"),
        ("file,kind\na.png,b", "no column called label. Its columns are: file, kind"),
        (CLEAN + "gone.png,dog,train", "line 6: there is no image at"),
        (CLEAN.replace("c.png,dog", "c.png,"), "line 4 has no label"),
        (CLEAN.replace(",test,", ",holdout,"), "line 5: the split is 'holdout'"),
        (CLEAN + "test/./dog/d.png,chât,train", "twice, on lines 5 and 6"),
        (CLEAN.replace(",bob", ',"bob'), "line 5 ends a cell of several lines"),
        (CLEAN.replace(",bob", ',bob,"a note'), "Is a quote left open"),
        (b"PK\x03\x04\x00\x00", "Save it as CSV"),
    ],
    ids=range(10),
)
def test_a_bad_table_is_refused_by_line(root, content, cause):
    with pytest.raises(InputError, match=cause):
        from_table(root, content)


def test_owners_from_another_column_from_outer_folders_and_from_arrays(root, tmp_path):
    assert from_table(root, CLEAN.replace("owner", "Site ID"), owner_column="site_id").train.owners[1] == "bob"
    for name in ("train/ann/dog/1.png", "train/bob/cat/1.png", "train/bob/avatar.png", "test/cat/1.png"):
        save(tmp_path / "outer" / name, 0)
    data = load(tmp_path / "outer", layout="owner-first")
    assert (data.classes, data.train.labels.tolist(), data.train.owners.tolist()) == (
        ("cat", "dog"),
        [1, 0],
        ["ann", "bob"],
    )
    np.savez("a.npz", x_train=np.full((10, 4, 4), 9, np.uint8), y_train=np.arange(10) // 5, owner_train=np.arange(10))
    assert load("a.npz", image_size=6).train.owners.tolist() == list("01235678")


def test_decoded_images_are_kept_until_one_changes(root, tmp_path, monkeypatch):
    decoded, decode, notes = [], images.decode, []
    monkeypatch.setattr(images, "decode", lambda path, rules: decoded.append(path) or decode(path, rules))
    monkeypatch.setattr(decoding, "CACHE_FROM", 1)
    monkeypatch.setattr(reader, "PROGRESS_SECONDS", 0)
    assert load(root, notes).fingerprint() == load(root).fingerprint()
    assert (len(decoded), notes[-1].text) == (4, "Decoded 4 of 4 images.")
    (cache,) = tmp_path.glob("cache/fedspike/decoded/*")
    assert cache.stat().st_mode & 0o077 == 0

    before = (root / FILES[0][0]).stat()
    save(root / FILES[0][0], 99)
    os.utime(root / FILES[0][0], ns=(before.st_atime_ns, before.st_mtime_ns + 10**9))
    assert load(root).train.values[0, 0, 0, 0] == 99
    cache.write_bytes(cache.read_bytes()[:100])
    assert load(root).train.values[0, 0, 0, 0] == 99
    assert load(root, image_size=2).sample_shape == (1, 2, 2)


def test_a_huge_file_or_a_pipe_is_refused_unread(root):
    with (root / "train/dog/huge.png").open("wb") as file:
        file.truncate(images.MAX_BYTES + 1)
    with pytest.raises(InputError, match=r"huge.png is over 256 MiB"):
        load(root)
    os.mkfifo(root / "train/dog/a.png")
    with pytest.raises(InputError, match=r"a.png is not a readable image"):
        load(root)
