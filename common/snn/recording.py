"""Each layer's spikes and potentials, from one pass on the reference engine."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fedspike.common.errors import InputError
from fedspike.common.snn.layers import Spikes
from fedspike.common.snn.network import Network
from fedspike.common.snn.neuron import probe


class Activity(NamedTuple):
    """Both are [T, B, neurons], or for a convolution [T, B, C, H, W] before its pool."""

    spikes: Tensor
    potentials: Tensor  # before the reset


@torch.no_grad()
def record(network: object, x: Tensor) -> dict[str, Activity]:
    if not isinstance(network, Network) or not network.spec.architecture.spiking or not network.hidden_synapses():
        raise InputError("Only a single model with fedspike's spiking layers can be recorded.")
    if network.training:
        raise InputError("The model is in training mode. Call its eval() first.")
    names: dict[object, str] = dict(network.hidden_synapses().items())
    steps: list[tuple[Tensor, Tensor]] = []
    found = {}

    def watch(x: Spikes, synapse: nn.Module, pool: bool, out: Spikes) -> None:
        if synapse in names:
            found[names[synapse]] = Activity(*(torch.stack(own) for own in zip(*steps, strict=True)))
        steps.clear()

    before, token = (network.engine, network.watcher), probe.set(steps)
    network.engine, network.watcher = "reference", watch
    try:
        with network.masks_of_pass(x):
            network.hidden(x)
    finally:
        network.engine, network.watcher = before
        probe.reset(token)
    return found
