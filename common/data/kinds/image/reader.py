"""Image files and arrays of pixels, as bytes of one shape."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common.config.schema import PixelRules
from fedspike.common.data.dataset import Samples
from fedspike.common.data.kinds.image.files import Header, decode, header
from fedspike.common.data.kinds.image.fitting import Fit, fit_image, fit_images
from fedspike.common.data.kinds.image.pixels import FILLED, SLACK, Extent, as_bytes, usual_range
from fedspike.common.data.kinds.reader import File, Piece, Reader
from fedspike.common.data.request import Request
from fedspike.common.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_CHANNELS = 64


class Images(Reader):
    advice = "Lower data.image_size."

    @classmethod
    def pictures(cls, samples: np.ndarray) -> np.ndarray:
        return samples

    def plan(self, files: Sequence[File]) -> None:
        fit, rules = Fit.of(self.request), self.config.rules
        headers = [header(file, rules) for file in self.counting("Checked", files)]
        self._size = fit.size_for({own.size for own in headers})
        self.shape = fit.channels or max((own.channels for own in headers), default=3), *self._size
        self._rules = dict(zip(files, _rules_for(files, headers, rules), strict=True))
        self._brightest = {file: 0 for file, own in zip(files, headers, strict=True) if own.cut}

    def pieces(self, file: File) -> Iterator[Piece]:
        pixels = fit_image(decode(file, self._rules[file]), self.shape[0], self._size)
        if file in self._brightest:
            self._brightest[file] = pixels.max()
        yield Piece(pixels)

    def check_all(self) -> None:
        if self._brightest and max(self._brightest.values()) < FILLED * 255:
            raise InputError(
                f"{next(iter(self._brightest))} has colours of 16 bits, of which only the upper 8 can be read, and the "
                "images' values hardly reach those. Save them with 8 bits, or as an .npz file with data.value_range."
            )

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any], request: Request) -> list[np.ndarray]:
        """Those that are stored alike share one range. So bytes in one and floats in another agree."""
        images = {name: _channels_first(np.asarray(x), name, Fit.of(request)) for name, x in arrays.items()}
        if len({x.shape[1:] for x in images.values()}) > 1:
            shapes = ", ".join(f"{name} has {x.shape[1:]}" for name, x in images.items())
            raise InputError(f"The samples differ in shape: {shapes}.")
        extents = {name: Extent.of(x, name) for name, x in images.items()}
        ways = {name: (x.dtype == np.uint8, extents[name].high <= 1 + SLACK) for name, x in images.items()}
        alike = {name: Extent.joined(extents[own] for own in images if ways[own] == ways[name]) for name in images}
        return [as_bytes(x, request.config.value_range or usual_range(alike[name], name)) for name, x in images.items()]

    @classmethod
    def finished(cls, samples: Samples, request: Request) -> Samples:
        if not isinstance(samples.values, np.ndarray):  # what lies on disk was fitted as it was decoded
            return samples
        fit, (_, channels, height, width) = Fit.of(request), samples.values.shape
        size = fit.size_for({(height, width)})
        return replace(samples, values=fit_images(samples.values, fit.channels or channels, size))

    @classmethod
    def most_bytes(cls, file: Path) -> float:
        return MAX_BYTES


def _rules_for(files: Sequence[File], headers: list[Header], given: PixelRules) -> list[PixelRules]:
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


def _channels_first(x: np.ndarray, name: str, fit: Fit) -> np.ndarray:
    if x.ndim not in (3, 4) or x.size == 0 or x.dtype.kind not in "buif":
        raise InputError(
            f"{name} is {x.dtype} of shape {x.shape}, but must be numbers of shape [N, H, W], "
            "[N, H, W, C] or [N, C, H, W]. For anything but images, set data.kind."
        )
    if x.ndim == 3:
        return x[:, None]
    if len(set(x.shape[1:])) == 1 and x.shape[1] > 4 and not fit.channels:
        raise InputError(
            f"{name} has shape {x.shape}, like volumes. To read the last axis as channels, set "
            f"data.channels={x.shape[1]}."
        )
    _, first, middle, last = x.shape
    # Images are nearly always square, or larger than their channel count.
    channels_last = (last in (1, 3), first == middle, -last) >= (first in (1, 3), middle == last, -first)
    x = x.transpose(0, 3, 1, 2) if channels_last else x
    if x.shape[1] > MAX_CHANNELS:
        raise InputError(f"{name} has {x.shape[1]} channels, and the limit is {MAX_CHANNELS}.")
    return x


READER = Images
