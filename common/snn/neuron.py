"""The leaky integrate-and-fire neuron, in plain PyTorch.

u_t = leak·v_(t−1) + I_t        s_t = [u_t > 1]
v_t = u_t − s_t  (subtract)  or  u_t·(1 − s_t)  (zero),  with no gradient through s_t
ds/du := height·max(0, 1 − |u − 1|)
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Neuron:
    leak: float
    reset_to_zero: bool
    surrogate_height: float


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, height: float) -> Tensor:
        ctx.save_for_backward(u)
        ctx.height = height
        return (u > 1).to(u.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (u,) = ctx.saved_tensors
        return grad * ctx.height * (1 - (u - 1).abs()).clamp(min=0), None


def lif_step(current: Tensor, v: Tensor, neuron: Neuron) -> tuple[Tensor, Tensor]:
    """One step: (I_t, v_(t−1)) to (s_t, v_t), all of one shape."""
    u = neuron.leak * v + current
    spikes = _Spike.apply(u, neuron.surrogate_height)
    fired = spikes.detach()
    return spikes, u * (1 - fired) if neuron.reset_to_zero else u - fired
