"""The networks for signals, and the layers that they are built from."""

import math
from collections.abc import Callable
from functools import partial

from torch import nn

from fedspike.common.config.schema import FIRST_SHIFT
from fedspike.common.plugins import register
from fedspike.common.snn.engines import sequence_layer
from fedspike.common.snn.layers import Spikes, Temporal, TimeNorm, dense
from fedspike.common.snn.network import Network
from fedspike.common.snn.sequence import Adaptation

KERNEL, DILATIONS = 3, (1, 2, 4, 8)


class Conv1d(nn.Module):
    """A convolution over this step and earlier ones, one batch norm for all steps, and neurons."""

    recurrent = False

    def __init__(self, network: Network, inputs: int, outputs: int, kernel: int = KERNEL, dilation: int = 1) -> None:
        super().__init__()
        arch = network.spec.architecture
        self.synapse = Temporal(inputs, outputs, kernel, dilation, self.recurrent)
        self.norm = TimeNorm(arch.steps, outputs, FIRST_SHIFT if arch.shift else None)
        self.adaptation = Adaptation(outputs) if self.recurrent else None
        self.through: Callable[..., Spikes] = partial(self._through, network)  # a module would become its child

    def forward(self, x: Spikes) -> Spikes:
        return self.through(x)

    def _through(self, network: Network, x: Spikes) -> Spikes:
        loop = None if self.adaptation is None else self.adaptation.of(self.synapse.feedback)

        def fire(arriving: Spikes, _: object) -> Spikes:
            flat = dense(arriving).flatten(2)
            flat = flat.expand(network._steps_at_hand, -1, -1) if len(flat) == 1 else flat
            return sequence_layer(flat, self.synapse, self.norm, network.neuron, loop, network.engine)

        return network._through(x, self.synapse, fire)


class Recurrent(Conv1d):
    """The same with neurons that also hear each other, and whose threshold rises when they fire."""

    recurrent = True

    def __init__(self, network: Network, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__(network, inputs, outputs, kernel, dilation)


class _Stack(Network):
    def build(self) -> int:
        size = self.spec.neurons
        for number, layer in enumerate(self.stack(math.prod(self.spec.frame), size), start=1):
            self.add_module(f"layer{number}", layer)
        return size

    def stack(self, inputs: int, size: int) -> list[Conv1d]:
        raise NotImplementedError

    def features(self, x: Spikes) -> Spikes:
        for layer in self.children():
            x = layer(x) if isinstance(layer, Conv1d) else x
        return x


@register("model", "conv1d")
class ConvNet(_Stack):
    def stack(self, inputs: int, size: int) -> list[Conv1d]:
        return [Conv1d(self, size if index else inputs, size, KERNEL, gap) for index, gap in enumerate(DILATIONS)]


@register("model", "recurrent")
class RecurrentNet(_Stack):
    def stack(self, inputs: int, size: int) -> list[Conv1d]:
        return [Recurrent(self, inputs, size, KERNEL), Recurrent(self, size, size)]
