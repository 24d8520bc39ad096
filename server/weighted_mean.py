"""Equation 1 of the SDFIL paper, with optional server momentum μ:

    m = μ·m + Σ (n_k/n)·Δ_k        W += γ·m

Running statistics are the n_k-weighted mean of the clients' own. Neither γ nor μ touches them.
"""

from collections.abc import Iterable

import numpy as np

from fedspike.common.config.schema import AggregationConfig
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.update import Update, largest_first

MIN_VARIANCE = np.finfo(np.float32).tiny  # a silent channel's variance decays until it underflows


class WeightedMean:
    """A running sum in float64, so that an update can be dropped as soon as it is added."""

    def __init__(self, model: ModelState) -> None:
        self._sums, self._samples = {name: np.zeros(array.shape) for name, array in model.arrays.items()}, 0

    def add(self, update: Update) -> None:
        self._samples += update.samples
        for name, array in (update.delta | update.statistics).items():
            self._sums[name] += np.multiply(array, update.samples, dtype=np.float64)

    def result(self) -> ModelState:
        """The mean Δ, and the mean statistics."""
        return ModelState.of({name: total / self._samples for name, total in self._sums.items()})


@np.errstate(over="ignore")  # the caller checks that the new model is finite
def step(model: ModelState, velocity: Arrays, mean: ModelState, config: AggregationConfig) -> tuple[ModelState, Arrays]:
    """The new model and velocity."""
    weights, statistics, new_velocity = {}, {}, {}
    for name, weight in model.weights.items():
        change = mean.weights[name]
        if config.momentum:
            change = change + config.momentum * velocity.get(name, 0.0)
            new_velocity[name] = change.astype(weight.dtype)
        weights[name] = (weight + config.lr * change).astype(weight.dtype)
    for name, old in model.statistics.items():
        value = mean.statistics[name]
        if old.dtype.kind == "i":
            value = np.rint(value)
        elif name.endswith(".running_var"):
            value = np.maximum(value, MIN_VARIANCE)
        statistics[name] = np.asarray(value, old.dtype)
    return ModelState(weights, statistics), new_velocity


def aggregate(
    model: ModelState, velocity: Arrays, updates: Iterable[Update], config: AggregationConfig
) -> tuple[ModelState, Arrays]:
    """The whole rule, on updates that are all at hand."""
    mean = WeightedMean(model)
    for update in sorted(updates, key=largest_first):
        mean.add(update)
    return step(model, velocity, mean.result(), config)
