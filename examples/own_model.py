"""A small network from fedspike's fast layers.

fedspike run plugins=examples/own_model.py model.name=small
"""

from typing import Any

from fedspike import plugin
from fedspike.nn import Network


@plugin.model("small")
class Small(Network):
    def build(self) -> int:
        channels, height, width = self.image_shape
        self.first = self.conv(channels, 16, pool=True)
        self.second = self.conv(16, 32, pool=True)
        self.third = self.linear(32 * (height // 4) * (width // 4), 128)
        return 128

    def features(self, x: Any) -> Any:
        return self.third(self.second(self.first(x)))
