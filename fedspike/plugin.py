"""Decorators that make your own code known by a name. docs/plugins.md has an example of each."""

from collections.abc import Callable

from fedspike.common.plugins import Thing, register

__all__ = ["dataset", "loss", "model", "rule"]


def model(name: str) -> Callable[[Thing], Thing]:
    """For a subclass of `fedspike.nn.Network`. Use it with model.name=NAME."""
    return register("model", name)


def loss(name: str) -> Callable[[Thing], Thing]:
    """For (logits [T, B, classes], labels [B], spikes [T, B, features]) → a scalar. Use it with loss.name=NAME."""
    return register("loss", name)


def dataset(name: str) -> Callable[[Thing], Thing]:
    """For () → the arrays of an .npz file, by name. Use it with data.source=plugin:NAME."""
    return register("dataset", name)


def rule(name: str) -> Callable[[Thing], Thing]:
    """For (each client's Δ by tensor name, their sample counts) → one Δ. Use it with aggregation.rule=NAME."""
    return register("rule", name)
