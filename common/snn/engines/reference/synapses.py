"""A layer's currents. Over time, they are Σ_j W_j·x_(t − (k − 1 − j)·dilation), with zeros before the first step."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common.snn.layers.synapses import Temporal, Thinned
from fedspike.common.snn.running.passes import Carry


def currents_of(x: Tensor, synapse: nn.Module, carry: Carry | None = None) -> Tensor:
    if isinstance(synapse, Thinned):
        return synapse(x.flatten(2))
    if isinstance(synapse, Temporal):
        return _over_time(x.permute(1, 2, 0), synapse, carry).permute(2, 0, 1)
    x = x.flatten(2) if isinstance(synapse, nn.Linear) else x
    return synapse(x.flatten(0, 1)).unflatten(0, x.shape[:2])


def _over_time(line: Tensor, synapse: Temporal, carry: Carry | None) -> Tensor:
    if synapse.reach:
        past = *line.shape[:2], synapse.reach
        line = torch.cat([carry.take(line, past) if carry else line.new_zeros(past), line], 2)
        if carry:
            carry.keep(line[:, :, -synapse.reach :])
    return F.conv1d(line, synapse.weight, dilation=synapse.dilation)
