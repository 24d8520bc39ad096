"""What a model of your own is built from."""

from fedspike.common.snn.layers.lif import Neuron, lif_step
from fedspike.common.snn.models.blocks import Conv1d, Recurrent
from fedspike.common.snn.network import Network
from fedspike.common.snn.network import every_step as dense

__all__ = ["Conv1d", "Network", "Neuron", "Recurrent", "dense", "lif_step"]
