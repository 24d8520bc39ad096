"""A spiking ResNet whose blocks add their spikes to their input: SEW with ADD (Fang et al. 2021)."""

from torch import nn

from fedspike.common.plugins import register
from fedspike.common.snn.layers import Spikes, dense
from fedspike.common.snn.network import Network

STEM, STAGES, HIDDEN = 64, (128, 256), 512  # at a width of 1


@register("model", "sew-resnet")
class SEWResNet(Network):
    """The stem and each stage begin with a convolution and a pool. A stage then has one block of two convolutions."""

    def build(self) -> int:
        channels, height, width = self.spec.frame
        *sizes, hidden = (max(1, round(size * self.width)) for size in (STEM, *STAGES, HIDDEN))
        self.stages = nn.ModuleList()
        for number, size in enumerate(sizes):
            pool = min(height, width) >= 2
            block = (self.conv(size, size) for _ in range(2 if number else 0))
            self.stages.append(nn.Sequential(self.conv(channels, size, pool), *block))
            channels, height, width = size, height >> pool, width >> pool
        self.fc1 = self.linear(channels * height * width, hidden)
        return hidden

    def features(self, x: Spikes) -> Spikes:
        for stage in self.stages:
            entry, *block = stage.children()
            x = entry(x)
            if block:
                x = dense(block[1](block[0](x))) + dense(x)
        return self.fc1(x)
