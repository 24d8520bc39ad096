"""A spiking layer in plain PyTorch: the specification, the tests' oracle, and the fallback."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common.snn.carry import Carry
from fedspike.common.snn.layers import BNTT, EPS, NormView, Thinned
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
    all_steps = currents_of(x, synapse).to(norm.weight.dtype)
    currents = (norm(all_steps) if norm.shared else all_steps).unbind()
    v = currents[0].new_zeros(())
    outputs = []
    for step in range(norm.steps):
        current = currents[step % len(currents)]
        spikes, v = lif_step(current if norm.shared else norm(current, step), v, neuron)
        outputs.append(F.avg_pool2d(spikes, 2) if pool else spikes)
    return torch.stack(outputs)


def one_step(x: Tensor, synapse: nn.Module, norm: NormView, neuron: Neuron, pool: bool, carry: Carry) -> Tensor:
    """The same for a single step in eval mode, [1, B, ...], with that step's row of the norm."""
    current = currents_of(x, synapse)[0]
    mean, var, weight = norm.running_mean[0], norm.running_var[0], norm.weight[0]
    current = F.batch_norm(current, mean, var, weight, None if norm.bias is None else norm.bias[0], eps=EPS)
    spikes, v = lif_step(current, carry.take(current), neuron)
    carry.keep(v)
    return (F.avg_pool2d(spikes, 2) if pool else spikes)[None]
