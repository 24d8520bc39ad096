"""What a model of your own is built from."""

from fedspike.common.snn.network import Network
from fedspike.common.snn.network import every_step as dense
from fedspike.common.snn.neuron import Neuron, lif_step
from fedspike.common.snn.signal_nets import Conv1d, Recurrent

__all__ = ["Conv1d", "Network", "Neuron", "Recurrent", "dense", "lif_step"]
