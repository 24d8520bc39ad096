"""Images: bytes of [channels, height, width], which the network sees in [−1, 1] at each of its steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.kinds.kind import Kind

if TYPE_CHECKING:
    from fedspike.common.snn.spec import ModelSpec

ENDINGS = "avif bmp gif heic heif jfif jpeg jpg pgm png ppm tif tiff webp"
SCALING = {"mean": 0.5, "std": 0.5}  # of pixels in [0, 1]; stored for other programs that read a model's file


class Image(Kind):
    one, many = "image", "images"
    suffixes = frozenset(f".{end}" for end in ENDINGS.split())
    formats = "PNG or JPEG"
    acting = "data.value_range data.background data.frame data.image_size data.channels"
    acting += " train.flip model.timesteps model.encoding"
    axes, dtype = (3,), "uint8"

    def settings_of(self, spec: ModelSpec, config: DataConfig) -> dict[str, Any]:
        return dict(config.rules.over(spec.pixels))

    def preprocessing(self, spec: ModelSpec) -> dict[str, Any]:
        return SCALING | {"resize": "bilinear"} | spec.pixels.model_dump()


KIND = Image("image")
