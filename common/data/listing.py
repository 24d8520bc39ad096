"""From a list of image files with their classes to a dataset, by way of a cache of decoded pixels."""

import hashlib
import json
import os
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedspike.common.data import images
from fedspike.common.data.dataset import Samples, Source
from fedspike.common.data.fitting import Fit, allocate, fit_image
from fedspike.common.events import Note, Observer
from fedspike.common.files import cache_folder, replacing

CACHE_FROM = 200  # images; fewer decode in a moment
CACHE_VERSION = 1  # of the decoding
PROGRESS_SECONDS = 3


class Item(NamedTuple):
    path: Path
    label: str
    owner: str | None = None


def natural(name: str) -> tuple[int, int, str]:
    """Classes called 2 and 10 sort as numbers."""
    return (0, int(name), name) if name.isdecimal() and len(name) < 100 else (1, 0, name)


def read_listing(origin: Path, listing: dict[str, list[Item]], fit: Fit, observe: Observer) -> Source:
    classes = tuple(sorted({item.label for items in listing.values() for item in items}, key=natural))
    index = {name: number for number, name in enumerate(classes)}
    pixels = _pixels(origin, [item.path for items in listing.values() for item in items], fit, observe)
    parts, start = {}, 0
    for part, items in listing.items():
        owners = np.array([item.owner for item in items]) if all(item.owner for item in items) else None
        labels = np.array([index[item.label] for item in items], np.int64)
        parts[part], start = Samples(pixels[start : start + len(items)], labels, owners), start + len(items)
    return Source(parts, classes)


def _pixels(origin: Path, paths: list[Path], fit: Fit, observe: Observer) -> np.ndarray:
    """The cache has one file for each source and shape, which holds until any image's name, size or time changes."""
    stamp = _digest([CACHE_VERSION, [(str(path), *images.stamp(path)) for path in paths]])
    cache = cache_folder() / "decoded" / f"{_digest([os.path.abspath(origin), fit])}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(cache) as stored:
        if stored["stamp"] == stamp:
            pixels = stored["pixels"]
            observe(Note(f"Reading {len(paths):,} images from {origin}, as they were decoded before."))
            return pixels
    observe(Note(f"Reading {len(paths):,} images from {origin}."))
    pixels = _decoded(paths, fit, observe)
    if len(paths) >= CACHE_FROM:
        with suppress(OSError):  # the run does not need the cache
            cache.parent.mkdir(parents=True, exist_ok=True)
            with replacing(cache, secret=True, suffix=f".{os.getpid()}") as file:
                np.savez(file, stamp=stamp, pixels=pixels)
    return pixels


def _decoded(paths: list[Path], fit: Fit, observe: Observer) -> np.ndarray:
    told = time.monotonic()

    def tell(verb: str, done: int) -> None:
        nonlocal told
        if time.monotonic() - told >= PROGRESS_SECONDS:
            told = time.monotonic()
            observe(Note(f"{verb} {done:,} of {len(paths):,} images."))

    headers = set()
    for number, path in enumerate(paths):
        headers.add(images.header(path))
        tell("Checked", number + 1)
    channels = fit.channels or max(channels for channels, _ in headers)
    size = fit.size_for({size for _, size in headers})
    pixels = allocate(len(paths), channels, size)
    for number, path in enumerate(paths):
        pixels[number] = fit_image(images.decode(path), channels, size)
        tell("Decoded", number + 1)
    return pixels


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
