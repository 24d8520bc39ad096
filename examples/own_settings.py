"""A network and a loss with settings of their own, which are checked like any key, and which a sweep can vary.

fedspike run plugins=examples/own_settings.py model.name=stack model.depth=3 loss.name=focal loss.gamma=1
"""

from typing import Any

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike import plugin
from fedspike.nn import Network


@plugin.model("stack")
class Stack(Network):
    class Settings(plugin.Settings):
        depth: int = Field(default=2, ge=1, le=8)

    def build(self) -> int:
        channels, height, width = self.image_shape
        deeper = (self.conv(16, 16) for _ in range(self.settings.depth - 1))
        last = self.linear(16 * (height // 2) * (width // 2), 64)
        self.stack = nn.Sequential(self.conv(channels, 16, pool=True), *deeper, last)
        return 64

    def features(self, x: Any) -> Any:
        return self.stack(x)


class Focal(plugin.Settings):
    gamma: float = Field(default=2.0, ge=0)


@plugin.loss("focal", Focal)
def focal(logits: Tensor, labels: Tensor, spikes: Tensor, settings: Focal) -> Tensor:
    """Samples that are already right count less."""
    each = F.cross_entropy(logits.mean(0), labels, reduction="none")
    return ((1 - (-each).exp()).clamp(min=1e-6) ** settings.gamma * each).mean()
