"""What a model of your own is built from."""

from fedspike.common.snn.layers import dense
from fedspike.common.snn.network import Network

__all__ = ["Network", "dense"]
