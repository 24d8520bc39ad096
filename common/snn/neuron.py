"""The leaky integrate-and-fire neuron, in plain PyTorch.

u_t = leak·v_(t−1) + I_t        s_t = [u_t > 1]
v_t = u_t − s_t  (subtract)  or  u_t·(1 − s_t)  (zero),  with no gradient through s_t
ds/du := height·max(0, 1 − |u − 1|)  (triangle)  or  height/(1 + π²(u − 1)²)  (arctan)
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Neuron:
    leak: float | Tensor  # a tensor of one value, to learn it
    reset_to_zero: bool
    surrogate_height: float
    surrogate: Literal["triangle", "arctan"] = "triangle"

    @property
    def leak_value(self) -> float:
        return self.leak.item() if isinstance(self.leak, Tensor) else self.leak


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, neuron: Neuron) -> Tensor:
        ctx.save_for_backward(u)
        ctx.neuron = neuron
        return (u > 1).to(u.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (u,) = ctx.saved_tensors
        if ctx.neuron.surrogate == "arctan":
            return grad * ctx.neuron.surrogate_height / (1 + (math.pi * (u - 1)) ** 2), None
        return grad * ctx.neuron.surrogate_height * (1 - (u - 1).abs()).clamp(min=0), None


def lif_step(current: Tensor, v: Tensor, neuron: Neuron) -> tuple[Tensor, Tensor]:
    """One step: (I_t, v_(t−1)) to (s_t, v_t), all of one shape."""
    u = neuron.leak * v + current
    spikes = _Spike.apply(u, neuron)
    fired = spikes.detach()
    return spikes, u * (1 - fired) if neuron.reset_to_zero else u - fired
