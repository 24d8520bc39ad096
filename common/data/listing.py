"""From a list of image files with their classes to a dataset, by way of a cache of decoded pixels."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common.config.schema import PixelRules
from fedspike.common.data import images
from fedspike.common.data.cache import Entry
from fedspike.common.data.classes import report_skipped
from fedspike.common.data.dataset import Samples, Source
from fedspike.common.data.disk import Values
from fedspike.common.data.fitting import fit_image
from fedspike.common.data.items import CACHE_FROM, PROGRESS_SECONDS, Listing
from fedspike.common.data.names import PART_NAMES, natural
from fedspike.common.data.origins import Origins
from fedspike.common.data.pixels import FILLED, Extent, usual_range
from fedspike.common.data.request import Request
from fedspike.common.data.signals.recordings import read_recordings, try_alone
from fedspike.common.errors import InputError

CACHE_VERSION = 3  # of the decoding


def read_listing(origin: Path | str, listing: Listing, request: Request) -> Source:
    if not (damage := request.damage):
        return _read_all(origin, listing, request)

    def read_intact() -> Source:
        intact = {part: [item for item in items if item.file not in damage.found] for part, items in listing.items()}
        return _read_all(origin, intact, request)

    files = (item.file for items in listing.values() for item in items if item.label not in request.config.skip_classes)
    return damage.around(files, read_intact, lambda file: _try_alone(file, request))


def _try_alone(file: Any, request: Request) -> None:
    """Raises DamagedFileError if it cannot be decoded."""
    if request.kind != "image":
        return try_alone(file, request)
    images.stamp(file)
    images.decode(file, request.rules)


def _read_all(origin: Path | str, listing: Listing, request: Request) -> Source:
    if request.kind != "image":
        return read_recordings(origin, listing, request)
    unwanted = request.config.skip_classes
    found = (item.label for items in listing.values() for item in items)
    report_skipped(Counter(label for label in found if label in unwanted), request)
    kept = {part: [item for item in listing.get(part, ()) if item.label not in unwanted] for part in PART_NAMES}
    if not (everything := [item for items in kept.values() for item in items]):
        raise InputError(f"{origin} has no samples but those of data.skip_classes.")
    classes = tuple(sorted({item.label for item in everything}, key=natural))
    index = {name: number for number, name in enumerate(classes)}
    pixels = _pixels(origin, [item.file for item in everything], request)
    parts, start = {}, 0
    for part, items in kept.items():
        if items:
            owners, names = np.array([item.owner or "" for item in items]), [item.name or "" for item in items]
            origins = Origins.named(names, [item.fold for item in items]) if all(names) else None
            labels = np.array([index[item.label] for item in items], np.int64)
            parts[part] = Samples(pixels[start : start + len(items)], labels, owners, origins)
            start += len(items)
    return Source(parts, classes)


def _pixels(origin: Path | str, files: list[images.File], request: Request) -> Values:
    """The cache holds until any image's name, size or time changes."""
    stamps = [(str(file), *images.stamp(file)) for file in files]
    entry = Entry([os.path.abspath(origin), request.fit], [CACHE_VERSION, request.rules.model_dump(), stamps])
    if stored := entry.read():
        request.note(f"Reading {len(files):,} images from {origin}, as they were decoded before.")
        return stored[0]
    request.note(f"Reading {len(files):,} images from {origin}.")
    pixels = entry.gather(_decoded(files, request), len(files), "Lower data.image_size.")
    if len(files) >= CACHE_FROM:
        entry.keep(pixels)
    return pixels


def _decoded(files: list[images.File], request: Request) -> Iterator[np.ndarray]:
    told = time.monotonic()

    def tell(verb: str, done: int) -> None:
        nonlocal told
        if time.monotonic() - told >= PROGRESS_SECONDS:
            told = time.monotonic()
            request.note(f"{verb} {done:,} of {len(files):,} images.")

    headers = []
    for file in files:
        headers.append(images.header(file, request.rules))
        tell("Checked", len(headers))
    channels = request.fit.channels or max(header.channels for header in headers)
    size = request.fit.size_for({header.size for header in headers})
    rules, cut = _rules_for(files, headers, request.rules), {}
    for number, file in enumerate(files):
        yield (pixels := fit_image(images.decode(file, rules[number]), channels, size))
        if headers[number].cut:
            cut[file] = pixels.max()
        tell("Decoded", number + 1)
    if cut and max(cut.values()) < FILLED * 255:
        raise InputError(
            f"{next(iter(cut))} has colours of 16 bits, of which only the upper 8 can be read, and the images' values "
            "hardly reach those. Save them with 8 bits, or as an .npz file with data.value_range."
        )


def _rules_for(files: list[images.File], headers: list[images.Header], given: PixelRules) -> list[PixelRules]:
    """Wide values that are stored alike share one range, so that a dark image stays dark."""
    if given.value_range:
        return [given] * len(files)
    extents = [header.extent for header in headers]
    kinds = [extent and (extent.whole or extent.high > 2) for extent in extents]
    rules = {}
    for kind in {True, False}.intersection(kinds):
        alike = [(own, files[number]) for number, own in enumerate(extents) if own and kinds[number] is kind]
        joined = Extent.joined(extent for extent, _ in alike)
        brightest = next(file for extent, file in alike if extent.high == joined.high)
        value_range = usual_range(joined, f"{brightest}, with those like it,")
        rules[kind] = given.model_copy(update={"value_range": value_range})
    return [rules.get(kind, given) if isinstance(kind, bool) else given for kind in kinds]
