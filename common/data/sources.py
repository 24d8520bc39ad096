"""From `data.source` to a dataset for training, or to a test set for a given model."""

import difflib
import os
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common import plugins
from fedspike.common.config.schema import DataConfig
from fedspike.common.data import archive, hugging_face, kinds, npz, rows
from fedspike.common.data.belonging import as_windows, with_usable_owners
from fedspike.common.data.catalogue import CATALOGUE, HUB_PREFIX, SAMPLE, SPOKEN_SAMPLE, YOUR_OWN
from fedspike.common.data.classes import check_classes
from fedspike.common.data.columns import no_label
from fedspike.common.data.dataset import Dataset, Samples, Source
from fedspike.common.data.fitting import DEFAULT_SIZE, Fit, fit_images
from fedspike.common.data.folder import read_folder
from fedspike.common.data.hold_out import split_off_test
from fedspike.common.data.listing import read_listing
from fedspike.common.data.named import read_named
from fedspike.common.data.request import Request
from fedspike.common.data.signals import arrays as signal_arrays
from fedspike.common.data.signals.event_files import HDF5
from fedspike.common.data.signals.labelled import self_labelled
from fedspike.common.data.signals.reader import reader_of
from fedspike.common.data.signals.scaling import far_outside
from fedspike.common.data.table import read_table
from fedspike.common.data.tables.headings import holds_readings, look_at
from fedspike.common.errors import InputError, some
from fedspike.common.events import Note, Observer, ignore
from fedspike.common.snn.spec import ModelSpec

SAMPLE_FILE = Path(__file__).parent / "sample" / f"{SAMPLE}.npz"
KINDS = "a folder or a .zip of one, a .csv, .npz or .parquet file"


def load_dataset(config: DataConfig, observe: Observer = ignore, known: tuple[str, ...] = ()) -> Dataset:
    """`known` names classes that need not be doubted."""
    source = read_source(request := Request.of(config, observe, known))
    parts, one = dict(source.parts), "sample" if source.signal else "image"
    if "train" not in parts:
        raise InputError(f"{config.source} has no training {one}s (x_train, or a train folder).")
    check_classes(source, request, training=True)
    if len(parts) == 1 or config.validation:
        refuse_overlap(source, config)
    if "test" not in parts and "validation" in parts:
        request.note(f"{config.source} has no test set, so its validation set serves as one.")
        parts["test"] = parts.pop("validation")
    elif "test" not in parts:
        parts["train"], parts["test"], how = split_off_test(parts["train"], str(config.source), config.hold_out)
        request.note(f"{config.source} has no test set, so {len(parts['test']):,} {one}s are held out as one: {how}.")
    return Dataset(
        parts["train"], parts["test"], source.classes, parts.get("validation"), tuple(request.skipped), source.signal
    )


def load_server_data(config: DataConfig, observe: Observer = ignore, known: tuple[str, ...] = ()) -> Dataset:
    """What a server of real devices holds: classes, an image shape, perhaps a test set, and nothing to train on."""
    if config.source is None and config.kind not in (None, "image"):
        reader = reader_of(str(config.kind))([], Request.of(config))
        nothing = Samples(np.empty((0, *reader.shape), np.float32), np.empty(0, np.int64))
        return Dataset(nothing, nothing, config.classes, signal=reader.signal)
    if config.source is None:
        shape = config.channels or 3, *(Fit.of(config).size or DEFAULT_SIZE)
        nothing = Samples(np.empty((0, *shape), np.uint8), np.empty(0, np.int64))
        return Dataset(nothing, nothing, config.classes)
    source = read_source(request := Request.of(config, observe, known))
    check_classes(source, request, training=False)
    test, validation = source.for_testing, source.parts.get("validation") if "test" in source.parts else None
    return Dataset(test[:0], test, source.classes, validation, tuple(request.skipped), source.signal)


def load_test_set(config: DataConfig, spec: ModelSpec, observe: Observer = ignore, arrays: object = None) -> Samples:
    """The source's test set, or all of it if it has none, in the model's image shape and class order."""
    source = read_source(replace(Request.for_model(config, spec, observe), given=arrays))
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
    parts, shape = source.parts, source.for_testing.values.shape[1:]
    _check_kind(source, request)
    if not source.signal:
        channels, size = request.fit.channels or shape[0], request.fit.size_for({(shape[1], shape[2])})
        if shape != (channels, *size) or isinstance(source.for_testing.values, np.ndarray):
            parts = {name: replace(own, values=fit_images(own.values, channels, size)) for name, own in parts.items()}
    elif source.signal.kind == "series":
        parts = {name: as_windows(own, config.stride) for name, own in parts.items()}
    parts = {name: with_usable_owners(own, name, request) for name, own in parts.items()}
    if config.classes:
        origin = str(config.source)
        parts = {name: relabel(own, source.classes, config.classes, origin) for name, own in parts.items()}
    return replace(source, parts=parts, classes=config.classes or source.classes)


def _check_kind(source: Source, request: Request) -> None:
    origin, found, model = request.config.source, source.signal.kind if source.signal else "image", request.model
    if found != (request.config.kind or found):
        raise InputError(
            f"{origin} is of the kind {found}, but {'the model' if model else 'data.kind'} asks for {request.kind}."
        )
    if not (source.signal and model and model.signal):
        return
    if (shape := source.for_testing.values.shape[1:]) != model.image_shape:
        raise InputError(f"The samples of {origin} have the shape {shape}, but the model takes {model.image_shape}.")
    for key in ("columns", "rate", "sample_rate", "seconds", "sensor"):
        theirs, ours = getattr(source.signal, key), getattr(model.signal, key)
        if theirs and ours and theirs != ours:
            raise InputError(f"{origin} was made with data.{key} {theirs}, but the model's data with {ours}.")
    for remark in far_outside(source.for_testing.values, model.signal, origin):
        request.note(remark)


def refuse_overlap(source: Source | Dataset, config: DataConfig) -> None:
    """Call it before samples are held out of the training set."""
    train = source.parts["train"] if isinstance(source, Source) else source.train
    if config.hold_out == "samples" and train.origins and train.origins.overlap:
        raise InputError(
            f"With data.stride={config.stride} the windows overlap, so single ones that are held out would share rows "
            "with the training set. Set data.hold_out=groups."
        )


def _read(request: Request) -> Source:
    name = request.config.source
    if name is None:
        raise InputError("data.source is empty. Only `fedspike serve` can do without data.")
    if name == YOUR_OWN:
        raise InputError("This preset brings no data. Name yours with data.source=PATH: see docs/signals.md.")
    if name != SAMPLE and name in CATALOGUE:
        return _known(name, request)
    if name.startswith(plugins.DATA_PREFIX) or request.given is not None:
        return _of_plugin(name, request)
    if name.startswith(HUB_PREFIX):
        return hugging_face.read_from_hub(name.removeprefix(HUB_PREFIX), request)
    return _at(SAMPLE_FILE.with_stem(name) if name in (SAMPLE, SPOKEN_SAMPLE) else Path(name), request)


def _known(name: str, request: Request) -> Source:
    source = read_named(request.config, request.observe)
    arrays: dict[str, Any] = {"classes": np.array(source.classes)}
    for part, own in source.parts.items():
        arrays |= {f"x_{npz.SUFFIXES[part]}": own.values, f"y_{npz.SUFFIXES[part]}": own.labels}
    return npz.from_arrays(arrays, name, request)


def _of_plugin(source: str, request: Request) -> Source:
    name = source.removeprefix(plugins.DATA_PREFIX)
    with plugins.blamed(f"The dataset {name}", InputError):
        returned = plugins.find("dataset", name)() if request.given is None else request.given
        if hugging_face.is_object(returned):
            return hugging_face.from_object(returned, source, request)
        if request.kind != "image" and signal_arrays.holds_pairs(returned):
            return signal_arrays.from_pairs(returned, source, request)
        arrays = {ours: returned[theirs] for ours, theirs in npz.our_names(returned.keys(), source, request).items()}
        uneven = {name for name in arrays if name.startswith("x_") and request.kind != "image"}  # in length
        arrays = {name: own if name in uneven else np.asarray(own) for name, own in arrays.items()}
    return _of_arrays(arrays, source, request)


def _of_arrays(arrays: dict[str, Any], origin: Path | str, request: Request) -> Source:
    if request.kind == "image" and "signal" not in arrays:
        return npz.from_arrays(arrays, origin, request)
    return signal_arrays.from_arrays(arrays, origin, request)


def _of_files(path: Path, request: Request) -> Source:
    """A folder, a list of files, or a file that holds its own labels."""
    request = request if request.config.kind else request.of_kind(_kind_of(path))
    with kinds.seeking(request.kind):
        try:
            listing = None if request.kind == "image" else self_labelled(path, request)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if listing:  # a table's labels are cells, which may mark a missing one
            return replace(read_listing(path, listing, request), declared=request.kind == "events")
        if request.kind == "series" and not path.is_dir() and holds_readings(path):
            raise no_label(look_at(path).headings, path)
        return read_folder(path, request) if path.is_dir() else read_table(path, request)


def _kind_of(path: Path) -> str | None:
    if path.is_dir():
        tables = sorted(path.glob("*.[ct]sv"))[:2]
        return kinds.kind_in(path) or ("series" if tables and all(map(holds_readings, tables)) else None)
    cells = [cell for _, own in rows.first_rows(path) for cell in own]
    if named := next(filter(None, map(kinds.kind_named, (path.name, *cells))), None):
        return named
    lists_tables = any(cell.lower().endswith((".csv", ".tsv")) for cell in cells)
    return "series" if lists_tables or holds_readings(path) else kinds.kind_in(path.parent)


def _at(path: Path, request: Request) -> Source:
    suffix = path.suffix.lower()
    if not (os.path.isdir(path) or os.path.isfile(path)):
        close = difflib.get_close_matches(path.name.lower(), CATALOGUE, n=1, cutoff=0.75)
        hint = f"Did you mean {close[0]}?" if close else f"The known names are: {', '.join(CATALOGUE)}."
        raise InputError(f"data.source: {path} is not a folder, a file or a known dataset. {hint}")
    if hugging_face.is_stored(path):
        return hugging_face.read_stored(path, request)
    if path.is_dir() or suffix in (*rows.SUFFIXES, *HDF5):
        return _of_files(path, request)
    if suffix == ".npz" or archive.holds_arrays(path):
        return _of_arrays(npz.arrays_in(path, request), path, request)
    if suffix == ".zip" or (not suffix and zipfile.is_zipfile(path)):
        return _at(archive.unpacked(path, request), request)
    raise InputError(f"{path} is {_what_it_is(path)}. The data must be {KINDS}.")


def _what_it_is(path: Path) -> str:
    if kind := kinds.kind_named(path.name):
        return f"one {kinds.noun(kind)}"
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        return "a spreadsheet: save it as CSV"
    if path.suffix.lower() in (".rar", ".7z") or (os.access(path, os.R_OK) and tarfile.is_tarfile(path)):
        return "an archive: unpack it, and name the folder"
    return (
        f"a {path.suffix} file, which cannot be read: convert it"
        if path.suffix
        else "a file of a kind that cannot be read"
    )
