"""Equation 1 of the SDFIL paper, with optional server momentum μ:

    m = μ·m + Σ (n_k/n)·Δ_k        W += γ·m

Running statistics are the n_k-weighted mean of the clients' own. Neither γ nor μ touches them.
"""

from collections.abc import Sequence

import numpy as np

from fedspike.common.config.schema import AggregationConfig
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.update import Update

MIN_VARIANCE = np.finfo(np.float32).tiny  # a silent channel's variance decays until it underflows


@np.errstate(over="ignore")  # the caller checks that the new model is finite
def aggregate(
    model: ModelState, velocity: Arrays, updates: Sequence[Update], config: AggregationConfig
) -> tuple[ModelState, Arrays]:
    """The new model and velocity. Sums run in client order, so the order of arrival changes no bit."""
    updates = sorted(updates, key=lambda update: update.client)
    samples = [update.samples for update in updates]
    weights, statistics, new_velocity = {}, {}, {}
    for name, weight in model.weights.items():
        step = weighted_mean([update.delta[name] for update in updates], samples)
        if config.momentum:
            step += config.momentum * velocity.get(name, 0.0)
            new_velocity[name] = step.astype(weight.dtype)
        weights[name] = (weight + config.lr * step).astype(weight.dtype)
    for name, old in model.statistics.items():
        mean = weighted_mean([update.statistics[name] for update in updates], samples)
        if old.dtype.kind == "i":
            mean = np.rint(mean)
        elif name.endswith(".running_var"):
            mean = np.maximum(mean, MIN_VARIANCE)
        statistics[name] = np.asarray(mean, old.dtype)
    return ModelState(weights, statistics), new_velocity


def weighted_mean(arrays: Sequence[np.ndarray], samples: Sequence[int]) -> np.ndarray:
    total, everyone = np.zeros(arrays[0].shape, np.float64), sum(samples)
    for array, count in zip(arrays, samples, strict=True):
        total += array.astype(np.float64) * (count / everyone)
    return total
