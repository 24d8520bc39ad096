"""Hidden layers from snnTorch. As a `Network`, they get fedspike's input coding, readout and bottleneck.

fedspike run plugins=examples/with_snntorch.py model.name=snntorch model.timesteps=4
"""

import math
from typing import Any

import snntorch
import torch
from torch import Tensor, nn

from fedspike import plugin
from fedspike.nn import Network, dense


@plugin.model("snntorch")
class WithSnnTorch(Network):
    def build(self) -> int:
        self.synapses = nn.Linear(math.prod(self.image_shape), 256)
        self.neurons = snntorch.Leaky(beta=0.9, learn_beta=True)
        return 256

    def features(self, x: Any) -> Tensor:
        spikes, potential = [], self.neurons.reset_mem()  # each call starts at rest
        for current in self.synapses(dense(x).flatten(2)):
            fired, potential = self.neurons(current, potential)
            spikes.append(fired)
        return torch.stack(spikes)
