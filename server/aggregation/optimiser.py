"""From a round's aggregate Δ to the next model. With `sgd` and no momentum μ, Equation 1 of the SDFIL paper.

    sgd       m = μ·m + Δ                                     W += γ·m
    nesterov  m = μ·m + Δ                                     W += γ·(μ·m + Δ)
    adam      m = μ·m + (1 − μ)·Δ,  v = β·v + (1 − β)·Δ²      W += γ·η·m/(√v + τ)     (FedAdam, Reddi et al. 2021)

Running statistics are taken as they were averaged. No optimiser touches them.
"""

import numpy as np

from fedspike.common.config.schema import AggregationConfig
from fedspike.common.tensors import Arrays, ModelState, batch_norms

MIN_VARIANCE = np.finfo(np.float32).tiny  # a silent channel's variance decays until it underflows
SQUARES = "squares:"  # v lies beside m in the velocity, under names that start with this


@np.errstate(over="ignore", invalid="ignore")  # the caller checks that the new model is finite
def step(model: ModelState, velocity: Arrays, mean: ModelState, config: AggregationConfig) -> tuple[ModelState, Arrays]:
    """The new model and velocity."""
    weights, statistics, new_velocity = {}, {}, {}
    for name, weight in model.weights.items():
        change = delta = mean.weights[name]
        adam = config.optimiser == "adam"
        if config.momentum:
            change = (1 - config.momentum * adam) * delta + config.momentum * velocity.get(name, 0.0)
            new_velocity[name] = np.asarray(change, weight.dtype)
            if config.optimiser == "nesterov":
                change = delta + config.momentum * change
        if adam:
            squares = (
                config.adam_beta * velocity.get(SQUARES + name, config.adam_tau**2) + (1 - config.adam_beta) * delta**2
            )
            new_velocity[SQUARES + name] = np.asarray(squares, weight.dtype)
            change = config.adam_step * change / (np.sqrt(squares) + config.adam_tau)
        weights[name] = np.asarray(weight + config.lr * change, weight.dtype)
    variances = {own.variance for own in batch_norms(model.statistics)}
    for name, old in model.statistics.items():
        value = mean.statistics[name]
        if old.dtype.kind != "f":
            value = np.rint(value)
        elif name in variances:
            value = np.maximum(value, MIN_VARIANCE)
        statistics[name] = np.asarray(value, old.dtype)
    return ModelState(weights, statistics), new_velocity
