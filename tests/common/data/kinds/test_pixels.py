"""Value ranges, transparency, frames and metadata."""

import json
import re
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, settings
from pictures import load, save
from PIL import Image, ImageOps

import fedspike
from fedspike import InputError
from fedspike.common.config.schema import PixelRules
from fedspike.common.data.kinds.image import files as images

RAMP = np.arange(0, 256, 17, dtype=np.uint8).reshape(4, 4)


def folder_of(image, suffix=".png", **options):
    for name in ("train/a", "train/b", "test/a"):
        save(f"d/{name}/0{suffix}", image, **options)
    return "d"


def arrays_of(train, test=None):
    test = train if test is None else test
    np.savez("d.npz", x_train=np.stack([train] * 2), y_train=[0, 1], x_test=test[None], y_test=[0])
    return "d.npz"


def tiffs_of(values):
    return folder_of(values.astype(np.float32 if values.dtype.kind == "f" else np.int32), ".tif")


@pytest.mark.parametrize("store", [arrays_of, tiffs_of])
@pytest.mark.parametrize("values", [RAMP / 255, RAMP / 127.5 - 1, RAMP * 1.0, np.int64(RAMP), np.int64(RAMP) * 257])
def test_a_usual_range_is_known_in_any_type(store, values):
    assert np.array_equal(load(store(values)).train.values[0, 0], RAMP)


@pytest.mark.parametrize("store", [arrays_of, tiffs_of])
@pytest.mark.parametrize(
    ("values", "advice"),
    [
        (np.where(RAMP == 255, 1.04, RAMP / 255), "[0,1]"),
        (np.where(RAMP == 0, -0.05, RAMP / 255), "[0,1]"),
        (np.where(RAMP == 255, 262.5, RAMP), "[0,255]"),
        (np.where(RAMP == 0, -1.1, RAMP / 127.5 - 1), "[-1,1]"),
        (np.uint16(RAMP // 17) * 273, "[0,4095]"),
        (RAMP / 255 / 250, "[0,0.004]"),
    ],
)
def test_any_other_range_is_refused_with_the_setting_that_reads_it(store, values, advice):
    with pytest.raises(InputError, match=re.escape(f"data.value_range={advice}")):
        load(store(values))
    assert np.array_equal(load(store(values), f"data.value_range={advice}").train.values[0, 0], RAMP)


def test_a_dark_part_or_file_keeps_the_range_of_the_rest():
    bright, dark = np.uint16(RAMP) * 257, np.uint16(RAMP)
    assert load(arrays_of(bright, dark)).test.values.max() == 1
    save(f"{folder_of(bright)}/test/a/0.png", dark)
    assert load("d").test.values.max() == 1
    assert np.array_equal(load(arrays_of(RAMP / 255, RAMP * 1.0)).test.values[0, 0], RAMP)


def test_narrow_colours_of_16_bits_are_refused():
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in RAMP)
    chunks = chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 4, 16, 2, 0, 0, 0)), chunk(b"IDAT", zlib.compress(rows))
    for path in Path(folder_of(RAMP)).rglob("*.png"):
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + chunk(b"IEND", b""))
    with pytest.raises(InputError, match="colours of 16 bits"):
        load("d")


def test_volumes_are_not_taken_for_channels():
    with pytest.raises(InputError, match="like volumes"):
        load(arrays_of(np.full((6, 6, 6), 200, np.uint8)))
    assert load("d.npz", "data.channels=6").sample_shape == (6, 6, 6)


def test_light_ink_lies_on_black_and_dark_ink_needs_a_choice():
    assert np.array_equal(load(folder_of(np.dstack([RAMP * 0 + 255, RAMP]))).train.values[0, 0], RAMP)
    with pytest.raises(InputError, match=r"transparent ground.*data.background"):
        load(folder_of(np.dstack([RAMP * 0, RAMP])))
    assert np.array_equal(load("d", "data.background=white").train.values[0, 0], 255 - RAMP)


def test_a_model_reads_new_files_as_it_read_its_training_images(cli):
    for n in range(20):
        ink = np.roll(RAMP, n)
        save(f"d/{'ab'[n % 2]}/{n}.png", np.dstack([ink * 0, ink]))
    save("plain.png", 255 - RAMP)
    words = settings("d", "data.background=white", "partition.min_samples=2", "evaluation.settle_samples=20")
    assert cli("run", *words, "--inline", "--out", "run").status == 0
    drawn, plain = fedspike.predict("run/model.safetensors", ["d/a/0.png", "plain.png"])
    assert drawn["confidence"] == plain["confidence"]
    (black,) = json.loads(cli("predict", "run", "d/a/0.png", "--json", "--set", "data.background=black").out)
    assert black["confidence"] != plain["confidence"]
    assert cli("evaluate", "run/model.safetensors", "--data", "d").status == 0
    assert "--set data.background=VALUE" in cli("evaluate", DATA / "format-1", "--data", "d").err
    assert "--set cannot change seed" in cli("evaluate", "run", "--set", "seed=1").err


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png"])
def test_of_several_frames_one_must_be_chosen(suffix):
    folder_of(RAMP * 0, suffix, save_all=True, append_images=[Image.fromarray(RAMP)])
    for words, cause in (((), "has 2 frames, and a sample is one"), (["data.frame=3"], "but data.frame is 3")):
        with pytest.raises(InputError, match=cause):
            load("d", *words)
    assert np.array_equal(load("d", "data.frame=2").train.values[0, 0], RAMP)


@pytest.mark.parametrize(("suffix", "options"), [(".tif", {}), (".jpg", {"format": "MPO", "quality": 100})])
def test_a_preview_is_no_second_frame(suffix, options):
    folder_of(RAMP, suffix, save_all=True, append_images=[Image.new("L", (2, 2))], **options)
    assert np.abs(load("d").train.values[0, 0] - np.int64(RAMP)).max() <= 2


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save("reference.png", RAMP[:3], exif=exif)
    found = load(folder_of(RAMP[:3], suffix, exif=exif)).train.values[0, 0]
    assert np.array_equal(found, ImageOps.exif_transpose(Image.open("reference.png")))


def test_odd_metadata_is_not_in_the_way():
    tags = struct.pack("<HHII", 274, 3, 1, 3) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert np.array_equal(load(folder_of(RAMP, exif=exif)).train.values[0, 0], RAMP[::-1, ::-1])
    assert np.array_equal(load(folder_of(RAMP, exif=b"Exif\0\0junk")).train.values[0, 0], RAMP)


def test_heic_and_avif(monkeypatch):
    heic = images.decode(DATA / "red-and-blue.heic", PixelRules())
    assert np.abs(heic[:, 8, [2, 13]].T - np.array([[200, 40, 40], [40, 40, 200]])).max() <= 6
    folder_of(heic.transpose(1, 2, 0), ".avif", quality=100, subsampling="4:4:4")
    shutil.copy(DATA / "red-and-blue.heic", "d/train/a/1.HEIC")
    assert np.abs(load("d").train.values - np.int64(heic)).max() <= 6
    monkeypatch.setattr(images, "_formats", lambda: ["AVIF"])
    with pytest.raises(InputError, match=r"1.HEIC is HEIF.*pip install '.\[data\]'"):
        load("d")
