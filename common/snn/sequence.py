"""A layer for signals, in plain PyTorch: a causal convolution over time, one batch norm for all steps, and neurons.

    I_t = norm(Σ_j W_j·x_(t − (k − 1 − j)·dilation)) + R·s_(t−1)        a_t = decay·a_(t−1) + s_(t−1)

The neurons are those of neuron.py, with their threshold raised by gain·a_t. Only a recurrent layer has R and a, and
learns each neuron's leak, decay and gain. Inputs before the first step are zero.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common.snn.carry import carry_or_rest
from fedspike.common.snn.layers import Temporal, TimeNorm
from fedspike.common.snn.neuron import Neuron, lif_step

LEAKS, DECAYS, FIRST_GAIN = (0.1, 0.8), (0.98, 0.8), 0.1  # at the start, from a layer's first neuron to its last
DAMPING = 0.3  # R over its stored weights. No norm follows R, so at the others' rate it would soon drown the input


class Recurrence(NamedTuple):
    feedback: Tensor
    leak: Tensor
    decay: Tensor
    gain: Tensor


class Adaptation(nn.Module):
    def __init__(self, neurons: int) -> None:
        super().__init__()
        self.leak, self.decay = (nn.Parameter(torch.linspace(*ends, neurons).logit()) for ends in (LEAKS, DECAYS))
        self.gain = nn.Parameter(torch.full((neurons,), FIRST_GAIN))

    def of(self, feedback: Tensor) -> Recurrence:
        return Recurrence(DAMPING * feedback, self.leak.sigmoid(), self.decay.sigmoid(), self.gain)


def sequence_layer(x: Tensor, synapse: Temporal, norm: TimeNorm, neuron: Neuron, loop: Recurrence | None) -> Tensor:
    """From [T, B, inputs] to spikes, [T, B, outputs]."""
    carry = carry_or_rest()
    line = x.permute(1, 2, 0)
    if synapse.reach:
        line = torch.cat([carry.take(line, (*line.shape[:2], synapse.reach)), line], 2)
        carry.keep(line[:, :, -synapse.reach :])
    currents = F.conv1d(line, synapse.weight, dilation=synapse.dilation).permute(2, 0, 1)
    currents = norm(currents.to(norm.weight.dtype))
    v, outputs = carry.take(currents[0]), []
    if loop:
        neuron, spikes, a = replace(neuron, leak=loop.leak), carry.take(v), carry.take(v)
    for current in currents:
        if loop:
            a, fed_back = loop.decay * a + spikes, F.linear(spikes, loop.feedback)
            spikes, v = lif_step(current + neuron.threshold * fed_back, v, neuron, loop.gain * a)
        else:
            spikes, v = lif_step(current, v, neuron)
        outputs.append(spikes)
    carry.keep(v, *((spikes, a) if loop else ()))
    return torch.stack(outputs)
