"""Mirrored, moved, and with a rectangle hidden."""

import numpy as np

from fedspike.common.config.schema import TrainConfig
from fedspike.common.data.kinds.augmenting import cut_out, moved
from fedspike.common.snn.spec import Signal

GREY = 128


def augmented(batch: np.ndarray, train: TrainConfig, signal: Signal | None, rng: np.random.Generator) -> np.ndarray:
    return cut_out(moved(batch, train.flip, train.max_shift, rng), train.mask, GREY, rng)
