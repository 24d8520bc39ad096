"""VGG9 and VGG6, and a network whose readout gets each channel's mean in place of a hidden linear layer."""

from fedspike.common.plugins import register
from fedspike.common.snn.layers.records import Conv, Linear, MeanOverSpace, Record
from fedspike.common.snn.models.description import Description, numbered

HIDDEN = Linear(1024, name="fc1", prefixes=("fc1", "bntt_fc", "neuron_fc"))


def _convs(*sizes: int, pool_after: tuple[int, ...]) -> list[Record]:
    convs = [Conv(size, pool="average" if number in pool_after else None) for number, size in enumerate(sizes, start=1)]
    return numbered(convs, "bntt", "neuron")


@register("model", "vgg9-bntt")
@register("model", "vgg9-ann")
class VGG9(Description):
    layers = (*_convs(64, 64, 128, 128, 256, 256, 256, pool_after=(2, 4, 7)), HIDDEN)


@register("model", "vgg6-bntt")
class VGG6(Description):
    layers = (*_convs(128, 256, 256, 512, pool_after=(1, 2, 4)), HIDDEN)


@register("model", "allconv-bntt")
class AllConv(Description):
    layers = (*_convs(128, 256, 256, 512, 512, pool_after=(1, 2, 4)), MeanOverSpace())
