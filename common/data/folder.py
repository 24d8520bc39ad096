"""An image folder: one subfolder for each class, optionally below train/, val/ and test/."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from fedspike.common.data.dataset import Source
from fedspike.common.data.fitting import Fit
from fedspike.common.data.listing import Item, natural, read_listing
from fedspike.common.errors import InputError, some
from fedspike.common.events import Note, Observer

EXTENSIONS = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
PART_NAMES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


def read_folder(root: Path, fit: Fit, observe: Observer, owner_first: bool = False) -> Source:
    skipped: list[Path] = []
    try:
        listing = {part: _by_class(folder, owner_first, skipped) for part, folder in _parts(root, skipped).items()}
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if skipped:
        names = some((path.relative_to(root) for path in skipped), 3)
        observe(Note(f"Skipped {len(skipped):,} entries that are not images in a class folder: {names}."))
    return read_listing(root, listing, fit, observe)


def images_below(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    """At any depth, by name. Links to folders are skipped, since they may loop."""
    for path in _entries(folder, skipped):
        if not path.is_dir():
            yield path
        elif path.is_symlink():
            skipped.append(path)
        else:
            yield from images_below(path, skipped)


def _name(path: Path) -> str:
    """The same text whether macOS or another system wrote the accents."""
    return unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="replace"))


def _entries(folder: Path, skipped: list[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(folder.iterdir(), key=_name):
        hidden = path.name.startswith(".") or path.name == "__MACOSX"
        (kept if not hidden and (path.suffix.lower() in EXTENSIONS or path.is_dir()) else skipped).append(path)
    return kept


def _parts(root: Path, skipped: list[Path]) -> dict[str, Path]:
    ignored: list[Path] = []
    entries = _entries(root, ignored)
    parts: dict[str, Path] = {}
    for part, names in PART_NAMES.items():
        # A class may be called "train" too, as in a set of vehicles. It then holds images, not folders.
        named = [path for path in entries if path.name.lower() in names and path.is_dir()]
        found = [path for path in named if any(entry.is_dir() for entry in _entries(path, []))]
        if len(found) > 1:
            raise InputError(f"{root} has both {found[0].name} and {found[1].name}. Merge them, or rename one.")
        if found:
            parts[part] = found[0]
    others = [path for path in entries if path not in parts.values()]
    every_name = {name for names in PART_NAMES.values() for name in names}
    flat = [path for path in others if path.name.lower() in every_name and path.is_dir() and _entries(path, [])]
    if flat and (parts or len(flat) > 1):
        raise InputError(f"{flat[0]} has no images in class folders. Lay it out as {flat[0] / 'CLASS' / 'image.png'}.")
    if not parts:
        return {"train": root}
    skipped += ignored + others
    return parts


def _by_class(folder: Path, owner_first: bool, skipped: list[Path]) -> list[Item]:
    """CLASS/image or CLASS/OWNER/image; or with `owner_first`, OWNER/CLASS/image."""
    files = []
    for entry in sorted(_entries(folder, skipped), key=lambda path: natural(_name(path))):
        if not entry.is_dir():
            skipped.append(entry)
            continue
        for path in _images_below(entry, skipped, {folder.resolve()}):
            inner = None if path.parent == entry else _name(entry / path.parts[len(entry.parts)])
            files.append(Item(path, inner, _name(entry)) if owner_first and inner else Item(path, _name(entry), inner))
    if owner_first and any(item.owner for item in files):  # without any, it is a test folder of classes alone
        skipped += [item.path for item in files if not item.owner]
        files = [item for item in files if item.owner]
    if not files:
        raise InputError(f"{folder} has no images in class folders. Lay it out as {folder / 'CLASS' / 'image.png'}.")
    return files


def _images_below(folder: Path, skipped: list[Path], above: set[Path]) -> Iterator[Path]:
    if folder.resolve() in above:  # a link back up
        skipped.append(folder)
        return
    for entry in _entries(folder, skipped):
        if entry.is_dir():
            yield from _images_below(entry, skipped, above | {folder.resolve()})
        else:
            yield entry
