"""The modules that hold a network's tensors. An engine computes with them."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EPS = 1e-4
MOMENTUM = 0.1


class Packed(Protocol):
    """Spikes in an engine's own form, which its next layer reads without unpacking them."""

    def tensor(self) -> Tensor: ...

    def rate(self) -> float: ...


Spikes = Tensor | Packed


def dense(x: Spikes) -> Tensor:
    """As an ordinary tensor, [T, B, ...]."""
    return x if isinstance(x, Tensor) else x.tensor()


def spike_rate(x: Spikes) -> float:
    """The share of a layer's neurons that fire in a step. An average pool does not change it."""
    return x.detach().mean(dtype=torch.float32).item() if isinstance(x, Tensor) else x.rate()


class Conv(nn.Conv2d):
    """3×3, padded, no bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, kernel_size=3, padding=1, bias=False)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)  # torch's default would draw from the global generator


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)


class Thinned(nn.Module):
    """A linear map with other weights at each step, [T, outputs, inputs]: what DropConnect leaves of a `Dense`."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.mT


Synapse = Conv | Dense | Thinned


class BNTT(nn.Module):
    """Batch norm through time: y_t = γ_t·(x_t − μ_t)/sqrt(σ²_t + 1e-4) + shift_t.

    Each tensor is [steps, channels]. `shift` is the learned shift's first value, or None for no shift.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    shared, momentum = False, MOMENTUM

    def __init__(self, steps: int, channels: int, shift: float | None) -> None:
        super().__init__()
        self.steps = steps
        self.weight = nn.Parameter(torch.ones(steps, channels))
        self.bias = None if shift is None else nn.Parameter(torch.full((steps, channels), shift))
        self.register_buffer("running_mean", torch.zeros(steps, channels))
        self.register_buffer("running_var", torch.ones(steps, channels))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def uses_batch(self, values_per_channel: int) -> bool:
        """A single value has no variance, so it is normalised with the running statistics, as in eval mode."""
        return self.training and values_per_channel > 1

    def forward(self, x: Tensor, step: int) -> Tensor:
        """x is that step's input, [B, channels, ...]."""
        from_batch = self.uses_batch(x.numel() // x.shape[1])
        if from_batch and step == 0:
            self.num_batches_tracked += 1
        # Copies, because autograd keeps these rows and would see the next step's update as a change to them.
        mean, var = self.running_mean[step].clone(), self.running_var[step].clone()
        bias = None if self.bias is None else self.bias[step]
        y = F.batch_norm(x, mean, var, self.weight[step], bias, from_batch, MOMENTUM, EPS)
        if from_batch:
            self.running_mean[step], self.running_var[step] = mean, var
        return y


@dataclass
class SharedNorm:
    """What the fast engines take in place of a BNTT when one batch norm serves all steps together.

    `weight` and `bias` are [steps, channels], and the running statistics [1, channels].
    """

    weight: Tensor
    bias: Tensor | None
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    training: bool
    momentum: float = MOMENTUM
    shared = True

    @property
    def steps(self) -> int:
        return len(self.weight)

    def uses_batch(self, values_per_channel: int) -> bool:
        return self.training and values_per_channel > 1


Norm = BNTT | SharedNorm
