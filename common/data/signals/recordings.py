"""From recordings with their classes to a dataset, by way of the cache."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedspike.common.config.checking import SIGNAL_KEYS
from fedspike.common.data.cache import Entry
from fedspike.common.data.classes import report_skipped
from fedspike.common.data.dataset import Samples, Source
from fedspike.common.data.disk import OnDisk, Values
from fedspike.common.data.items import CACHE_FROM, PROGRESS_SECONDS, Item, Listing
from fedspike.common.data.names import PART_NAMES, natural
from fedspike.common.data.origins import Origins
from fedspike.common.data.request import Request
from fedspike.common.data.signals.reader import Reader, reader_of, stamp
from fedspike.common.errors import InputError
from fedspike.common.snn.spec import Signal

CACHE_VERSION = 3  # of the decoding
# As Speech Commands names its files. Its test set has the word before the speaker's eight digits.
SPEAKER = re.compile(r"(?:.*_(?=[0-9a-f]{8}_nohash))?(.+)_nohash_\d+\.")


class Tag(NamedTuple):
    """What is known of a sample. What is not known is empty."""

    label: str
    owner: str
    part: str
    recording: str
    fold: str


def read_recordings(origin: Path | str, listing: Listing, request: Request, names: tuple[str, ...] = ()) -> Source:
    """An item without a label takes those that its file holds. `names` are the classes, where the source lists them."""
    unwanted = request.config.skip_classes
    items = [(part, item) for part in PART_NAMES for item in listing.get(part, ())]
    report_skipped(Counter(item.label for _, item in items if item.label and item.label in unwanted), request)
    if not (items := [(part, item) for part, item in items if not (item.label and item.label in unwanted)]):
        raise InputError(f"{origin} has no recordings but those of data.skip_classes.")
    values, facts = _decoded(origin, items, request)
    for remark in facts["remarks"]:
        request.skip(remark)
    tags = [Tag(*own) for own in facts["tags"]]
    classes = names or tuple(sorted({tag.label for tag in tags}, key=natural))
    index = {name: number for number, name in enumerate(classes)}
    labels, owners = np.array([index[tag.label] for tag in tags], np.int64), np.array([tag.owner for tag in tags])
    origins = Origins.named([tag.recording for tag in tags], [tag.fold for tag in tags])
    has_names = items[0][1].name or len(tags) > len(items)  # an array's row matters only if it is cut into windows
    everything, found = Samples(values, labels, owners, origins if has_names else None), {}
    parts = np.array([tag.part for tag in tags])
    for part in (own for own in PART_NAMES if own in parts):
        chosen = np.flatnonzero(parts == part)
        found[part] = everything[slice(chosen[0], chosen[-1] + 1) if (np.diff(chosen) == 1).all() else chosen]
    return Source(found, classes, Signal.model_validate(facts["signal"]))


def try_alone(file: Path, request: Request) -> None:
    stamp(file)
    list(reader_of(request.kind)([file], request).pieces(file))


def _decoded(origin: Path | str, items: list[tuple[str, Item]], request: Request) -> tuple[Values, Any]:
    config = request.config
    settings = config.model_dump(include={*SIGNAL_KEYS, "image_size", "channels", "label_column", "owner_column"})
    files: list[Any] = [item.file for _, item in items]
    stamps = [stamp(file) for file in files if isinstance(file, Path)]
    if not stamps and isinstance(origin, Path):  # arrays in one file
        stamps = [(origin.stat().st_size, origin.stat().st_mtime_ns, origin.stat().st_ctime_ns)]
    listed = [(part, str(item.file), *item[1:]) for part, item in items]
    key = os.path.abspath(origin), settings, request.model and request.model.image_shape
    entry = Entry(key, [CACHE_VERSION, config.skip_classes, listed, stamps])
    of_files = isinstance(files[0], Path)
    if stamps and (stored := entry.read()):
        request.note(f"Reading {len(files):,} recordings from {origin}, as they were decoded before.")
        return stored
    if of_files:
        request.note(f"Reading {len(files):,} recording{'s' * (len(files) > 1)} from {origin}.")
    reader, tags = reader_of(request.kind)(files, request), list[Tag]()
    values = entry.gather(_samples(origin, items, reader, tags), len(files), reader.advice)
    facts = {"tags": tags, "signal": reader.signal.model_dump(), "remarks": reader.said()}
    if (of_files and len(values) >= CACHE_FROM) or (stamps and isinstance(values, OnDisk)):
        entry.keep(values, facts)
    return values, facts


def _samples(
    origin: Path | str, items: list[tuple[str, Item]], reader: Reader, tags: list[Tag]
) -> Iterator[np.ndarray]:
    told = time.monotonic()
    for done, (part, item) in enumerate(items, start=1):
        file = item.file
        speaker = SPEAKER.match(file.name) if isinstance(file, Path) else None
        for piece in reader.pieces(file):
            if (label := item.label or piece.label) is None:
                raise InputError(f"{file} has no column called label, as the files before it have.")
            if label in reader.config.skip_classes:
                reader.remarks["Skipped {} samples of data.skip_classes."] += 1
                continue
            owner = piece.owner or item.owner or (speaker and speaker[1]) or ""
            recording = "/".join([item.name or str(done), piece.owner or "", piece.recording or ""])
            tags.append(Tag(label, owner, piece.part or part, recording, piece.fold or item.fold or ""))
            yield piece.sample
        if time.monotonic() - told >= PROGRESS_SECONDS:
            told = time.monotonic()
            reader.request.note(f"Decoded {done:,} of {len(items):,} recordings.")
    if not tags:
        raise InputError(" ".join([f"{origin} gives no sample.", *reader.said()]))
