"""AOT-SNN's networks: blocks of convolution, batch norm and PLIF neurons, two max pools, and two linear layers."""

from dataclasses import replace

from fedspike.common.plugins import register
from fedspike.common.snn.layers.records import Conv, Linear, Record
from fedspike.common.snn.models.description import READOUT, Description, numbered


def _layers(channels: int, blocks: int) -> list[Record]:
    block = Conv(channels, norm="warming", neuron="plif")
    module = [block] * (blocks - 1) + [replace(block, pool="max")]
    hidden = Linear(2048, name="fc1", norm=None, neuron="plif", prefixes=("fc1", "", "plif_fc"))
    return [*numbered(2 * module, "bn", "plif"), hidden]


@register("model", "plif-mnist")
class PLIFMNIST(Description):
    layers = _layers(128, blocks=1)
    readout = replace(READOUT, neuron="integrator")
    surrogate = "arctan"


@register("model", "plif-cifar")
class PLIFCIFAR(PLIFMNIST):
    layers = _layers(256, blocks=3)
