"""The kinds of input: which files hold each, and which kind a source is when the config does not say."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path, PurePath

from fedspike.common.data.images import EXTENSIONS

SUFFIXES = {
    "image": EXTENSIONS,
    "audio": {".wav", ".flac", ".ogg", ".oga", ".opus"},
    "events": {".bin", ".bs2", ".aedat", ".aedat4", ".h5", ".hdf5", ".npy"},
    "series": {".csv", ".tsv", ".txt", ".npy"},
}
USUAL = {"image": "PNG or JPEG", "audio": "WAV, FLAC or OGG", "series": "CSV", "events": "AEDAT 4 or .npy"}
MOST_LOOKED_AT = 20_000

# Not an argument, because every function that walks a folder or reads a list asks for it.
_sought: ContextVar[str] = ContextVar("sought", default="image")


@contextmanager
def seeking(kind: str) -> Iterator[None]:
    token = _sought.set(kind)
    try:
        yield
    finally:
        _sought.reset(token)


def noun(kind: str | None = None) -> str:
    return "image" if (kind or _sought.get()) == "image" else "recording"


def names_a_sample(name: str) -> bool:
    return PurePath(name).suffix.lower() in SUFFIXES[_sought.get()]


def kind_named(name: str) -> str | None:
    """Text and arrays may hold anything."""
    suffix = PurePath(name).suffix.lower()
    return next((kind for kind, own in SUFFIXES.items() if suffix in own - SUFFIXES["series"]), None)


def way_out(file: Path, kind: str | None) -> str:
    """For files that are not of the kind that is sought."""
    if other := kind_named(file.name):
        return f"To read those, set data.kind={other}."
    usual = USUAL[kind] if kind else "; ".join(f"{formats} for {own}" for own, formats in USUAL.items())
    return f"That type cannot be read. Convert it to {usual}."


def kind_in(folder: Path) -> str | None:
    """Two images make a folder one of images. Series are told only by tables in two of its subfolders."""
    counts, with_tables = Counter[str | None](), set()
    for place, name in itertools.islice(_files(folder), MOST_LOOKED_AT):
        counts[kind_named(name)] += 1
        if counts["image"] > 1:
            return "image"
        if name.lower().endswith((".csv", ".tsv")):
            with_tables.add(place)
    most = max(("audio", "events"), key=counts.__getitem__)
    return most if counts[most] > 1 else "series" if len(with_tables - {str(folder)}) > 1 else None


def _files(folder: Path) -> Iterator[tuple[str, str]]:
    for place, inner, names in itertools.islice(os.walk(folder, followlinks=True), MOST_LOOKED_AT):
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__MACOSX")))
        yield from ((place, name) for name in names if not name.startswith("."))
