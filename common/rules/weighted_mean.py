"""Σ (n_k/n)·Δ_k, and the same mean of the running statistics. `optimiser.py` applies it."""

from collections.abc import Iterable

import numpy as np

from fedspike.common.config.schema import AggregationConfig
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.wire.update import Update, largest_first
from fedspike.server.aggregation.optimiser import step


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


def aggregate(
    model: ModelState, velocity: Arrays, updates: Iterable[Update], config: AggregationConfig
) -> tuple[ModelState, Arrays]:
    """The whole rule, on updates that are all at hand."""
    mean = WeightedMean(model)
    for update in sorted(updates, key=largest_first):
        mean.add(update)
    return step(model, velocity, mean.result(), config)
