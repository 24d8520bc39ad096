"""An .npz file with x_train, y_train, x_test and y_test; optionally x_val, y_val, classes and owner_train."""

import unicodedata
import zipfile
import zlib
from pathlib import Path

import numpy as np

from fedspike.common import machine
from fedspike.common.data.dataset import Samples, Source
from fedspike.common.errors import InputError, some

SUFFIXES = {"train": "train", "validation": "val", "test": "test"}
MAX_CHANNELS = 64


def read_npz(path: Path) -> Source:
    return from_arrays(_arrays(path), path)


def from_arrays(arrays: dict[str, np.ndarray], path: Path | str) -> Source:
    """`path` names their origin in messages."""
    if not arrays.keys() & {f"{axis}_{suffix}" for axis in "xy" for suffix in SUFFIXES.values()}:
        raise InputError(f"{path} holds {some(arrays) or 'nothing'}, but needs x_train, y_train, x_test and y_test.")
    images, labels = {}, {}
    for part, suffix in SUFFIXES.items():
        x, y = f"x_{suffix}", f"y_{suffix}"
        if (x in arrays) != (y in arrays):
            raise InputError(f"{path} has only one of {x} and {y}. Save both.")
        if x in arrays:
            images[part] = _channels_first(arrays[x], f"{x} in {path}")
            labels[part] = _labels(arrays[y], f"{y} in {path}")
            if len(images[part]) != len(labels[part]):
                raise InputError(
                    f"{path} has {len(images[part]):,} images in {x} but {len(labels[part]):,} labels in {y}."
                )
    if len({x.shape[1:] for x in images.values()}) > 1:
        shapes = ", ".join(f"x_{SUFFIXES[part]} {x.shape[1:]}" for part, x in images.items())
        raise InputError(f"The images in {path} differ in shape: {shapes}.")
    classes, indices = _classes(labels, arrays.get("classes"), path)
    pixels = _as_bytes(images, path)
    owners = {}
    if "owner_train" in arrays and "train" in images:
        owners["train"] = _text(_labels(arrays["owner_train"], f"owner_train in {path}"))
        if len(owners["train"]) != len(images["train"]):
            raise InputError(f"owner_train in {path} must hold one owner for each image of x_train.")
    return Source({part: Samples(pixels[part], indices[part], owners.get(part)) for part in images}, classes)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    wanted = {"classes", "owner_train", *(f"{axis}_{suffix}" for axis in "xy" for suffix in SUFFIXES.values())}
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > machine.total_memory():
            raise InputError(f"{path} unpacks to {unpacked / 2**30:.1f} GiB, more than this machine's memory.")
        with np.load(path, allow_pickle=False) as file:
            arrays = {name.lower(): np.asarray(file[name]) for name in file.files if name.lower() in wanted}
            if not arrays.keys() - {"classes"}:
                raise InputError(
                    f"{path} holds {some(file.files) or 'nothing'}, but needs x_train, y_train, x_test and y_test."
                )
            return arrays
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, which are never loaded. Save arrays of numbers or of text."
            ) from None
        raise InputError(f"{path} is not a readable .npz file: {error}.") from None


def _channels_first(x: np.ndarray, name: str) -> np.ndarray:
    if x.ndim not in (3, 4) or x.size == 0 or x.dtype.kind not in "buif":
        raise InputError(
            f"{name} is {x.dtype} of shape {x.shape}, but must be numbers of shape [N, H, W], "
            "[N, H, W, C] or [N, C, H, W]."
        )
    if x.ndim == 3:
        return x[:, None]
    _, first, middle, last = x.shape
    # Images are nearly always square, or larger than their channel count.
    channels_last = (last in (1, 3), first == middle, -last) >= (first in (1, 3), middle == last, -first)
    x = x.transpose(0, 3, 1, 2) if channels_last else x
    if x.shape[1] > MAX_CHANNELS:
        raise InputError(f"{name} has {x.shape[1]} channels, and the limit is {MAX_CHANNELS}.")
    return x


def _as_bytes(images: dict[str, np.ndarray], path: Path | str) -> dict[str, np.ndarray]:
    """Each part is scaled by the range that it fits, so bytes in one and floats in another agree."""
    parts = {}
    for part, x in images.items():
        low, high = float(x.min()), float(x.max())
        if not np.isfinite([low, high]).all():
            raise InputError(f"x_{SUFFIXES[part]} in {path} holds NaN or infinite values.")
        parts[part] = low, high
    signed = any(low < -1e-3 for low, _ in parts.values())
    pixels = {}
    for part, (low, high) in parts.items():
        x = images[part]
        if x.dtype == np.uint8 and high > 1:
            pixels[part] = x
            continue
        ranges = [(-1, 1)] if signed else [(0, 1), (0, 255), *([(0, 65535)] if x.dtype == np.uint16 else [])]
        fitting = [(start, end) for start, end in ranges if start - 1e-3 <= low and high <= end + 1e-3]
        if not fitting:
            raise InputError(
                f"x_{SUFFIXES[part]} in {path} runs from {low:.4g} to {high:.4g}. Save pixels in 0..255, 0..1 or "
                "-1..1, without standardising them."
            )
        start, end = fitting[0]
        pixels[part] = ((x.astype(np.float32) - start) * (255 / (end - start))).round().clip(0, 255).astype(np.uint8)
    return pixels


def _labels(y: np.ndarray, name: str) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.dtype.kind in "buif" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim != 1:
        raise InputError(f"{name} has shape {y.shape}, but must hold one label for each image.")
    if y.dtype.kind in "SU":
        return _text(y)
    if y.dtype.kind not in "buif" or not (np.isfinite(y).all() and (y == np.round(y.astype(np.float64))).all()):
        raise InputError(f"{name} must hold whole numbers or class names.")
    return y.astype(np.int64)


def _text(names: np.ndarray) -> np.ndarray:
    """Accents in the same form as in a folder's class names."""
    text = np.char.decode(names, "utf-8", "replace") if names.dtype.kind == "S" else names.astype(str)
    return np.array([unicodedata.normalize("NFC", name) for name in text.ravel().tolist()], str)


def _classes(
    labels: dict[str, np.ndarray], names: np.ndarray | None, path: Path | str
) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    if len({y.dtype.kind for y in labels.values()}) > 1:
        raise InputError(f"{path} has class names in one part and numbers in another. Use one kind.")
    values = np.unique(np.concatenate(list(labels.values())))
    numbers = values.dtype.kind == "i"
    if names is not None and numbers:
        classes = tuple(_text(names).tolist())
        if len(set(classes)) < len(classes):
            raise InputError(f"classes in {path} has a name twice. Give each label its own.")
        if values[0] < 0 or values[-1] >= len(classes):
            raise InputError(
                f"{path} names {len(classes)} classes, but its labels run from {values[0]} to {values[-1]}."
            )
        return classes, labels
    if numbers and values[0] == 0 and values[-1] < 2 * len(values):
        values = np.arange(values[-1] + 1)  # class indices, of which a few happen not to occur
    return tuple(str(value) for value in values), {part: values.searchsorted(y) for part, y in labels.items()}
