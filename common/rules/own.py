"""A user's aggregation rule. It sees every Δ of the round; running statistics are still a weighted mean."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedspike.common import plugins
from fedspike.common.errors import RunError
from fedspike.common.rules.weighted_mean import WeightedMean
from fedspike.common.tensors import ModelState, mismatch
from fedspike.common.wire.update import Update


class OwnRule(WeightedMean):
    def __init__(self, model: ModelState, name: str) -> None:
        super().__init__(ModelState({}, model.statistics))
        self._model, self._name = model, name
        self._updates: list[Update] = []

    def add(self, update: Update) -> None:
        super().add(replace(update, delta={}))
        self._updates.append(update)

    def result(self) -> ModelState:
        updates, who = sorted(self._updates, key=lambda update: update.client), f"The rule {self._name}"
        with plugins.blamed(who):
            found = plugins.find("rule", self._name)([u.delta for u in updates], [u.samples for u in updates])
            if not isinstance(found, Mapping):
                raise RunError(f"{who} must return a dict of arrays, like each Δ, but returned {type(found).__name__}.")
            delta = {name: np.asarray(array, np.float32) for name, array in found.items()}
        if problem := mismatch(delta, self._model.weights):
            raise RunError(f"{who} returned a Δ in which {problem}.")
        return ModelState(delta, super().result().statistics)
