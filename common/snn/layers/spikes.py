"""What passes from layer to layer."""

from typing import Protocol

import torch
from torch import Tensor


class Packed(Protocol):
    """Spikes in an engine's own form, which its next layer reads without unpacking them."""

    def tensor(self) -> Tensor: ...

    def rate(self) -> float: ...


Spikes = Tensor | Packed


def dense(x: Spikes) -> Tensor:
    """As an ordinary tensor, [T, B, ...]."""
    return x if isinstance(x, Tensor) else x.tensor()


def spike_rate(x: Spikes) -> float:
    """The spikes of a layer's neuron in a step, on average. An average pool does not change it."""
    return x.detach().mean(dtype=torch.float32).item() if isinstance(x, Tensor) else x.rate()
