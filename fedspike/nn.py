"""What a model of your own is built from."""

from fedspike.common.snn.network import Network
from fedspike.common.snn.network import every_step as dense

__all__ = ["Network", "dense"]
