"""Another timing and loudness, and a stretch of time and one of bands hidden."""

import numpy as np

from fedspike.common.config.schema import TrainConfig
from fedspike.common.data.kinds.augmenting import retimed, scale_of, stretches
from fedspike.common.snn.spec import Signal

DECIBELS = 30  # of loudness, at a jitter of 1


def augmented(batch: np.ndarray, train: TrainConfig, signal: Signal | None, rng: np.random.Generator) -> np.ndarray:
    batch = retimed(batch, train.max_shift, train.jitter, rng)
    count, steps, bands = batch.shape
    hidden = stretches(count, steps, train.mask, rng)[:, :, None]
    batch = batch + DECIBELS * train.jitter * rng.standard_normal((count, 1, 1), np.float32)
    return np.where(hidden | stretches(count, bands, train.mask, rng)[:, None], scale_of(signal)[0], batch)
