"""The mean and deviation that a model takes out of a signal. Every device uses the same."""

import numpy as np

from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Dataset
from fedspike.common.data.disk import chunks
from fedspike.common.errors import InputError
from fedspike.common.snn.spec import Signal

SAMPLES = 2000


def scaled(data: Dataset, config: Config) -> Signal | None:
    """A private run measures them on the server's test set, since no noise would cover a look at the clients' data."""
    signal, given, channels = data.signal, config.data, data.sample_shape[-1]
    if not signal or not data.kind.scale:
        return signal
    if given.mean:
        if len(given.mean) != channels:
            raise InputError(f"data.mean has {len(given.mean)} numbers, but the data has {channels} channels.")
        return signal.model_copy(update={"mean": given.mean, "std": given.std})
    if signal.mean and not config.privacy.epsilon:  # as `fedspike partition` measured them
        return signal
    if not (samples := data.test if config.privacy.epsilon else data.train or data.test):
        if data.kind.scale == "each":
            raise InputError("A server without data must be told each channel's scale. Set data.mean and data.std.")
        return signal
    values = samples.spread(SAMPLES).values
    count = len(values) * values.shape[1]
    mean = sum(chunk.sum((0, 1), float) for chunk in chunks(values)) / count
    variance = np.asarray(sum(np.square(chunk - mean).sum((0, 1)) for chunk in chunks(values)) / count)
    if data.kind.scale == "shared":
        variance = np.full(channels, variance.mean())
    std = np.where(variance > 1e-30, np.sqrt(variance), 1)
    return signal.model_copy(update={"mean": _short(mean), "std": _short(std)})


def _short(values: np.ndarray | float) -> tuple[float, ...]:
    return tuple(float(str(value)) for value in np.asarray(values, np.float32))
