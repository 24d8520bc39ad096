"""From `data.source` to a dataset for training, or to a test set for a given model."""

import difflib
import os
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedspike.common import plugins
from fedspike.common.config.schema import DataConfig
from fedspike.common.data import archive, hugging_face, npz, rows
from fedspike.common.data.catalogue import CATALOGUE, HUB_PREFIX, SAMPLE
from fedspike.common.data.classes import check_classes
from fedspike.common.data.columns import names_an_image
from fedspike.common.data.dataset import Dataset, Samples, Source
from fedspike.common.data.fitting import DEFAULT_SIZE, Fit, fit_images
from fedspike.common.data.folder import read_folder
from fedspike.common.data.named import read_named
from fedspike.common.data.partition import HELD_OUT_EVERY, every_fifth
from fedspike.common.data.request import Request
from fedspike.common.data.table import read_table
from fedspike.common.errors import InputError, some
from fedspike.common.events import Note, Observer, ignore
from fedspike.common.snn.spec import ModelSpec

SAMPLE_FILE = Path(__file__).parent / "sample" / f"{SAMPLE}.npz"
KINDS = "an image folder or a .zip of one, a .csv, .npz or .parquet file"


def load_dataset(config: DataConfig, observe: Observer = ignore, known: tuple[str, ...] = ()) -> Dataset:
    """`known` names classes that need not be doubted."""
    source = read_source(request := Request.of(config, observe, known))
    parts = dict(source.parts)
    if "train" not in parts:
        raise InputError(f"{config.source} has no training images (x_train, or a train folder).")
    check_classes(source, request, training=True)
    if "test" not in parts and "validation" in parts:
        request.note(f"{config.source} has no test set, so its validation set serves as one.")
        parts["test"] = parts.pop("validation")
    elif "test" not in parts:
        parts["train"], parts["test"] = hold_out(parts["train"], str(config.source))
        request.note(f"{config.source} has no test set, so every fifth image of each class is held out as one.")
    return Dataset(parts["train"], parts["test"], source.classes, parts.get("validation"), tuple(request.skipped))


def load_server_data(config: DataConfig, observe: Observer = ignore, known: tuple[str, ...] = ()) -> Dataset:
    """What a server of real devices holds: classes, an image shape, perhaps a test set, and nothing to train on."""
    if config.source is None:
        shape = config.channels or 3, *(Fit.of(config).size or DEFAULT_SIZE)
        nothing = Samples(np.empty((0, *shape), np.uint8), np.empty(0, np.int64))
        return Dataset(nothing, nothing, config.classes)
    source = read_source(request := Request.of(config, observe, known))
    check_classes(source, request, training=False)
    test, validation = source.for_testing, source.parts.get("validation") if "test" in source.parts else None
    return Dataset(test[:0], test, source.classes, validation, tuple(request.skipped))


def load_test_set(config: DataConfig, spec: ModelSpec, observe: Observer = ignore) -> Samples:
    """The source's test set, or all of it if it has none, in the model's image shape and class order."""
    source = read_source(Request.for_model(config, spec, observe))
    nameless = spec.classes == tuple(map(str, range(len(source.classes))))
    if nameless and not set(source.classes) & set(spec.classes):
        observe(Note(f"The model has no class names. Its outputs are taken to be {some(source.classes, 3)}."))
        return source.for_testing
    return relabel(source.for_testing, source.classes, spec.classes, str(config.source))


def relabel(samples: Samples, names: tuple[str, ...], wanted: tuple[str, ...], origin: str) -> Samples:
    found, unknown = known_classes(samples, names, wanted)
    if unknown:
        raise InputError(
            f"{origin} has classes that the model does not know: {some(unknown)}. It knows {some(wanted, 10)}."
        )
    return found


def known_classes(samples: Samples, names: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[Samples, list[str]]:
    """The samples of the wanted classes, numbered in that order, and the names of the others.

    Classes match by name. Where the model has names and the data only numbers, those are its indices.
    """
    used = [names[label] for label in np.unique(samples.labels)]
    index = {name: number for number, name in enumerate(wanted)}
    if not index.keys() & set(used) and not any(name.isdecimal() for name in wanted):
        index = {str(number): number for number in range(len(wanted))}
    found = replace(samples, labels=np.array([index.get(name, -1) for name in names])[samples.labels])
    unknown = [name for name in used if name not in index]
    return found[found.labels >= 0] if unknown else found, unknown


def read_source(request: Request) -> Source:
    """In the shape that is asked for, and in the order of `data.classes` if that is set."""
    source, config = _read(request), request.config
    _, channels, height, width = next(iter(source.parts.values())).images.shape
    shape = request.fit.channels or channels, request.fit.size_for({(height, width)})
    parts = {name: replace(own, images=fit_images(own.images, *shape)) for name, own in source.parts.items()}
    if config.classes:
        origin = str(config.source)
        parts = {name: relabel(own, source.classes, config.classes, origin) for name, own in parts.items()}
    return Source(parts, config.classes or source.classes)


def _read(request: Request) -> Source:
    name = request.config.source
    if name is None:
        raise InputError("data.source is empty. Only `fedspike serve` can do without data.")
    if name != SAMPLE and name in CATALOGUE:
        return _known(name, request)
    if name.startswith(plugins.DATA_PREFIX):
        return _of_plugin(name, request)
    if name.startswith(HUB_PREFIX):
        return hugging_face.read_from_hub(name.removeprefix(HUB_PREFIX), request)
    return _at(SAMPLE_FILE if name == SAMPLE else Path(name), request)


def _known(name: str, request: Request) -> Source:
    source = read_named(request.config, request.observe)
    arrays = {"classes": np.array(source.classes)}
    for part, own in source.parts.items():
        arrays |= {f"x_{npz.SUFFIXES[part]}": own.images, f"y_{npz.SUFFIXES[part]}": own.labels}
    return npz.from_arrays(arrays, name, request)


def _of_plugin(source: str, request: Request) -> Source:
    name = source.removeprefix(plugins.DATA_PREFIX)
    with plugins.blamed(f"The dataset {name}", InputError):
        returned = plugins.find("dataset", name)()
        if hugging_face.is_object(returned):
            return hugging_face.from_object(returned, source, request)
        names = npz.our_names(returned.keys(), source, request)
        arrays = {ours: np.asarray(returned[theirs]) for ours, theirs in names.items()}
    return npz.from_arrays(arrays, source, request)


def _at(path: Path, request: Request) -> Source:
    suffix = path.suffix.lower()
    if not (os.path.isdir(path) or os.path.isfile(path)):
        close = difflib.get_close_matches(path.name.lower(), CATALOGUE, n=1, cutoff=0.75)
        hint = f"Did you mean {close[0]}?" if close else f"The known names are: {', '.join(CATALOGUE)}."
        raise InputError(f"data.source: {path} is not a folder, a file or a known dataset. {hint}")
    if hugging_face.is_stored(path):
        return hugging_face.read_stored(path, request)
    if path.is_dir():
        return read_folder(path, request)
    if suffix in rows.SUFFIXES:
        return read_table(path, request)
    if suffix == ".npz" or archive.holds_arrays(path):
        return npz.read_npz(path, request)
    if suffix == ".zip" or (not suffix and zipfile.is_zipfile(path)):
        return _at(archive.unpacked(path, request), request)
    raise InputError(f"{path} is {_what_it_is(path)}. The data must be {KINDS}.")


def _what_it_is(path: Path) -> str:
    if names_an_image(path.name):
        return "one image"
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        return "a spreadsheet: save it as CSV"
    if path.suffix.lower() in (".rar", ".7z") or (os.access(path, os.R_OK) and tarfile.is_tarfile(path)):
        return "an archive: unpack it, and name the folder"
    return f"a {path.suffix} file, which cannot be read" if path.suffix else "a file of a kind that cannot be read"


def hold_out(samples: Samples, origin: str) -> tuple[Samples, Samples]:
    held = every_fifth(samples.labels)
    if not held.any():
        raise InputError(f"{origin} has no test set, and no class has the {HELD_OUT_EVERY} images needed to spare one.")
    return samples[~held], samples[held]
