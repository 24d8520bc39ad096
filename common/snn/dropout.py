"""The dropout masks of one pass, drawn afresh for each layer and step.

In training they come from the client's generator. In eval mode they are keyed by the model's seed, the pass, the
layer and the image's content, so that a prediction repeats whatever shares its batch. DropConnect's masks are as
large as the weights, so all images share them.
"""

import itertools
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fedspike.common.snn.carry import carried
from fedspike.common.snn.encoders import draws_for, supplied
from fedspike.common.snn.layers import Conv, Dense, Spikes, Synapse, Thinned, Weighted, dense
from fedspike.common.snn.spec import ModelSpec


@dataclass
class Masks:
    spec: ModelSpec
    generator: torch.Generator | None
    keys: list[bytes] | None  # of the images, in eval mode
    turn: int = 0  # which pass this is
    _layers: "itertools.count[int]" = field(default_factory=itertools.count)

    def thin(self, x: Spikes, synapse: Weighted) -> tuple[Spikes, Spikes, Synapse]:
        """The spikes that arrive, the same scaled to make up for the rest, and the synapse to use."""
        arch, layer = self.spec.architecture, next(self._layers)
        if not isinstance(synapse, Dense) and (arch.dropout_before == "linear" or not layer):
            return x, x, synapse
        if arch.dropout_of == "connections":
            kept = self._kept(synapse.weight[None], layer, self.keys and [b""])
            return x, x, Thinned(synapse.weight * kept[:, 0] / (1 - arch.dropout))
        values = dense(x) if isinstance(synapse, Conv) else dense(x).flatten(2)
        arriving = values * self._kept(values[0], layer, self.keys)
        return arriving, arriving / (1 - arch.dropout), synapse

    def _kept(self, like: Tensor, layer: int, keys: list[bytes] | None) -> Tensor:
        arch = self.spec.architecture
        if source := supplied.get():
            return (source(f"dropout {layer}", self.turn, like) >= arch.dropout).to(like.dtype)
        if keys:
            first, end = (int(carry.step), int(carry.step) + 1) if (carry := carried.get()) else (0, arch.steps)
            draws = draws_for(keys, end, like.shape[1:], self.spec.seed, f"dropout {layer}", self.turn)
            return draws[first:].ge_(arch.dropout).to(like)
        count = arch.steps * like.numel()  # 16 bits each, four from a draw: torch.rand would take a tenth of a step
        bits = torch.empty(-(-count // 4), dtype=torch.int64, device=like.device)
        levels = bits.random_(-(2**63), None, generator=self.generator).view(torch.int16)[:count]
        return (levels >= int(2**16 * arch.dropout) - 2**15).view(arch.steps, *like.shape).to(like.dtype)
