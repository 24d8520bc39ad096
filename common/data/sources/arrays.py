"""Named arrays, as in an .npz file: x_ and y_ of train, val and test; optionally classes and owner_train."""

import functools
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common import machine
from fedspike.common.data import disk
from fedspike.common.data.classes import report_skipped, setting
from fedspike.common.data.dataset import Samples, Source
from fedspike.common.data.kinds import USUAL, kind_of
from fedspike.common.data.kinds.reader import Held, Item, Listing, Ready
from fedspike.common.data.names import PARTS, words
from fedspike.common.data.request import Request
from fedspike.common.data.sources.archive import unpacked
from fedspike.common.data.sources.decoding import decode
from fedspike.common.errors import InputError, some
from fedspike.common.snn.spec import Signal

SUFFIXES = {"train": "train", "validation": "val", "test": "test"}
OUR_NAMES = {"classes", "signal", "owner_train", *(f"{axis}_{suffix}" for axis in "xy" for suffix in SUFFIXES.values())}
ROLES = dict.fromkeys(["x", "images", "image", "imgs", "img", "data", "inputs"], "x")
ROLES |= dict.fromkeys(["y", "labels", "label", "targets", "target"], "y")


def arrays_in(path: Path, request: Request) -> dict[str, np.ndarray]:
    """Under our names. A large signal is unpacked into the cache, and mapped from there."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            is_signal = request.kind is not USUAL or "signal.npy" in archive.namelist()
        if size > machine.total_memory() and not is_signal:
            raise InputError(f"{path} unpacks to {size / 2**30:.1f} GiB, more than this machine's memory.")
        with np.load(path, allow_pickle=False) as file:
            names = our_names(file.files, path, request).items()
            if is_signal and size > disk.most_in_memory():
                folder = unpacked(path, request)
                return {ours: np.load(folder / f"{theirs}.npy", "r") for ours, theirs in names}
            return {ours: np.asarray(file[theirs]) for ours, theirs in names}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, which are never loaded. Save arrays of numbers or of text."
            ) from None
        raise InputError(f"{path} is not a readable .npz file: {error}.") from None


def our_names(names: Iterable[str], origin: Path | str, request: Request) -> dict[str, str]:
    """Ours → theirs. Without x_train and y_train, a name counts by its words: train_images, valLabels, or just x."""
    names = list(names)
    found = {name.lower(): name for name in names if name.lower() in OUR_NAMES}
    for name in () if {"x_train", "y_train"} <= found.keys() else names:
        roles = [ROLES[word] for word in words(name) if word in ROLES]
        parts = [SUFFIXES[PARTS[word]] for word in words(name) if word in PARTS]
        if len(roles) == 1 and len(parts) == len(words(name)) - 1 <= 1:
            ours = f"{roles[0]}_{''.join(parts) or 'train'}"
            if found.setdefault(ours, name) != name:
                raise InputError(f"{origin} has both {found[ours]} and {name}. Call the one to read {ours}.")
    if not found.keys() - {"classes", "signal", "owner_train"}:
        raise InputError(f"{origin} holds {some(names) or 'nothing'}, but needs x_train, y_train, x_test and y_test.")
    if unread := [name for name in names if name not in found.values()]:
        request.skip(f"Skipped the arrays {some(unread)}. Those read are x_ and y_ of train, val and test.")
    return found


def from_arrays(given: Mapping[str, Any], origin: Path | str, request: Request) -> Source:
    """They have our names. Where an entry `signal` says how they were made, they are samples already."""
    arrays = {name: own if name.startswith("x_") else np.asarray(own) for name, own in given.items()}  # x may be uneven
    made = _signal_in(arrays, origin)
    request = request.of_kind(kind_of(made)) if made else request
    found = {part: own for part, own in SUFFIXES.items() if f"x_{own}" in arrays or f"y_{own}" in arrays}
    parts = {part: _labelled(arrays, own, origin, request) for part, own in found.items()}
    if not (parts := _without_skipped(parts, arrays.get("classes"), request)):
        raise InputError(f"{origin} has no samples but those of data.skip_classes.")
    classes, indices = _classes_of({part: own.labels for part, own in parts.items()}, arrays.get("classes"), origin)
    kept = tuple(name for name in classes if name not in request.config.skip_classes)
    xs = {part: arrays[f"x_{SUFFIXES[part]}"] for part in parts}
    named = {f"x_{SUFFIXES[part]} in {origin}": x for part, x in xs.items()}
    taken = made or request.kind.reader.of_arrays(named, request)
    if isinstance(taken, list):
        number = np.cumsum([name in kept for name in classes]) - 1
        for (part, own), x in zip(parts.items(), taken, strict=True):
            parts[part] = Samples(x if len(x) == len(own) else x[own.values], number[indices[part]], own.owners)
        return Source(parts, kept)
    listing: Listing = {}
    for part, own in parts.items():
        owners = [None] * len(own) if own.owners is None else own.owners.tolist()
        for row, label, owner in zip(np.asarray(own.values).tolist(), indices[part], owners, strict=True):
            held = Held(f"x_{SUFFIXES[part]}[{row}] in {origin}", functools.partial(xs[part].__getitem__, row))
            listing.setdefault(part, []).append(Item(held, classes[label], owner))
    source = decode(origin, listing, request, Ready if taken else request.kind.reader, kept)
    return replace(source, signal=taken or source.signal)


def _signal_in(arrays: Mapping[str, Any], origin: Path | str) -> Signal | None:
    try:
        return Signal.model_validate_json(str(arrays["signal"])) if "signal" in arrays else None
    except ValueError:
        raise InputError(f"signal in {origin} is not as fedspike writes it. Remove it, and set data.kind.") from None


def _labelled(arrays: Mapping[str, Any], suffix: str, path: Path | str, request: Request) -> Samples:
    """One part's labels and owners. In place of each sample stands its row in x."""
    x, y, owner = (f"{kind}_{suffix}" for kind in ("x", "y", "owner"))
    if x not in arrays or y not in arrays:
        raise InputError(f"{path} has only one of {x} and {y}. Save both.")
    count, labels = len(arrays[x]) if getattr(arrays[x], "ndim", 1) else 0, _labels(arrays[y], f"{y} in {path}")
    if count != len(labels):
        raise InputError(f"{path} has {count:,} {request.kind.one}s in {x} but {len(labels):,} labels in {y}.")
    owners = _text(_labels(arrays[owner], f"{owner} in {path}")) if owner in arrays else None
    if owners is not None and len(owners) != count:
        raise InputError(f"{owner} in {path} must hold one owner for each {request.kind.one} of {x}.")
    return Samples(np.arange(count), labels, owners)


def _without_skipped(parts: dict[str, Samples], names: np.ndarray | None, request: Request) -> dict[str, Samples]:
    """Where `names` has one for a label, that is the class's name."""
    if not (unwanted := request.config.skip_classes):
        return parts
    classes = [] if names is None else _text(names).tolist()
    numbers = {str(number): name for number, name in enumerate(classes)}
    kept, counts = {}, Counter[str]()
    for part, samples in parts.items():
        texts = [numbers.get(text, text) for text in samples.labels.astype(str).tolist()]
        counts.update(text for text in texts if text in unwanted)
        kept[part] = samples[~np.isin(texts, unwanted)]
    report_skipped(counts, request)
    return {part: samples for part, samples in kept.items() if samples}


def _labels(y: np.ndarray, name: str) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.dtype.kind in "buif" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim != 1:
        raise InputError(f"{name} has shape {y.shape}, but must hold exactly one label for each sample.")
    if y.dtype.kind in "SU":
        return _text(y)
    finite = y.dtype.kind in "buif" and np.isfinite(y).all()
    if not finite or (y != np.round(y.astype(np.float64))).any():
        raise InputError(f"{name} must hold whole numbers or class names. Remove samples whose label is NaN.")
    return y.astype(np.int64)


def _text(names: np.ndarray) -> np.ndarray:
    """Accents in the same form as in a folder's class names."""
    text = np.char.decode(names, "utf-8", "replace") if names.dtype.kind == "S" else names.astype(str)
    return np.array([unicodedata.normalize("NFC", name) for name in text.ravel().tolist()], str)


def _classes_of(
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
        if values[0] >= 1 and values[-1] == len(classes):
            raise InputError(f"{path} names {len(classes)} classes, but its labels seem to count from 1. Subtract 1.")
        if values[0] < 0 or values[-1] >= len(classes):
            stray = values[0] if values[0] < 0 else values[-1]
            raise InputError(
                f"{path} names {len(classes)} classes, but its labels run from {values[0]} to {values[-1]}. To leave "
                f"one out, add {setting('data.skip_classes', [str(stray)])}."
            )
        return classes, labels
    if numbers and values[0] == 0 and values[-1] < 2 * len(values):
        values = np.arange(values[-1] + 1)  # class indices, of which a few happen not to occur
    return tuple(map(str, values)), {part: values.searchsorted(y) for part, y in labels.items()}
