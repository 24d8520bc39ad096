"""A spiking layer in plain PyTorch: the specification, the tests' oracle, and the fallback."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common.snn.layers import BNTT, Thinned
from fedspike.common.snn.neuron import Neuron, lif_step


def currents_of(x: Tensor, synapse: nn.Module) -> Tensor:
    if isinstance(synapse, Thinned):
        return synapse(x.flatten(2))
    x = x.flatten(2) if isinstance(synapse, nn.Linear) else x
    return synapse(x.flatten(0, 1)).unflatten(0, x.shape[:2])


def spiking_layer(x: Tensor, synapse: nn.Module, norm: BNTT, neuron: Neuron, pool: bool) -> Tensor:
    """Synapses, batch norm through time, neurons, and with `pool` a 2×2 average of the spikes.

    x is [T, B, ...], or [1, B, ...] for an input that is the same at every step. Returns [T, B, ...].
    """
    currents = currents_of(x, synapse).unbind()
    v = currents[0].new_zeros(())
    outputs = []
    for step in range(norm.steps):
        spikes, v = lif_step(norm(currents[step % len(currents)].to(norm.weight.dtype), step), v, neuron)
        outputs.append(F.avg_pool2d(spikes, 2) if pool else spikes)
    return torch.stack(outputs)
