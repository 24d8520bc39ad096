"""The leaky integrate-and-fire neuron, in plain PyTorch.

u_t = leak·v_(t−1) + I_t        s_t = [u_t > 1]
v_t = u_t − s_t  (subtract)  or  u_t·(1 − s_t)  (zero),  with no gradient through s_t
ds/du := height·max(0, 1 − |u − 1|)  (triangle)  or  height/(1 + π²(u − 1)²)  (arctan)

With another threshold θ, the same holds for u/θ, v/θ and I/θ.

A neuron that bursts fires once for each of the levels 1 … D that u_t exceeds, so s_t counts up to D spikes.
Its surrogate stays at its height from u = 1 to D, and falls off on both sides as above.
"""

import math
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from fedspike.common.errors import InputError

probe: ContextVar[list[tuple[Tensor, Tensor]] | None] = ContextVar("probe", default=None)  # collects each s_t and u_t


@dataclass(frozen=True)
class Neuron:
    leak: float | Tensor = 0.95  # a tensor of one value, to learn it
    reset_to_zero: bool = False
    surrogate_height: float = 1.0
    surrogate: Literal["triangle", "arctan"] = "triangle"
    threshold: float = 1.0
    burst: int = 1  # D

    def __post_init__(self) -> None:
        if self.surrogate not in ("triangle", "arctan"):
            raise InputError(f"A Neuron's surrogate is {self.surrogate!r}, but it must be triangle or arctan.")

    @property
    def leak_value(self) -> float:
        return self.leak.item() if isinstance(self.leak, Tensor) else self.leak


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, neuron: Neuron) -> Tensor:
        ctx.save_for_backward(u)
        ctx.neuron = neuron
        if neuron.burst == 1:
            return (u > 1).to(u.dtype)
        return torch.where(u > 1, (u.ceil() - 1).clamp(max=neuron.burst), 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (u,) = ctx.saved_tensors
        distance = u - (1 if ctx.neuron.burst == 1 else u.clamp(1, ctx.neuron.burst))
        if ctx.neuron.surrogate == "arctan":
            return grad * ctx.neuron.surrogate_height / (1 + (math.pi * distance) ** 2), None
        return grad * ctx.neuron.surrogate_height * (1 - distance.abs()).clamp(min=0), None


def lif_step(current: Tensor, v: Tensor, neuron: Neuron, raised: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """One step: (I_t, v_(t−1)) to (s_t, v_t), all of one shape. The threshold is 1 + `raised` times the usual."""
    u = neuron.leak * v + current
    z = u if neuron.threshold == 1 else u / neuron.threshold
    spikes = _Spike.apply(z if raised is None else z - raised, neuron)
    fired = spikes.detach()
    if (seen := probe.get()) is not None:
        seen.append((fired, u.detach()))
    if not neuron.reset_to_zero:
        return spikes, u.sub(fired, alpha=neuron.threshold)
    return spikes, u * (1 - (fired if neuron.burst == 1 else fired.sign()))
