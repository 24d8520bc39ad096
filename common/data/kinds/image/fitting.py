"""Bringing images to one size and channel count."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from fedspike.common import machine
from fedspike.common.data.disk import Values
from fedspike.common.data.request import Request
from fedspike.common.errors import InputError

MAX_KEPT_SIDE = 64
DEFAULT_SIZE = (32, 32)


class Fit(NamedTuple):
    """The shape that is asked for. None leaves the choice to the data."""

    channels: int | None = None
    size: tuple[int, int] | None = None  # height, width

    @classmethod
    def of(cls, request: Request) -> "Fit":
        if request.model:
            return cls(request.model.frame[0], request.model.frame[1:])
        config = request.config
        return cls(config.channels, (config.image_size, config.image_size) if config.image_size else None)

    def size_for(self, sizes: set[tuple[int, int]]) -> tuple[int, int]:
        """Small images of one size keep it. Photos, and mixed sizes, become 32×32."""
        only = next(iter(sizes), DEFAULT_SIZE)
        return self.size or (only if len(sizes) == 1 and max(only) <= MAX_KEPT_SIDE else DEFAULT_SIZE)


def fit_image(image: np.ndarray, channels: int, size: tuple[int, int]) -> np.ndarray:
    """One uint8 image [C, H, W]. Resizing stretches it, and crops nothing."""
    if (len(image), channels) == (3, 1):
        image = np.asarray(Image.fromarray(image.transpose(1, 2, 0)).convert("L"))[None]
    elif len(image) not in (1, channels):
        raise InputError(f"Images of {len(image)} channels cannot be turned into {channels} (data.channels).")
    if image.shape[1:] != size:
        planes = (Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR) for plane in image)
        image = np.stack([np.asarray(plane) for plane in planes])
    return np.broadcast_to(image, (channels, *size))


def fit_images(images: Values, channels: int, size: tuple[int, int]) -> np.ndarray:
    if images.shape[1:] == (channels, *size):
        return np.ascontiguousarray(images)
    if len(images) * channels * size[0] * size[1] > machine.total_memory():
        raise InputError(f"{len(images):,} images of {size[0]}×{size[1]} do not fit in memory. Lower data.image_size.")
    fitted = np.empty((len(images), channels, *size), np.uint8)
    for index, image in enumerate(np.asarray(images)):
        fitted[index] = fit_image(image, channels, size)
    return fitted
