"""Decorators that make your own code known by a name. docs/plugins.md has an example of each.

A class declares its settings as a nested `Settings`. A function's go to the decorator, and reach it as `settings`.
"""

import functools
from collections.abc import Callable
from typing import Any

from fedspike.common.config.parts import bound
from fedspike.common.losses.objectives import own_objective
from fedspike.common.plugins import Settings, Thing, register
from fedspike.common.plugins.codec import Codec, Sender, checked_codec
from fedspike.common.plugins.contexts import Batch, Client, Round, Split, Upload
from fedspike.common.plugins.method import Method, checked_class
from fedspike.common.plugins.neuron import Neuron, checked_neuron

__all__ = [
    "Batch",
    "Client",
    "Codec",
    "Method",
    "Neuron",
    "Round",
    "Sender",
    "Settings",
    "Split",
    "Upload",
    "codec",
    "dataset",
    "loss",
    "method",
    "model",
    "neuron",
    "partition",
    "rule",
    "sampler",
    "surrogate",
]


def method(name: str) -> Callable[[Thing], Thing]:
    """For a subclass of `Method`. Use it with method.name=NAME."""
    return register("method", name, checked_class)


def codec(name: str) -> Callable[[Thing], Thing]:
    """For a subclass of `Codec`. Use it with compression.name=NAME."""
    return register("codec", name, checked_codec)


def model(name: str, settings: type[Settings] | None = None) -> Callable[[Thing], Thing]:
    """For a subclass of `fedspike.nn.Network`, or what makes any other torch module. Use it with model.name=NAME."""
    return register("model", name, settings=settings)


def neuron(name: str) -> Callable[[Thing], Thing]:
    """For a subclass of `Neuron`. Use it in any network with neuron.name=NAME."""
    return register("neuron", name, checked_neuron)


def surrogate(name: str, settings: type[Settings] | None = None) -> Callable[[Thing], Thing]:
    """For (the distance above the threshold) → ds/du. Use it in any network with surrogate.name=NAME."""
    return register("surrogate", name, settings=settings)


def loss(name: str, settings: type[Settings] | None = None) -> Callable[[Thing], Thing]:
    """For (logits [T, B, classes], labels [B], spikes [T, B, features]) → a scalar. Use it with loss.name=NAME."""
    return register("loss", name, own_objective, settings)


def dataset(name: str) -> Callable[[Thing], Thing]:
    """For () → the arrays of an .npz file, by name. Use it with data.source=plugin:NAME."""
    return register("dataset", name)


def rule(name: str, settings: type[Settings] | None = None) -> Callable[[Thing], Thing]:
    """For (the Δs, their sample counts, and if wanted the `Round`) → one Δ. Use it with aggregation.rule=NAME."""

    def for_round(function: Any, round: Round) -> Any:
        from fedspike.common.rules.own import OwnRule  # this loads torch

        return OwnRule(bound(function, "rule", round.config.aggregation), round)

    def adapt(function: Any) -> Any:
        return functools.update_wrapper(functools.partial(for_round, function), function)

    return register("rule", name, adapt, settings)


def sampler(name: str, settings: type[Settings] | None = None) -> Callable[[Thing], Thing]:
    """For (a `Round`) → those of its `clients` that train in it. Use it with federation.sampler=NAME."""
    return register("sampler", name, settings=settings)


def partition(name: str, settings: type[Settings] | None = None) -> Callable[[Thing], Thing]:
    """For (a `Split`) → the client of each sample. Use it with partition.scheme=NAME."""
    return register("partition", name, settings=settings)
