"""A causal convolution over time, as one matrix product for each tap."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.snn.layers import Temporal


def convolved(x: Tensor, synapse: Temporal, spare: int, training: bool) -> Tensor:
    """From [B, T, inputs] to [B, T, outputs + spare]."""
    line = F.pad(x, (0, 0, synapse.reach, 0))
    taps = torch.cat([line[:, at : at + x.shape[1]] for at in range(0, synapse.reach + 1, synapse.dilation[0])], 2)
    return taps @ F.pad(synapse.weight.permute(2, 1, 0).flatten(0, 1), (0, spare))
