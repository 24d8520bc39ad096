"""Which of a client's samples make up each batch of an epoch."""

import itertools
from collections.abc import Callable

import numpy as np

CUSHION = 5  # added to each class's count, so that a class of one sample is not shown dozens of times


def batches(count: int, size: int, rng: np.random.Generator, used: int | None = None) -> list[np.ndarray]:
    """An epoch's shuffled indices, or the first `used`. A single sample left over joins the batch before it."""
    return np.split(rng.permutation(count)[:used], range(size, (used or count) - 1, size))


def showings(labels: np.ndarray, balance: float) -> np.ndarray:
    """How often an epoch shows each sample, on average: in proportion to (its class's count + 5)^−balance."""
    weights = (np.bincount(labels)[labels] + float(CUSHION)) ** -balance
    return weights / weights.mean()


def balanced_batches(
    shown: np.ndarray, size: int, rng: np.random.Generator, used: int | None = None
) -> list[np.ndarray]:
    """As `batches`, with each sample as often as `shown` says, rounded up or down."""
    order = rng.permutation(len(shown))
    drawn = order[np.searchsorted(np.cumsum(shown[order])[:-1], np.arange(len(shown)) + rng.random(), side="right")]
    return [drawn[batch] for batch in batches(len(shown), size, rng, used)]


def exactly(steps: int, epoch: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
    """So many batches, from as many epochs as that takes."""
    return list(itertools.islice(itertools.chain.from_iterable(iter(epoch, None)), steps))
