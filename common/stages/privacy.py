"""Clipping and Gaussian noise, the same on whichever side adds it. docs/privacy.md has the argument.

An update is two vectors: the weights' Δ, and the change of the running statistics. Each has its own bound, and they
split the budget so that together they are one Gaussian mechanism: 1/z² = 1/z_weights² + 1/z_statistics².
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from fedspike.common.config.schema import Section
from fedspike.common.seeds import Draws
from fedspike.common.snn.layers import EPS, MOMENTUM
from fedspike.common.tensors import COUNTER, MEAN, VARIANCE, Arrays, ModelState, norm

LEAST_VARIANCE, MOST_VARIANCE = 1e-4, 1e6
SMALLEST_BOUND = 1e-12
REPLACED = 2  # a client's clipped vector can move by twice the bound when its data is replaced

Bound = Annotated[float, Field(ge=SMALLEST_BOUND, le=1e12)]


class Mechanism(Section):
    """One round's. It travels in the task."""

    clip: Bound
    statistics_clip: Bound
    statistics_share: Annotated[float, Field(ge=1e-3, le=0.999)]
    client_multiplier: Annotated[float, Field(ge=1e-6, le=1e9)] | None = None  # z, if clients add the noise
    simulated: bool = False

    def clipped(self, update: ModelState) -> ModelState:
        """In float64. A vector that is not finite becomes zero, since its absence would tell of the data."""
        return ModelState(_clipped(update.weights, self.clip), _clipped(update.statistics, self.statistics_clip))

    def noised(self, update: ModelState, multiplier: float, rng: Draws) -> ModelState:
        """`multiplier` is the joint noise's deviation, in units of the bounds."""
        on_weights = multiplier * self.clip / math.sqrt(1 - self.statistics_share)
        on_statistics = multiplier * self.statistics_clip / math.sqrt(self.statistics_share)
        weights = _noised(update.weights, on_weights, rng)
        return ModelState(weights, _noised(update.statistics, on_statistics, rng))


@np.errstate(all="ignore")
def _clipped(arrays: Arrays, bound: float) -> Arrays:
    floats = {name: array.astype(np.float64) for name, array in arrays.items() if not name.endswith(COUNTER)}
    length = norm(floats)
    zeros = {name: np.zeros(array.shape) for name, array in arrays.items()}
    if not math.isfinite(length):
        return zeros
    return zeros | {name: array * (bound / max(length, bound)) for name, array in floats.items()}


def _noised(arrays: Arrays, deviation: float, rng: Draws) -> Arrays:
    return {
        name: array if name.endswith(COUNTER) else array + deviation * rng.standard_normal(array.shape, np.float64)
        for name, array in sorted(arrays.items())
    }


def past_warm_up(model: ModelState) -> ModelState:
    """Counters are withheld, so they stay at 0. `changes` needs every norm to run at its lasting momentum."""
    warm_up = round(1 / MOMENTUM)
    counters = {name: array + warm_up for name, array in model.statistics.items() if name.endswith(COUNTER)}
    return ModelState(model.weights, model.statistics | counters)


@np.errstate(all="ignore")
def changes(local: Arrays, received: Arrays) -> Arrays:
    """How a client's own statistics differ from those it received: means in deviations, variances as a log ratio.

    So one bound suits every layer. What the running average still holds of the received values is taken out first.
    """
    found = {name: np.zeros_like(array) for name, array in received.items()}
    for layer in _layers(received):
        old_mean, old_variance = (received[layer + part].astype(np.float64) for part in (MEAN, VARIANCE))
        batches = int(local.get(layer + COUNTER, 0)) - int(received.get(layer + COUNTER, 0))
        own = 1 - (1 - MOMENTUM) ** batches if batches > 0 else 1
        variance = np.maximum(old_variance + (local[layer + VARIANCE] - old_variance) / own, 0)
        found[layer + MEAN] = (local[layer + MEAN] - old_mean) / own / np.sqrt(old_variance + EPS)
        found[layer + VARIANCE] = np.log((variance + EPS) / (old_variance + EPS))
    return found


def moved(statistics: Arrays, change: Arrays) -> Arrays:
    """The inverse of `changes`. However large the noise, a round moves a value by at most 1, within fixed limits."""
    found = dict(statistics)
    for layer in _layers(statistics):
        variance = statistics[layer + VARIANCE].astype(np.float64) + EPS
        of_mean, of_variance = (np.clip(change[layer + part], -1, 1) for part in (MEAN, VARIANCE))
        found[layer + MEAN] = statistics[layer + MEAN] + of_mean * np.sqrt(variance)
        found[layer + VARIANCE] = np.clip(variance * np.exp(of_variance) - EPS, LEAST_VARIANCE, MOST_VARIANCE)
    return found


def _layers(statistics: Arrays) -> list[str]:
    return [name.removesuffix(MEAN) for name in statistics if name.endswith(MEAN)]
