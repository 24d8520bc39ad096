"""Image folders and .npz files."""

import re
import unicodedata

import numpy as np
import pytest
from helpers import make_spec, small_arrays
from PIL import Image

from fedspike import InputError
from fedspike.common.config.schema import DataConfig
from fedspike.common.data.catalogue import SAMPLE_FILE
from fedspike.common.data.dataset import normalise
from fedspike.common.data.sources import load_dataset, load_test_set

ARRAYS = small_arrays(60, 30)
GREY = ARRAYS["x_train"][0]


def load(path, **config):
    return load_dataset(DataConfig(source=str(path), **config))


def npz(arrays):
    np.savez("data.npz", **arrays)
    return "data.npz"


def changed(x=lambda x: x, y=lambda y: y):
    return {name: (x if name[0] == "x" else y)(array) for name, array in ARRAYS.items()}


def save(path, image=GREY, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def two_classes(root):
    for name in ("train/a/0.png", "train/b/0.png", "test/a/0.png"):
        save(root / name)
    return root


def test_the_bundled_sample():
    data = load("fashion-mnist-sample")
    assert (np.bincount(data.train.labels).tolist(), np.bincount(data.test.labels).tolist()) == ([600] * 10, [100] * 10)
    assert (data.sample_shape, data.classes[9]) == ((1, 28, 28), "Ankle boot")
    assert "Zalando SE" in (SAMPLE_FILE.parent / "LICENSE").read_text()
    assert normalise(np.array([0, 255], np.uint8)).tolist() == [-1, 1]


@pytest.mark.parametrize(
    "arrays",
    [
        changed(x=lambda x: x[..., None]),
        changed(x=lambda x: x[:, None]),
        changed(x=lambda x: x / 255),
        changed(x=lambda x: (x / 255).astype(np.float16)),
        changed(x=lambda x: x / 127.5 - 1),
        changed(x=lambda x: x.astype(np.float32)),
        changed(x=lambda x: x.astype(np.int64)),
        changed(x=lambda x: x.astype(np.uint16) * 257),
        changed(y=lambda y: y[:, None]),
        changed(y=lambda y: y.astype(float)),
        changed(y=lambda y: np.eye(10)[y]),
        changed(y=lambda y: y + 1),
        changed(y=lambda y: y.astype("S")),
        {name.capitalize(): array for name, array in ARRAYS.items()},
    ],
)
def test_npz_as_people_save_it(arrays):
    data = load(npz(arrays))
    assert np.array_equal(data.train.values[:, 0], ARRAYS["x_train"])
    assert np.array_equal(data.test.labels, ARRAYS["y_test"])
    assert len(data.classes) == 10


@pytest.mark.parametrize("shape", [(3, 8, 6), (3, 3, 8), (2, 8, 8), (5, 8, 6)])
def test_npz_in_either_channel_order(shape):
    images = np.random.default_rng(0).integers(256, size=(10, *shape), dtype=np.uint8)
    for stored in (images, images.transpose(0, 2, 3, 1))[: 1 if shape[1] == 3 else 2]:
        data = load(npz({"x_train": stored, "y_train": np.arange(10) % 2, "x_test": stored, "y_test": np.zeros(10)}))
        assert np.array_equal(data.train.values, images)


def test_npz_labels_stay_class_indices_when_one_does_not_occur():
    data = load(npz(changed(y=lambda y: np.where(y == 4, 5, y))))
    assert (len(data.classes), data.train.labels.max()) == (10, 9)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pixels": GREY}, "holds pixels, but needs x_train"),
        ({"x_train": ARRAYS["x_train"]}, "only one of x_train and y_train"),
        ({name: ARRAYS[name] for name in ("x_test", "y_test")}, "no training images"),
        (ARRAYS | {"y_test": ARRAYS["y_test"][1:]}, "30 images in x_test but 29 labels"),
        (ARRAYS | {"x_test": ARRAYS["x_test"][:, 1:]}, "differ in shape"),
        (ARRAYS | {"classes": np.array(["a", "b"])}, "names 2 classes"),
        (ARRAYS | {"classes": np.array(["a"] * 10)}, "a name twice"),
        (changed(x=lambda x: x.reshape(len(x), -1)), "[N, H, W]"),
        (changed(x=lambda x: x * np.nan), "NaN"),
        (changed(x=lambda x: (x - 70.0) / 30), "without standardising"),
        (changed(y=lambda y: y + 0.5), "whole numbers"),
        (changed(y=lambda y: y * 0), "only the class 0"),
        (changed(y=lambda y: y.astype(object)), "Python objects"),
    ],
)
def test_a_bad_npz_is_refused(arrays, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(npz(arrays))


def test_a_file_that_is_no_npz_and_a_path_that_is_nothing(tmp_path):
    (tmp_path / "data.npz").write_text("label,pixel")
    with pytest.raises(InputError, match=r"not a readable \.npz"):
        load("data.npz")
    with pytest.raises(InputError, match="Did you mean mnist"):
        load("minst")


def test_a_folder_gives_the_same_data_as_an_npz(tmp_path):
    order = {part: np.argsort(ARRAYS[f"y_{part}"], kind="stable") for part in ("train", "test")}
    for part in order:
        for number, (image, label) in enumerate(zip(ARRAYS[f"x_{part}"], ARRAYS[f"y_{part}"], strict=True)):
            save(tmp_path / "images" / part.title() / str(label) / f"{number:03}.png", image)
    expected = load(npz({name: array[order[name[2:]]] for name, array in ARRAYS.items()}))
    assert load(tmp_path / "images").fingerprint() == expected.fingerprint()


def test_images_as_people_save_them(tmp_path):
    root, grey = two_classes(tmp_path / "images"), Image.fromarray(GREY)
    turned = Image.Exif()
    turned[0x0112] = 6
    save(root / "train/a/1.PNG", grey.convert("RGB"))
    save(root / "train/a/2.Png", grey.convert("RGBA"))
    save(root / "train/a/3.png", grey.convert("P"))
    save(root / "train/a/4.png", GREY.astype(np.uint16) * 257)
    save(root / "train/a/5.png", grey.rotate(90), exif=turned)
    save(root / "train/a/more/6 é.bmp", grey)
    save(root / "train/a/7.JPG", grey, quality=100)
    for junk in (".DS_Store", "train/a/._0.png", "train/a/Thumbs.db", "train/.ipynb_checkpoints/0.png"):
        (root / junk).parent.mkdir(exist_ok=True)
        (root / junk).write_text("junk")
    (root / "train/b/loop").symlink_to(root / "train")
    notes = []
    data = load_dataset(DataConfig(source=str(root)), notes.append)
    assert (data.classes, data.train.labels.tolist(), data.sample_shape) == (("a", "b"), [0] * 8 + [1], (3, 14, 14))
    assert np.abs(data.train.values.astype(int) - GREY).max() <= 2
    assert "Skipped 5 entries" in notes[0].text


def test_mixed_sizes_and_a_chosen_shape(tmp_path):
    root = two_classes(tmp_path / "images")
    save(root / "train/b/1.png", np.full((50, 90, 3), 200, np.uint8))
    assert load(root).sample_shape == (3, 32, 32)
    assert np.array_equal(load(root, image_size=9, channels=1).train.values[-1], np.full((1, 9, 9), 200))


def test_a_class_is_one_class_however_its_accent_is_stored(tmp_path):
    save(tmp_path / "images/train/a/0.png")
    save(tmp_path / "images/train/été/0.png")
    save(tmp_path / "images/test" / unicodedata.normalize("NFD", "été") / "0.png")
    data = load(tmp_path / "images")
    assert (data.classes, data.test.labels.tolist()) == (("a", "été"), [1])


def test_without_a_test_folder_a_fifth_is_held_out_and_a_class_may_be_called_train(tmp_path):
    for name in ("bus", "train"):
        for number in range(10):
            save(tmp_path / "images" / name / f"{number}.png", np.full((4, 4), number, np.uint8))
    data = load(tmp_path / "images")
    assert (data.classes, len(data.train), data.test.values[:, 0, 0, 0].tolist()) == (
        ("bus", "train"),
        16,
        [4, 9, 4, 9],
    )


def test_a_val_folder_is_for_validation_unless_there_is_no_test_folder(tmp_path):
    root = two_classes(tmp_path / "images")
    save(root / "val/b/0.png")
    assert load(root).validation.labels.tolist() == [1]
    (root / "test").rename(tmp_path / "gone")
    assert (load(root).validation, load(root).test.labels.tolist()) == (None, [1])


def test_a_bad_image_is_named(tmp_path, monkeypatch):
    root = two_classes(tmp_path / "images")
    (root / "train/b/cut.png").write_bytes((root / "train/b/0.png").read_bytes()[:80])
    with pytest.raises(InputError, match=r"cut\.png is not a readable image"):
        load(root)
    monkeypatch.setattr("fedspike.common.data.kinds.image.files.MAX_PIXELS", 100)
    with pytest.raises(InputError, match=r"0\.png has over 100 pixels"):
        load(root)


@pytest.mark.parametrize(
    ("extra", "message"), [("training/c/0.png", "both train and training"), ("val/0.png", "val has no images in class")]
)
def test_a_folder_that_would_be_half_read_is_refused(tmp_path, extra, message):
    save(two_classes(tmp_path / "images") / extra)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "images")


def test_a_folder_without_classes_is_refused(tmp_path):
    save(tmp_path / "images/0.png")
    with pytest.raises(InputError, match="no images in class folders"):
        load(tmp_path / "images")


def test_a_class_list_sets_the_order_and_may_name_more(tmp_path):
    data = load(two_classes(tmp_path / "images"), classes=["z", "b", "a"])
    assert (data.classes, data.train.labels.tolist(), data.test.labels.tolist()) == (("z", "b", "a"), [2, 1], [2])


def test_a_test_set_takes_the_models_shape_and_class_order(tmp_path):
    spec = make_spec(shape=(3, 8, 8)).model_copy(update={"classes": ("z", "b", "a")})
    save(tmp_path / "images/a/0.png")
    save(tmp_path / "images/b/0.png")
    samples = load_test_set(DataConfig(source="images"), spec)
    assert (samples.values.shape, samples.labels.tolist()) == ((2, 3, 8, 8), [2, 1])
    numbered = npz({"x_test": ARRAYS["x_test"][:2], "y_test": np.array([2, 1])})
    assert load_test_set(DataConfig(source=numbered), spec).labels.tolist() == [2, 1]
    assert load_test_set(DataConfig(source="images"), make_spec(classes=2)).labels.tolist() == [0, 1]
    save(tmp_path / "images/c/0.png")
    with pytest.raises(InputError, match="does not know: c"):
        load_test_set(DataConfig(source="images"), spec)
