"""The mean and deviation that a model takes out of a signal. Every device uses the same."""

import numpy as np

from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Dataset
from fedspike.common.data.disk import Values, chunks
from fedspike.common.errors import InputError
from fedspike.common.snn.spec import Signal

SAMPLES = 2000
FAR = 6  # times


def scaled(data: Dataset, config: Config) -> Signal | None:
    """A private run measures them on the server's test set, since no noise would cover a look at the clients' data."""
    signal, given, channels = data.signal, config.data, data.sample_shape[-1]
    if not signal or signal.kind == "events":
        return signal
    if given.mean:
        if len(given.mean) != channels:
            raise InputError(f"data.mean has {len(given.mean)} numbers, but the data has {channels} channels.")
        return signal.model_copy(update={"mean": given.mean, "std": given.std})
    if signal.mean and not config.privacy.epsilon:  # as `fedspike partition` measured them
        return signal
    if not (samples := data.test if config.privacy.epsilon else data.train or data.test):
        if signal.kind == "series":
            raise InputError("A server without data must be told each channel's scale. Set data.mean and data.std.")
        return signal
    values = samples.spread(SAMPLES).values
    count = len(values) * values.shape[1]
    mean = sum(chunk.sum((0, 1), float) for chunk in chunks(values)) / count
    variance = np.asarray(sum(np.square(chunk - mean).sum((0, 1)) for chunk in chunks(values)) / count)
    if signal.kind == "audio":  # one unit for all bands, so that an empty band stays quiet
        variance = np.full(channels, variance.mean())
    std = np.where(variance > 1e-30, np.sqrt(variance), 1)
    return signal.model_copy(update={"mean": _short(mean), "std": _short(std)})


def far_outside(samples: Values, signal: Signal | None, origin: object) -> list[str]:
    """A sentence, if many windows are far larger than the model's training data, or far smaller and off its level."""
    if not (signal and signal.kind == "series" and signal.mean and len(samples)):
        return []
    values, mean, std = np.asarray(samples[:: 1 + len(samples) // 200]).astype(float), signal.mean, signal.std
    distances = np.sqrt(np.square((values - mean) / std).mean(1))
    shrunk = (FAR * np.sqrt(np.square(values).mean(1)) < np.hypot(mean, std)) & (distances > 2)
    far = (distances > FAR) | shrunk
    if far.any(1).mean() < 0.25:
        return []
    channel = int(far.sum(0).argmax())
    own, name = values[far[:, channel], :, channel], signal.columns[channel] if signal.columns else channel + 1
    return [
        f"The readings of {origin} lie far outside the model's scale: channel {name} has {own.mean():.3g} ± "
        f"{own.std():.3g}, and had {mean[channel]:.3g} ± {std[channel]:.3g} in training. Are they in another unit?"
    ]


def _short(values: np.ndarray | float) -> tuple[float, ...]:
    return tuple(float(str(value)) for value in np.asarray(values, np.float32))
