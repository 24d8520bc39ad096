"""VGG9: seven convolutions and two linear layers, spiking (with BNTT) or as the ANN baseline. VGG6 has four.

In the all-convolutional network, the readout gets each channel's mean over space in place of a hidden linear layer.
"""

from torch.nn import functional as F

from fedspike.common.plugins import register
from fedspike.common.snn.layers import BNTT, Conv, Dense, Spikes, Synapse, dense
from fedspike.common.snn.network import Network
from fedspike.common.snn.reference import currents_of


@register("model", "vgg9-bntt")
@register("model", "vgg9-ann")
@register("model", "vgg6-bntt")
@register("model", "allconv-bntt")
class VGG9(Network):
    def build(self) -> int:
        self.layout = self.spec.layout
        for number, conv in enumerate(self.layout.convs, start=1):
            self.add_module(f"conv{number}", Conv(conv.inputs, conv.outputs))
            self.add_module(f"bntt{number}", self._norm(conv.outputs))
        if not self.layout.hidden:
            return self.layout.convs[-1].outputs
        self.fc1 = Dense(self.layout.flat, self.layout.hidden)
        self.bntt_fc = self._norm(self.layout.hidden)
        return self.layout.hidden

    def features(self, x: Spikes) -> Spikes:
        for number, conv in enumerate(self.layout.convs, start=1):
            x = self._layer(x, getattr(self, f"conv{number}"), getattr(self, f"bntt{number}"), conv.pool)
        return self._layer(x, self.fc1, self.bntt_fc, pool=False) if self.layout.hidden else dense(x).mean((3, 4))

    def _compute(self, x: Spikes, synapse: Synapse, norm: BNTT, pool: bool) -> Spikes:
        if self.spec.architecture.spiking:
            return super()._compute(x, synapse, norm, pool)
        y = F.relu(norm(currents_of(dense(x), synapse)[0], 0))
        return (F.avg_pool2d(y, 2) if pool else y).unsqueeze(0)
