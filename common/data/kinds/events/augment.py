"""Moved, partly hidden, and with some counts dropped."""

import numpy as np

from fedspike.common.config.schema import TrainConfig
from fedspike.common.data.kinds.augmenting import cut_out, moved, stretches
from fedspike.common.snn.spec import Signal


def augmented(batch: np.ndarray, train: TrainConfig, signal: Signal | None, rng: np.random.Generator) -> np.ndarray:
    if batch.ndim == 5:
        planes = moved(batch.reshape(len(batch), -1, *batch.shape[3:]), train.flip, train.max_shift, rng)
        batch = cut_out(planes, train.mask, 0, rng).reshape(batch.shape)
    else:
        batch = moved(batch[:, :, None], False, train.max_shift, rng)[:, :, 0]  # to the neighbouring channels
        batch = np.where(stretches(batch.shape[0], batch.shape[2], train.mask, rng)[:, None], 0, batch)
    if not train.jitter:
        return batch
    kept = 1 - train.jitter * rng.random((len(batch), *[1] * (batch.ndim - 1)), np.float32)
    return np.where(rng.random(batch.shape, np.float32) < kept, batch, 0)
