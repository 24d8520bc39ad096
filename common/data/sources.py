"""From `data.source` to a dataset for training, or to a test set for a given model."""

import difflib
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedspike.common import plugins
from fedspike.common.config.schema import DataConfig
from fedspike.common.data import table
from fedspike.common.data.catalogue import CATALOGUE, SAMPLE
from fedspike.common.data.dataset import Dataset, Samples, Source
from fedspike.common.data.fitting import DEFAULT_SIZE, Fit, fit_images
from fedspike.common.data.folder import read_folder
from fedspike.common.data.named import read_named
from fedspike.common.data.npz import from_arrays, read_npz
from fedspike.common.errors import InputError, some
from fedspike.common.events import Note, Observer, ignore
from fedspike.common.snn.spec import ModelSpec

SAMPLE_FILE = Path(__file__).parent / "sample" / f"{SAMPLE}.npz"
HELD_OUT_EVERY = 5


def load_dataset(config: DataConfig, observe: Observer = ignore) -> Dataset:
    source = read_source(config, Fit.of(config), observe)
    parts = dict(source.parts)
    if "train" not in parts:
        raise InputError(f"{config.source} has no training images (x_train, or a train folder).")
    if len(source.classes) < 2:
        raise InputError(f"{config.source} has only the class {source.classes[0]}. Training needs two or more.")
    if "test" not in parts and "validation" in parts:
        observe(Note(f"{config.source} has no test set, so its validation set serves as one."))
        parts["test"] = parts.pop("validation")
    elif "test" not in parts:
        parts["train"], parts["test"] = hold_out(parts["train"], str(config.source))
        observe(Note(f"{config.source} has no test set, so every fifth image of each class is held out as one."))
    return Dataset(parts["train"], parts["test"], source.classes, parts.get("validation"))


def load_server_data(config: DataConfig, observe: Observer = ignore) -> Dataset:
    """What a server of real devices holds: classes, an image shape, perhaps a test set, and nothing to train on."""
    if config.source is None:
        shape = config.channels or 3, *(Fit.of(config).size or DEFAULT_SIZE)
        nothing = Samples(np.empty((0, *shape), np.uint8), np.empty(0, np.int64))
        return Dataset(nothing, nothing, config.classes)
    source = read_source(config, Fit.of(config), observe)
    if len(source.classes) < 2:
        raise InputError(f"{config.source} has only the class {source.classes[0]}. Training needs two or more.")
    test = source.for_testing
    return Dataset(test[:0], test, source.classes, source.parts.get("validation") if "test" in source.parts else None)


def load_test_set(config: DataConfig, spec: ModelSpec, observe: Observer = ignore) -> Samples:
    """The source's test set, or all of it if it has none, in the model's image shape and class order."""
    source = read_source(config, Fit(spec.image_shape[0], spec.image_shape[1:]), observe)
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


def read_source(config: DataConfig, fit: Fit, observe: Observer = ignore) -> Source:
    """In the order of `data.classes`, if that is set."""
    source = _read(config, fit, observe)
    if not config.classes:
        return source
    parts = {
        name: relabel(part, source.classes, config.classes, str(config.source)) for name, part in source.parts.items()
    }
    return Source(parts, config.classes)


def _read(config: DataConfig, fit: Fit, observe: Observer) -> Source:
    if config.source is None:
        raise InputError("data.source is empty. Only `fedspike serve` can do without data.")
    path = SAMPLE_FILE if config.source == SAMPLE else Path(config.source)
    if config.source != SAMPLE and config.source in CATALOGUE:
        source = read_named(config, observe)
    elif config.source.startswith(plugins.DATA_PREFIX):
        name = config.source.removeprefix(plugins.DATA_PREFIX)
        with plugins.blamed(f"The dataset {name}", InputError):
            arrays = {key.lower(): np.asarray(value) for key, value in plugins.find("dataset", name)().items()}
        source = from_arrays(arrays, config.source)
    elif os.path.isdir(path):
        return read_folder(path, fit, observe, config.layout == "owner-first")
    elif os.path.isfile(path) and path.suffix.lower() in table.SUFFIXES:
        return table.read_table(path, config.owner_column, fit, observe)
    elif os.path.isfile(path):
        source = read_npz(path)
    else:
        close = difflib.get_close_matches(path.name.lower(), CATALOGUE, n=1, cutoff=0.75)
        hint = f"Did you mean {close[0]}?" if close else f"The known names are: {', '.join(CATALOGUE)}."
        raise InputError(f"data.source: {path} is not a folder, a .csv or .npz file, or a known dataset. {hint}")
    _, channels, height, width = next(iter(source.parts.values())).images.shape
    shape = fit.channels or channels, fit.size_for({(height, width)})
    parts = {name: replace(part, images=fit_images(part.images, *shape)) for name, part in source.parts.items()}
    return Source(parts, source.classes)


def hold_out(samples: Samples, origin: str) -> tuple[Samples, Samples]:
    """No seed is involved, so every run on this data is tested on the same images."""
    held = np.zeros(len(samples), bool)
    for label in np.unique(samples.labels):
        held[np.flatnonzero(samples.labels == label)[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]] = True
    if not held.any():
        raise InputError(f"{origin} has no test set, and no class has the {HELD_OUT_EVERY} images needed to spare one.")
    return samples[~held], samples[held]
