"""The leaky integrate-and-fire neuron, in plain PyTorch.

u_t = leak·v_(t−1) + I_t        s_t = [u_t > 1]
v_t = u_t − s_t  (subtract)  or  u_t·(1 − s_t)  (zero),  with no gradient through s_t
ds/du := height·surrogate(u − 1),  or a plug-in's surrogate(u − 1) as it is

With another threshold θ, the same holds for u/θ, v/θ and I/θ.

A neuron that bursts fires once for each of the levels 1 … D that u_t exceeds, so s_t counts up to D spikes.
Its surrogate stays at its peak from u = 1 to D, and falls off on both sides as above.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fedspike.common import plugins
from fedspike.common.config.parts import chosen
from fedspike.common.config.schema import SurrogateConfig


@dataclass(frozen=True)
class Neuron:
    leak: float | Tensor = 0.95  # a tensor of one value, to learn it
    reset_to_zero: bool = False
    surrogate_height: float = 1.0
    surrogate: str | SurrogateConfig = "triangle"  # a plug-in's comes with its settings, and only training needs it
    threshold: float = 1.0
    burst: int = 1  # D

    def __post_init__(self) -> None:
        if isinstance(self.surrogate, str):
            plugins.check("surrogate", self.surrogate)

    @property
    def leak_value(self) -> float:
        return self.leak.item() if isinstance(self.leak, Tensor) else self.leak


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, neuron: Neuron, level: int = 1) -> Tensor:
        ctx.save_for_backward(u)
        ctx.neuron, ctx.level = neuron, level
        if neuron.burst == 1:
            return (u > level).to(u.dtype)
        return torch.where(u > 1, (u.ceil() - 1).clamp(max=neuron.burst), 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (u,), neuron = ctx.saved_tensors, ctx.neuron
        distance = u - (ctx.level if neuron.burst == 1 else u.clamp(1, neuron.burst))
        if neuron.surrogate == "arctan":
            return grad * neuron.surrogate_height / (1 + (math.pi * distance) ** 2), None, None
        if neuron.surrogate == "triangle":
            return grad * neuron.surrogate_height * (1 - distance.abs()).clamp(min=0), None, None
        own = SurrogateConfig(name=neuron.surrogate) if isinstance(neuron.surrogate, str) else neuron.surrogate
        with plugins.blamed(f"The surrogate {own.name}"):
            return grad * chosen("surrogate", own)(distance), None, None


def spike(distance: Tensor, neuron: Neuron) -> Tensor:
    """1 above 0, with this neuron's surrogate."""
    return _Spike.apply(distance, neuron, 0)


def fired(u: Tensor, neuron: Neuron, raised: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """u_t to (s_t, v_t). The threshold is 1 + `raised` times the usual."""
    z = u if neuron.threshold == 1 else u / neuron.threshold
    spikes = _Spike.apply(z if raised is None else z - raised, neuron, 1)
    count = spikes.detach()
    if not neuron.reset_to_zero:
        return spikes, u.sub(count, alpha=neuron.threshold)
    return spikes, u * (1 - (count if neuron.burst == 1 else count.sign()))


def lif_step(current: Tensor, v: Tensor, neuron: Neuron, raised: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """One step: (I_t, v_(t−1)) to (s_t, v_t), all of one shape."""
    return fired(neuron.leak * v + current, neuron, raised)
