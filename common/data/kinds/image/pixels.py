"""Pixel values of any type as bytes. Which value is white must be plain from the data, or be given."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from fedspike.common.errors import InputError

Range = tuple[float, ...]  # the values of black and white

SLACK = 1e-3  # for rounding
FILLED = 0.25  # values must reach this far into a range to be taken for it
SIGNED_BELOW = -0.3  # resizing overshoots zero by less


class Extent(NamedTuple):
    low: float
    high: float
    whole: bool  # known to be whole numbers

    @classmethod
    def of(cls, values: np.ndarray, origin: object) -> Self:
        low, high = float(values.min()), float(values.max())
        if not np.isfinite([low, high]).all():
            raise InputError(f"{origin} holds NaN or infinite values.")
        return cls(low, high, values.dtype.kind != "f" or (1 < high < 64 and bool((values % 1 == 0).all())))

    @classmethod
    def joined(cls, extents: Iterable[Self]) -> Self:
        lows, highs, wholes = zip(*extents, strict=True)
        return cls(min(lows), max(highs), all(wholes))


def usual_range(extent: Extent, origin: object) -> Range:
    """The one usual range that these values both fit and fill. Small whole numbers are bytes, which loses nothing."""
    low, high, whole = extent
    if -1 - SLACK <= low <= SIGNED_BELOW and high <= 1 + SLACK:
        return -1, 1
    for white in (1, 255, 65535) if whole else (1, 255):
        filled = high >= FILLED * white or not high or (whole and white == 255)
        if low >= -SLACK and high <= white + SLACK and filled:
            return 0, white
    raise InputError(
        f"{origin} runs from {low:.5g} to {high:.5g}, which is not plainly the range 0..255, 0..1, -1..1 or 16 bits. "
        f"Say which values are black and white, such as data.value_range={_likely(extent)}; values beyond them are "
        "clipped. Or save the pixels without standardising them."
    )


def _likely(extent: Extent) -> str:
    """The range that a slight overshoot has left, or the bit depth that holds the values, or else their own."""
    low, high, whole = extent
    for black, white in ((0, 1), (-1, 1), (0, 255)):
        if max(abs(low - black), abs(high - white)) <= FILLED * (white - black):
            return f"[{black},{white}]"
    return f"[0,{2 ** int(high).bit_length() - 1}]" if whole and low >= 0 else f"[{low:.5g},{high:.5g}]"


@np.errstate(over="ignore")  # what overflows is clipped
def as_bytes(values: np.ndarray, limits: Range) -> np.ndarray:
    if values.dtype == np.uint8 and limits == (0, 255):
        return values
    black, white = limits
    levels = ((values.astype(np.float32) - black) * (255 / (white - black))).round()
    return levels.clip(0, 255, out=levels).astype(np.uint8)
