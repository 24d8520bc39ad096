"""Decorators that make your own code known by a name. docs/plugins.md has an example of each."""

import functools
from collections.abc import Callable
from typing import Any

from fedspike.common.losses.objectives import own_objective
from fedspike.common.plugins import Thing, register
from fedspike.common.plugins.codec import Codec, Sender
from fedspike.common.plugins.contexts import Batch, Client, Round, Split, Upload
from fedspike.common.plugins.method import Method, Settings, checked_class

__all__ = [
    "Batch",
    "Client",
    "Codec",
    "Method",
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
    "partition",
    "rule",
    "sampler",
]


def method(name: str) -> Callable[[Thing], Thing]:
    """For a subclass of `Method`. Use it with method.name=NAME."""
    return register("method", name, checked_class)


def codec(name: str) -> Callable[[Thing], Thing]:
    """For a subclass of `Codec`. Use it with compression.name=NAME."""
    return register("codec", name)


def model(name: str) -> Callable[[Thing], Thing]:
    """For a subclass of `fedspike.nn.Network`, or what makes any other torch module. Use it with model.name=NAME."""
    return register("model", name)


def loss(name: str) -> Callable[[Thing], Thing]:
    """For (logits [T, B, classes], labels [B], spikes [T, B, features]) → a scalar. Use it with loss.name=NAME."""
    return register("loss", name, own_objective)


def dataset(name: str) -> Callable[[Thing], Thing]:
    """For () → the arrays of an .npz file, by name. Use it with data.source=plugin:NAME."""
    return register("dataset", name)


def rule(name: str) -> Callable[[Thing], Thing]:
    """For (the Δs, their sample counts, and if wanted the `Round`) → one Δ. Use it with aggregation.rule=NAME."""

    def for_round(function: Any, round: Round) -> Any:
        from fedspike.common.rules.own import OwnRule  # this loads torch

        return OwnRule(function, round)

    return register("rule", name, lambda function: functools.partial(for_round, function))


def sampler(name: str) -> Callable[[Thing], Thing]:
    """For (a `Round`) → those of its `clients` that train in it. Use it with federation.sampler=NAME."""
    return register("sampler", name)


def partition(name: str) -> Callable[[Thing], Thing]:
    """For (a `Split`) → the client of each sample. Use it with partition.scheme=NAME."""
    return register("partition", name)
