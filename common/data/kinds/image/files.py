"""One image file as bytes of pixels, however it was saved."""

import functools
import importlib.util
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from fedspike.common.config.schema import PixelRules
from fedspike.common.data.kinds.image.pixels import Extent, as_bytes, usual_range
from fedspike.common.data.kinds.reader import File, Held, unreadable
from fedspike.common.errors import DATA_EXTRA, InputError

FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP", "AVIF", "HEIF")
NEEDS = {".heic": "HEIF", ".heif": "HEIF", ".avif": "AVIF"}  # formats that not every installation reads
ONE_PHOTO = ("MPO", "HEIF")  # a camera's further frames are previews, depth maps and the like
MAX_PIXELS = 64_000_000
DARK = 48  # of 255


class Header(NamedTuple):
    channels: int
    size: tuple[int, int]  # height and width, once upright
    extent: Extent | None  # of grey values that have more than 8 bits
    cut: bool  # its colours have 16 bits, of which Pillow keeps the upper 8


def header(file: File, rules: PixelRules) -> Header:
    """Mostly without decoding the pixels."""
    with _opened(file, rules) as image:
        raw_modes = [str(tile[3]) for tile in getattr(image, "tile", None) or ()]
        cut = any(";16B" in mode or ";16L" in mode for mode in raw_modes)
        extent = Extent.of(np.asarray(image), file) if _is_wide(image) else None
        sideways = "exif" in image.info and _orientation(image) in (5, 6, 7, 8)
        size = image.size if sideways else (image.height, image.width)
        return Header(1 if _is_grey(image) else 3, size, extent, cut and not extent)


def decode(file: File, rules: PixelRules) -> np.ndarray:
    """uint8 [1 or 3, H, W], upright and opaque."""
    with _opened(file, rules) as image:
        image.load()  # which turns a TIFF upright by itself
        with suppress(Exception):  # it turns the pixels before it rewrites the metadata, which may be damaged
            ImageOps.exif_transpose(image, in_place=True)
        if _is_wide(image):
            values = np.asarray(image)
            return as_bytes(values, rules.value_range or usual_range(Extent.of(values, file), file))[None]
        flat = _opaque(image, file, rules.background) if image.has_transparency_data else image
        if _is_grey(image):
            return np.asarray(flat.convert("L"))[None]
        return np.asarray(flat.convert("RGB")).transpose(2, 0, 1)


@functools.cache
def _formats() -> list[str]:
    if importlib.util.find_spec("pi_heif"):
        import pi_heif

        pi_heif.register_heif_opener()
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


@contextmanager
def _opened(file: File, rules: PixelRules) -> Iterator[Image.Image]:
    needed = NEEDS.get(Path(str(file)).suffix.lower())
    if needed and needed not in _formats():
        raise InputError(f"{file} is {needed}, which this installation cannot read. {DATA_EXTRA}")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            # Given a path, Pillow maps the file, and then scrambles the rows of a TIFF that lies sideways.
            io.BytesIO(file.load()) if isinstance(file, Held) else file.open("rb") as content,
            Image.open(content, formats=_formats()) as image,
        ):
            _choose_frame(image, file, rules.frame)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{file} has over {MAX_PIXELS:,} pixels, the limit for an image. Shrink it.") from None
    except Image.UnidentifiedImageError:
        raise unreadable(file, "it is damaged, or of a type that cannot be read", "image") from None
    except Exception as error:  # on a damaged file, Pillow's decoders raise errors of almost any type
        raise unreadable(file, error, "image") from None


def _choose_frame(image: Image.Image, file: File, wanted: int | None) -> None:
    if image.format in ONE_PHOTO or (frames := getattr(image, "n_frames", 1)) == 1:
        return
    if wanted is None and not (image.format == "TIFF" and _has_only_previews(image)):
        raise InputError(
            f"{file} has {frames:,} frames, and a sample is one image. Choose one with data.frame, from 1 to "
            f"{frames}, or save them as the channels of an .npz file."
        )
    if (wanted or 1) > frames:
        raise InputError(f"{file} has {frames:,} frames, but data.frame is {wanted}.")
    image.seek((wanted or 1) - 1)


def _has_only_previews(image: Image.Image) -> bool:
    first, *others = [page.width for page in ImageSequence.Iterator(image)]
    return 2 * max(others) <= first + 1


def _orientation(image: Image.Image) -> int:
    """Only this tag is read, so nothing else in the metadata can be in the way."""
    with suppress(Exception):  # a viewer, too, shows a photo with damaged metadata as it is stored
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _is_grey(image: Image.Image) -> bool:
    return image.mode not in ("P", "PA") and Image.getmodebase(image.mode) == "L"


def _is_wide(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _opaque(image: Image.Image, file: File, background: str | None) -> Image.Image:
    """Over black, unless most of what is drawn would vanish in it."""
    layer = image.convert("RGBA")
    if background is None:
        values = np.asarray(layer)
        cover = values[..., 3]
        if cover.min() < 128 and cover[values[..., :3].max(2) < DARK].sum() > cover.sum() / 2:
            raise InputError(
                f"{file} is mostly dark on a transparent ground, so laid over black it would vanish. "
                "Set data.background to white or black."
            )
    return Image.alpha_composite(Image.new("RGBA", image.size, background or "black"), layer)
