"""An image folder: one subfolder for each class, optionally below train/, val/ and test/."""

import os
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fedspike.common.data.dataset import Samples, Source
from fedspike.common.data.fitting import Fit, allocate, fit_image
from fedspike.common.errors import InputError, some
from fedspike.common.events import Note, Observer

EXTENSIONS = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
PART_NAMES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
MAX_PIXELS = 64_000_000


def read_folder(root: Path, fit: Fit, observe: Observer) -> Source:
    skipped: list[Path] = []
    try:
        listing = {part: _by_class(folder, skipped) for part, folder in _parts(root, skipped).items()}
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if skipped:
        names = some((path.relative_to(root) for path in skipped), 3)
        observe(Note(f"Skipped {len(skipped):,} entries that are not images in a class folder: {names}."))
    classes = tuple(sorted({name for files in listing.values() for name, _ in files}, key=_natural))
    index = {name: number for number, name in enumerate(classes)}

    paths = [path for files in listing.values() for _, path in files]
    observe(Note(f"Reading {len(paths):,} images from {root}."))
    headers = {_header(path) for path in paths}
    channels = fit.channels or max(channels for channels, _ in headers)
    size = fit.size_for({size for _, size in headers})
    parts = {}
    for part, files in listing.items():
        images = allocate(len(files), channels, size)
        for number, (_, path) in enumerate(files):
            images[number] = fit_image(_decode(path), channels, size)
        parts[part] = Samples(images, np.array([index[name] for name, _ in files], np.int64))
    return Source(parts, classes)


def _name(path: Path) -> str:
    """The same text whether macOS or another system wrote the accents."""
    return unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="replace"))


def _natural(name: str) -> tuple[int, int, str]:
    """Classes called 2 and 10 sort as numbers."""
    return (0, int(name), name) if name.isdecimal() else (1, 0, name)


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


def _by_class(folder: Path, skipped: list[Path]) -> list[tuple[str, Path]]:
    files = []
    for entry in sorted(_entries(folder, skipped), key=lambda path: _natural(_name(path))):
        if entry.is_dir():
            files += [(_name(entry), path) for path in _images_below(entry, skipped, {folder.resolve()})]
        else:
            skipped.append(entry)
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


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{path} has over {MAX_PIXELS:,} pixels, the limit for an image. Shrink it.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable image ({error}). Replace or remove it.") from None


def _header(path: Path) -> tuple[int, tuple[int, int]]:
    """Channels, and (height, width) once upright, mostly without decoding the pixels."""
    with _opened(path) as image:
        sideways = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return 1 if _is_grey(image) else 3, image.size if sideways else (image.height, image.width)


def _is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def _decode(path: Path) -> np.ndarray:
    """uint8 [1 or 3, H, W], upright, with what is transparent laid over black."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored) or stored
        if image.mode.startswith("I") or image.mode == "F":
            white = 1 if image.mode == "F" else 65535
            return (np.asarray(image) / white * 255).round().clip(0, 255).astype(np.uint8)[None]
        grey = _is_grey(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
        return np.asarray(image.convert("L"))[None] if grey else np.asarray(image.convert("RGB")).transpose(2, 0, 1)
