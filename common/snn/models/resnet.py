"""A spiking ResNet whose blocks add their spikes to their input: SEW with ADD (Fang et al. 2021)."""

from fedspike.common.plugins import register
from fedspike.common.snn.layers.records import Conv, Linear, Record, Sum
from fedspike.common.snn.models.description import Description


def _stage(name: str, size: int) -> list[Record]:
    block = Conv(size, name=f"{name}.1"), Conv(size, name=f"{name}.2"), Sum(fed_by=(1, 3))
    return [Conv(size, name=f"{name}.0", pool="average"), *block]


@register("model", "sew-resnet")
class SEWResNet(Description):
    layers = (
        Conv(64, name="stages.0.0", pool="average"),
        *_stage("stages.1", 128),
        *_stage("stages.2", 256),
        Linear(512, name="fc1"),
    )
