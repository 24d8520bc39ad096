"""Sound as log-mel frames: [frames, bands], in decibels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fedspike.common.config.schema import DataConfig, TrainConfig
from fedspike.common.data.kinds.augmenting import retimed, scale_of, stretches
from fedspike.common.data.kinds.kind import Kind

if TYPE_CHECKING:
    from fedspike.common.snn.spec import ModelSpec, Signal

DECIBELS = 30  # of loudness, at a jitter of 1


class Audio(Kind):
    suffixes, formats = frozenset({".wav", ".flac", ".ogg", ".oga", ".opus"}), "WAV, FLAC or OGG"
    acting = "data.sample_rate data.seconds data.bands data.frames data.mean data.std train.jitter"
    stored = frozenset({"sample_rate", "seconds"})
    scale = "shared"  # so that an empty band stays quiet

    def settings_of(self, spec: ModelSpec, config: DataConfig) -> dict[str, Any]:
        return super().settings_of(spec, config) | dict(zip(("frames", "bands"), spec.image_shape, strict=True))

    def preprocessing(self, spec: ModelSpec) -> dict[str, Any]:
        from fedspike.common.data.kinds.audio.reader import front_end

        return super().preprocessing(spec) | front_end(spec)

    def augmented(
        self, batch: np.ndarray, train: TrainConfig, signal: Signal | None, rng: np.random.Generator
    ) -> np.ndarray:
        batch = retimed(batch, train.max_shift, train.jitter, rng)
        count, steps, bands = batch.shape
        hidden = stretches(count, steps, train.mask, rng)[:, :, None]
        batch = batch + DECIBELS * train.jitter * rng.standard_normal((count, 1, 1), np.float32)
        return np.where(hidden | stretches(count, bands, train.mask, rng)[:, None], scale_of(signal)[0], batch)


KIND = Audio("audio")
