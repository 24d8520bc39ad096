"""Random changes to a training batch, of the sort that suits each kind of input."""

import numpy as np

from fedspike.common.config.schema import TrainConfig
from fedspike.common.snn.spec import Signal

DECIBELS = 30  # of loudness, at a jitter of 1
GREY = 128


def augmented(batch: np.ndarray, train: TrainConfig, signal: Signal | None, rng: np.random.Generator) -> np.ndarray:
    if signal is None:
        return _cut_out(augment(batch, train.flip, train.max_shift, rng), train.mask, GREY, rng)
    if batch.ndim == 5:
        moved = augment(batch.reshape(len(batch), -1, *batch.shape[3:]), train.flip, train.max_shift, rng)
        batch = _cut_out(moved, train.mask, 0, rng).reshape(batch.shape)
    elif signal.kind == "events":
        batch = augment(batch[:, :, None], False, train.max_shift, rng)[:, :, 0]  # to the neighbouring channels
        batch = np.where(_stretches(batch.shape[0], batch.shape[2], train.mask, rng)[:, None], 0, batch)
    else:
        return _of_a_wave(_retimed(batch, train.max_shift, train.jitter, rng), train, signal, rng)
    if not train.jitter:
        return batch
    kept = 1 - train.jitter * rng.random((len(batch), *[1] * (batch.ndim - 1)), np.float32)
    return np.where(rng.random(batch.shape, np.float32) < kept, batch, 0)


def augment(images: np.ndarray, flip: bool, max_shift: int, rng: np.random.Generator) -> np.ndarray:
    """Mirror half of the images [B, C, H, W], and move each by up to max_shift pixels, repeating its edge."""
    if not flip and not max_shift:
        return images
    batch, _, height, width = images.shape
    down, right = rng.integers(-max_shift, max_shift, (2, batch, 1), endpoint=True)
    rows = (np.arange(height) - down).clip(0, height - 1)
    columns = (np.arange(width) - right).clip(0, width - 1)
    if flip:
        columns = np.where(rng.random((batch, 1)) < 0.5, columns[:, ::-1], columns)
    return np.stack([image[:, own][:, :, across] for image, own, across in zip(images, rows, columns, strict=True)])


def _stretches(count: int, length: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """[count, length]: each row marks one stretch of up to that share."""
    if not share:
        return np.zeros((count, length), bool)
    middle, reach = rng.random((2, count, 1)) * length
    return np.abs(np.arange(length) + 0.5 - middle) < reach * share / 2


def _cut_out(images: np.ndarray, share: float, blank: int, rng: np.random.Generator) -> np.ndarray:
    rows, columns = (_stretches(len(images), side, share, rng) for side in images.shape[2:])
    hidden = rows[:, None, :, None] & columns[:, None, None]
    return np.where(hidden, images.dtype.type(blank), images) if share else images


def _retimed(batch: np.ndarray, max_shift: int, stretch: float, rng: np.random.Generator) -> np.ndarray:
    """Earlier or later, and faster or slower. What is missing at an end is mirrored."""
    count, last = len(batch), batch.shape[1] - 1
    shift = rng.integers(-max_shift, max_shift, (count, 1), endpoint=True)
    times = (np.arange(last + 1) - last / 2) * rng.uniform(1 - stretch, 1 + stretch, (count, 1)) + last / 2 + shift
    return batch[np.arange(count)[:, None], last - np.abs(np.rint(times).astype(int) % (2 * last or 1) - last)]


def _of_a_wave(batch: np.ndarray, train: TrainConfig, signal: Signal, rng: np.random.Generator) -> np.ndarray:
    """Audio gets another loudness, and each channel of a series another gain and offset."""
    count, steps, channels = batch.shape
    mean, std = np.array(signal.mean or 0, np.float32), np.array(signal.std or 1, np.float32)
    hidden = _stretches(count, steps, train.mask, rng)[:, :, None]
    if signal.kind == "audio":
        batch = batch + DECIBELS * train.jitter * rng.standard_normal((count, 1, 1), np.float32)
        hidden = hidden | _stretches(count, channels, train.mask, rng)[:, None]
    else:
        gain, offset = train.jitter * rng.standard_normal((2, count, 1, channels), np.float32)
        batch = batch + gain * (batch - mean) + offset * std
    return np.where(hidden, mean, batch)
