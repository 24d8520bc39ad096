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
    """The spikes of a layer's neuron in a step, on average. An average pool does not change it."""
    return x.detach().mean(dtype=torch.float32).item() if isinstance(x, Tensor) else x.rate()


class Conv(nn.Conv2d):
    """Padded, no bias."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)  # torch's default would draw from the global generator


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)


class Temporal(nn.Conv1d):
    """Over this step and earlier ones. `feedback` has the weights among a recurrent layer's own neurons."""

    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int, recurrent: bool) -> None:
        super().__init__(inputs, outputs, kernel, dilation=dilation, bias=False)
        self.reach = (kernel - 1) * dilation  # steps back
        if recurrent:
            self.feedback = nn.Parameter(torch.zeros(outputs, outputs))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)


class Thinned(nn.Module):
    """A linear map with other weights at each step, [T, outputs, inputs]: what DropConnect leaves of a `Dense`."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.mT


Weighted = Conv | Dense | Temporal
Synapse = Weighted | Thinned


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


class TimeNorm(BNTT):
    """One batch norm for all steps together. Each tensor is [1, channels]."""

    shared = True

    def __init__(self, steps: int, channels: int, shift: float | None) -> None:
        super().__init__(1, channels, shift)
        self.steps = steps

    def forward(self, x: Tensor, step: int = 0) -> Tensor:
        """x is [T or 1, B, channels, ...]."""
        return super().forward(x.flatten(0, 1), 0).unflatten(0, x.shape[:2])


@dataclass
class NormView:
    """What the fast engines take in place of a module.

    `weight` and `bias` are [steps, channels]. So are the running statistics, or if they are `shared`, [1, channels].
    """

    weight: Tensor
    bias: Tensor | None
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    training: bool
    momentum: float = MOMENTUM
    shared: bool = True

    @classmethod
    def of(cls, norm: BNTT, steps: int, threshold: float) -> "NormView":
        """For neurons whose threshold is 1."""
        weight, bias = (
            part if part is None or threshold == 1 else part / threshold for part in (norm.weight, norm.bias)
        )
        assert weight is not None
        tables = weight.expand(steps, -1), None if bias is None else bias.expand(steps, -1)
        statistics = norm.running_mean, norm.running_var, norm.num_batches_tracked
        return cls(*tables, *statistics, norm.training, norm.momentum, norm.shared)

    @property
    def steps(self) -> int:
        return len(self.weight)

    def uses_batch(self, values_per_channel: int) -> bool:
        return self.training and values_per_channel > 1


Norm = BNTT | NormView
