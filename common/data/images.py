"""One image file as bytes of pixels, however it was saved."""

import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fedspike.common.errors import InputError

FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
MAX_PIXELS = 64_000_000
MAX_BYTES = 256 * 2**20


def stamp(path: Path) -> tuple[int, int, int]:
    """Changes when the file does. Refuses one that is too large, or is no file, before it is opened."""
    try:
        found = path.stat()
    except OSError as error:
        raise InputError(f"{path} is not a readable image ({error.strerror}). Replace or remove it.") from None
    if not stat.S_ISREG(found.st_mode):
        raise InputError(f"{path} is not a readable image (it is no plain file). Replace or remove it.")
    if found.st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for an image file. Shrink it.")
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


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


def header(path: Path) -> tuple[int, tuple[int, int]]:
    """Channels, and (height, width) once upright, mostly without decoding the pixels."""
    with _opened(path) as image:
        sideways = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return 1 if _is_grey(image) else 3, image.size if sideways else (image.height, image.width)


def _is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def decode(path: Path) -> np.ndarray:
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
