"""A sensor's readings at one rate, cut into windows: [steps, channels]."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fedspike.common.config.schema import DataConfig, TrainConfig
from fedspike.common.data.kinds.augmenting import retimed, scale_of, stretches
from fedspike.common.data.kinds.kind import Kind

if TYPE_CHECKING:
    from fedspike.common.data.disk import Values
    from fedspike.common.snn.spec import ModelSpec, Signal

FAR = 6  # times


class Series(Kind):
    many = "windows"
    suffixes, formats = frozenset({".csv", ".tsv", ".txt", ".npy"}), "CSV"
    acting = "data.window data.stride data.columns data.rate data.channels data.mean data.std train.jitter"
    stored = frozenset({"columns", "rate"})
    scale = "each"

    def settings_of(self, spec: ModelSpec, config: DataConfig) -> dict[str, Any]:
        assert spec.signal is not None
        settings = dict(zip(("window", "channels"), spec.image_shape, strict=True)) | self.preprocessing(spec)
        return settings | {"read_by": "values" if spec.signal.by_values else "headings"}

    def augmented(
        self, batch: np.ndarray, train: TrainConfig, signal: Signal | None, rng: np.random.Generator
    ) -> np.ndarray:
        batch, (mean, std) = retimed(batch, train.max_shift, train.jitter, rng), scale_of(signal)
        count, steps, channels = batch.shape
        hidden = stretches(count, steps, train.mask, rng)[:, :, None]
        gain, offset = train.jitter * rng.standard_normal((2, count, 1, channels), np.float32)
        return np.where(hidden, mean, batch + gain * (batch - mean) + offset * std)

    def doubts(self, samples: Values, signal: Signal | None, origin: object) -> list[str]:
        """If many windows are far larger than the model's training data, or far smaller and off its level."""
        if not (signal and signal.mean and len(samples)):
            return []
        values, mean, std = np.asarray(samples[:: 1 + len(samples) // 200]).astype(float), signal.mean, signal.std
        distances = np.sqrt(np.square((values - mean) / std).mean(1))
        shrunk = (FAR * np.sqrt(np.square(values).mean(1)) < np.hypot(mean, std)) & (distances > 2)
        far = (distances > FAR) | shrunk
        if far.any(1).mean() < 0.25:
            return []
        channel = int(far.sum(0).argmax())
        own = values[far[:, channel], :, channel]
        name = signal.columns[channel] if signal.columns else channel + 1
        return [
            f"The readings of {origin} lie far outside the model's scale: channel {name} has "
            f"{own.mean():.3g} ± {own.std():.3g}, and had {mean[channel]:.3g} ± {std[channel]:.3g} in training. "
            "Are they in another unit?"
        ]


KIND = Series("series")
