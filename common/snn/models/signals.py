"""The networks for signals."""

from fedspike.common.plugins import register
from fedspike.common.snn.layers.records import OverTime
from fedspike.common.snn.models.description import Description


def recurrent(outputs: int, kernel: int, dilation: int = 1, name: str = "") -> OverTime:
    prefixes = f"{name}.synapse", f"{name}.norm", f"{name}.adaptation"
    return OverTime(
        outputs, name=name, kernel=kernel, dilation=dilation, recurrent=True, neuron="adaptive", prefixes=prefixes
    )


@register("model", "conv1d")
class ConvNet(Description):
    layers = tuple(OverTime(256, name=f"layer{index + 1}", kernel=3, dilation=2**index) for index in range(4))


@register("model", "recurrent")
class RecurrentNet(Description):
    layers = recurrent(256, kernel=3, name="layer1"), recurrent(256, kernel=1, name="layer2")
