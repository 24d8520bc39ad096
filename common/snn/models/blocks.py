"""fedspike's layers as modules, for a user's `build` and `features`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import nn

from fedspike.common.snn.layers.modules import Modules, modules_for
from fedspike.common.snn.layers.records import Layer, OverTime
from fedspike.common.snn.models.description import as_set
from fedspike.common.snn.models.signals import recurrent
from fedspike.common.snn.models.tracing import Symbol

if TYPE_CHECKING:
    from fedspike.common.snn.network import Network


class Block(nn.Module):
    def __init__(self, network: "Network", layer: Layer, inputs: int) -> None:
        super().__init__()
        self.record = replace(as_set(layer, network.spec), takes=(inputs,))
        self._parts = [place.rpartition(".")[2] for place in layer.places]
        for part, module in zip(self._parts, modules_for(self.record, network.spec), strict=True):
            setattr(self, part, module)
        self._called = network._called  # the network itself would become its child

    def take_name(self, name: str) -> None:
        synapse, norm, neuron = (f"{name}.{part}" for part in self._parts)
        self.record = replace(self.record, name=name, prefixes=(synapse, norm, neuron))

    def forward(self, x: Any) -> Any:
        if isinstance(x, Symbol):
            return x.through(self.record)
        return self._called(self.record, Modules(*(getattr(self, part) for part in self._parts)), x)


class Conv1d(Block):
    """A convolution over this step and earlier ones, one batch norm for all steps, and neurons."""

    def __init__(self, network: "Network", inputs: int, outputs: int, kernel: int = 3, dilation: int = 1) -> None:
        super().__init__(network, OverTime(outputs, kernel=kernel, dilation=dilation), inputs)


class Recurrent(Block):
    """The same with neurons that also hear each other, and whose threshold rises when they fire."""

    def __init__(self, network: "Network", inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__(network, recurrent(outputs, kernel, dilation), inputs)
