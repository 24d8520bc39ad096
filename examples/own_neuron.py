"""A neuron that tires as it fires, and a surrogate gradient. Either goes into any network.

fedspike run plugins=examples/own_neuron.py neuron.name=tired neuron.rise=0.3 surrogate.name=box surrogate.width=1.5
"""

from typing import Any

from torch import Tensor

from fedspike import plugin


@plugin.neuron("tired")
class Tired(plugin.Neuron):
    class Settings(plugin.Settings):
        rise: float = 0.1

    def step(self, current: Tensor, state: Any) -> tuple[Tensor, Any]:
        v, tiredness = state or (0, 0)
        u = 0.9 * v + current
        spikes = self.spike(u - 1 - tiredness)
        return spikes, (u - spikes.detach(), 0.9 * tiredness + self.settings.rise * spikes)


class Box(plugin.Settings):
    width: float = 1.0


@plugin.surrogate("box", Box)
def box(distance: Tensor, settings: Box) -> Tensor:
    return (distance.abs() < settings.width / 2).float()
