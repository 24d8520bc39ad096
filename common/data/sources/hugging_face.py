"""Parquet files, Hugging Face datasets and Flower Datasets, through the `datasets` library."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common.data.dataset import Source
from fedspike.common.data.kinds.reader import Held, Item, Listing
from fedspike.common.data.names import PART_NAMES, PARTS, part_in
from fedspike.common.data.request import Request
from fedspike.common.data.sources.decoding import read_listing
from fedspike.common.data.tables.columns import clean, known_places, no_label, part_called
from fedspike.common.errors import InputError, needed, some

SAVED = ("dataset_dict.json", "dataset_info.json")  # what `save_to_disk` writes


def is_stored(path: Path) -> bool:
    """A Parquet file, a folder of them as the Hub keeps them, or what `save_to_disk` wrote."""
    if not path.is_dir():
        return path.suffix.lower() == ".parquet"
    if _was_saved(path) or any(path.glob("data/*.parquet")):
        return True
    return bool(_parquet_files(path)) and all(any(own.glob("*.parquet")) for own in path.glob("[!.]*") if own.is_dir())


def read_stored(path: Path, request: Request) -> Source:
    with _library(path) as datasets:
        if _was_saved(path):
            return from_object(datasets.load_from_disk(str(path)), str(path), request)
        import pyarrow.parquet

        files: dict[str, list[Path]] = {}
        for file in _parquet_files(path) or [path]:
            files.setdefault((path.is_dir() and part_in(str(file.relative_to(path)))) or "", []).append(file)
        if "train" not in files:
            files["train"] = files.pop("", [])
        if others := files.pop("", None):
            request.skip(f"Skipped {some(others, 3)}, whose names have neither train, val nor test.")
        files = {part: own for part, own in files.items() if own}
        if len(folders := {file.parent for own in files.values() for file in own}) > len(files):
            raise InputError(f"{path} has Parquet files in {some(sorted(folders))}. Name one of these folders.")
        tables = {part: pyarrow.parquet.read_table(own, partitioning=None) for part, own in files.items()}
        splits = {part: datasets.Dataset(table) for part, table in tables.items()}
        return from_object(splits, str(path), request)


def read_from_hub(name: str, request: Request) -> Source:
    """OWNER/NAME, or OWNER/NAME:SUBSET."""
    with _library(request.config.source) as datasets:
        import huggingface_hub.constants

        before = datasets.config.HF_HUB_OFFLINE, huggingface_hub.constants.HF_HUB_OFFLINE
        if not request.config.download:
            datasets.config.HF_HUB_OFFLINE = huggingface_hub.constants.HF_HUB_OFFLINE = True
        try:
            splits = datasets.load_dataset(*name.split(":", 1), cache_dir=request.config.root)
        finally:
            datasets.config.HF_HUB_OFFLINE, huggingface_hub.constants.HF_HUB_OFFLINE = before
        return from_object(splits, str(request.config.source), request)


def is_object(thing: object) -> bool:
    """Whether a plug-in returned a Dataset, a DatasetDict or a FederatedDataset."""
    members = thing.values() if isinstance(thing, Mapping) else [thing]
    return hasattr(thing, "load_partition") or any(hasattr(member, "cast_column") for member in members)


def from_object(thing: Any, origin: str, request: Request) -> Source:
    listing: Listing = {}
    for split, owner, dataset in _pieces(thing):
        if (part := PARTS.get(split.lower())) is None:
            request.skip(f"Skipped the split {split} of {origin}, which is not train, validation or test.")
            continue
        lines = list(_lines(dataset, f"{origin}, {split}", request))
        if part == "test" and all(item.label in ("", "-1") for _, item in lines):
            request.skip(f"Skipped the test split of {origin}, whose {len(lines):,} samples have no labels.")
            continue
        for own, item in lines:
            listing.setdefault(own or part, []).append(item._replace(owner=owner or item.owner))
    return read_listing(origin, listing, request)


@contextmanager
def _library(origin: object) -> Iterator[Any]:
    datasets = needed("datasets", "data")
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # a call to a host that the user has not named
    try:
        yield datasets
    except InputError:
        raise
    except Exception as error:  # these libraries have no common type of error
        why = " ".join(str(error).split())[:300]
        raise InputError(f"Cannot read {origin} as Parquet or a Hugging Face dataset: {why}") from None


def _was_saved(path: Path) -> bool:
    return (path / SAVED[0]).is_file() or ((path / SAVED[1]).is_file() and (path / "state.json").is_file())


def _parquet_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("[!.]*.parquet"), *folder.glob("[!.]*/[!.]*.parquet")])


def _pieces(thing: Any) -> Iterator[tuple[str, str | None, Any]]:
    """Split, owner and Dataset. The partitions of a FederatedDataset's training split are owners."""
    if not hasattr(thing, "load_partition"):
        splits = thing if isinstance(thing, Mapping) else {"train": thing}
        yield from ((str(split), None, dataset) for split, dataset in splits.items())
        return
    if (partitioner := thing.partitioners.get("train")) is None:
        raise InputError("The FederatedDataset has no partitioner for its train split.")
    for number in range(count := partitioner.num_partitions):
        yield "train", str(number).zfill(len(str(count))), thing.load_partition(number, "train")
    for split in (*PART_NAMES["validation"], *PART_NAMES["test"]):
        with suppress(ValueError):  # it has no such split
            yield split, None, thing.load_split(split)


def _lines(dataset: Any, origin: str, request: Request) -> Iterator[tuple[str | None, Item]]:
    headings = list(dataset.features)
    kinds = {name: type(own).__name__ for name, own in dataset.features.items()}
    columns = {key: headings[place] for key, place in known_places(headings, request.config, origin).items()}
    classes = [name for name in headings if kinds[name] == "ClassLabel"]
    if "label" not in columns and len(classes) != 1:
        raise no_label(headings, origin)
    label = columns.get("label") or classes[0]
    image = next((name for name in headings if kinds[name] == "Image"), columns.get("file"))
    names = dict(enumerate(getattr(dataset.features[label], "names", ())))
    rows = (row for batch in dataset.with_format("arrow").iter(1000) for row in batch.to_pylist())
    for number, row in enumerate(rows):
        where, value = f"{origin}, row {number + 1}", row[label]
        if isinstance(value, list | dict) or (isinstance(value, float) and np.isfinite(value) and value % 1):
            raise InputError(f"{where} has {str(value)[:80]} as its {label}, but a sample must have one class.")
        text = "" if value is None else clean(str(names.get(value, value)).strip())
        split = part_called(str(row[columns["split"]]) if "split" in columns else None, where)
        owner = row.get(columns.get("owner"))
        yield split, Item(_file(row.get(image), where), text, None if owner is None else clean(str(owner)))


def _file(cell: object, where: str) -> Held | Path:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if isinstance(content, bytes):
        return Held(where, lambda: content, hashlib.sha256(content).hexdigest())
    if isinstance(cell, dict) and cell.get("path"):
        return Path(cell["path"])
    raise InputError(f"{where} holds no image file. Save a list of paths as .csv, and arrays of pixels as .npz.")
