"""Σ (n_k/n)·Δ_k, and the same mean of the running statistics. The server's optimiser applies it."""

import numpy as np

from fedspike.common.plugins import register
from fedspike.common.plugins.contexts import Round
from fedspike.common.rules import Rule
from fedspike.common.tensors import ModelState
from fedspike.common.wire.update import Update


@register("rule", "weighted-mean")
class WeightedMean(Rule):
    """A running sum in float64, so that an update can be dropped as soon as it is added."""

    def __init__(self, round: Round) -> None:
        self._model, self._samples = ModelState(round.weights, round.statistics), 0
        self._sums = {name: np.zeros(array.shape) for name, array in self._model.arrays.items()}

    def add(self, update: Update) -> None:
        self._samples += update.samples
        for name, array in (update.delta | update.statistics).items():
            self._sums[name] += np.multiply(array, update.samples, dtype=np.float64)

    def result(self) -> ModelState:
        return self._model.like({name: total / self._samples for name, total in self._sums.items()})
