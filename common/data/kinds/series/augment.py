"""Another timing, each channel with another gain and offset, and a stretch of time hidden."""

import numpy as np

from fedspike.common.config.schema import TrainConfig
from fedspike.common.data.kinds.augmenting import retimed, scale_of, stretches
from fedspike.common.snn.spec import Signal


def augmented(batch: np.ndarray, train: TrainConfig, signal: Signal | None, rng: np.random.Generator) -> np.ndarray:
    batch, (mean, std) = retimed(batch, train.max_shift, train.jitter, rng), scale_of(signal)
    count, steps, channels = batch.shape
    hidden = stretches(count, steps, train.mask, rng)[:, :, None]
    gain, offset = train.jitter * rng.standard_normal((2, count, 1, channels), np.float32)
    return np.where(hidden, mean, batch + gain * (batch - mean) + offset * std)
