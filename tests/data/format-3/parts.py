"""A neuron and a surrogate with settings of their own."""

from fedspike import plugin


@plugin.neuron("leaky")
class Leaky(plugin.Neuron):
    class Settings(plugin.Settings):
        keep: float = 0.0

    def step(self, current, state):
        u = current if state is None else self.settings.keep * state + current
        spikes = self.spike(u - 1)
        return spikes, u - spikes.detach()


class Box(plugin.Settings):
    width: float = 0.0


@plugin.surrogate("box", Box)
def box(distance, settings):
    return (distance.abs() < settings.width / 2).float()
