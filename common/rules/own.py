"""A user's aggregation rule. It sees every Δ of the round; running statistics are still a weighted mean."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedspike.common import plugins
from fedspike.common.errors import RunError
from fedspike.common.plugins.contexts import Round
from fedspike.common.rules.weighted_mean import WeightedMean
from fedspike.common.tensors import Arrays, ModelState, blank, misshapen, not_finite
from fedspike.common.wire.update import Update


class OwnRule(WeightedMean):
    def __init__(self, function: Callable[..., Any], round: Round) -> None:
        super().__init__(replace(round, weights={}))
        self._function, self._round = function, round
        self._updates: list[Update] = []

    def add(self, update: Update) -> None:
        super().add(replace(update, delta={}))
        self._updates.append(update)

    def result(self) -> ModelState:
        updates, round = sorted(self._updates, key=lambda update: update.client), self._round
        round.clients = [update.client for update in updates]
        who = f"The rule {round.config.aggregation.rule}"
        with plugins.blamed(who):
            deltas, samples = [update.delta for update in updates], [update.samples for update in updates]
            found = self._function(deltas, samples, *[round] * _needs_a_third(self._function))
            delta = returned_delta(found, round.weights, who, np.float32)
        if problem := not_finite(delta):
            raise RunError(f"{who} returned a Δ in which {problem}.")
        return ModelState(delta, super().result().statistics)


def returned_delta(found: Any, weights: Arrays, who: str, dtype: type) -> Arrays:
    if not isinstance(found, Mapping):
        raise RunError(f"{who} must return a dict of arrays, like each Δ, but returned {type(found).__name__}.")
    delta: Arrays = {name: np.asarray(array, dtype) for name, array in found.items()}
    expected = {name: blank(array.shape, dtype) for name, array in weights.items()}
    if problem := misshapen(delta, expected):
        raise RunError(f"{who} returned a Δ in which {problem}.")
    return delta


def _needs_a_third(function: Callable[..., Any]) -> bool:
    """A third parameter that has a default is the function's own business."""
    parameters = inspect.signature(function).parameters.values()
    return sum(own.default is own.empty and own.kind < own.VAR_POSITIONAL for own in parameters) > 2
