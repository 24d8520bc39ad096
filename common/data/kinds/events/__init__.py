"""Events counted into frames: [frames, 2, height, width] for a camera, and [frames, channels] for a cochlea."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedspike.common.config.schema import TrainConfig
from fedspike.common.data.kinds.augmenting import cut_out, moved, stretches
from fedspike.common.data.kinds.kind import Kind, shades

if TYPE_CHECKING:
    from fedspike.common.snn.spec import Signal


class Events(Kind):
    suffixes = frozenset({".bin", ".bs2", ".aedat", ".aedat4", ".h5", ".hdf5", ".npy"})
    formats = "AEDAT 4 or .npy"
    acting = "data.frames data.sensor data.image_size train.flip train.jitter"
    stored = frozenset({"sensor"})
    axes, is_spikes = (2, 4), True

    def augmented(
        self, batch: np.ndarray, train: TrainConfig, signal: Signal | None, rng: np.random.Generator
    ) -> np.ndarray:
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

    def pictures(self, samples: np.ndarray) -> np.ndarray:
        """Of a camera, the first frames' events, with each polarity in its own colour."""
        if samples.ndim != 5:
            return super().pictures(samples)
        shown = samples[:, : -(-samples.shape[1] // 3), [-1, 0, 0]].sum(1)
        return shades(shown, 0, np.quantile(shown, 0.99))


KIND = Events("events")
