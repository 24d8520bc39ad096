"""Cross-entropy with a price on the last layer's spikes.

fedspike run plugins=examples/own_loss.py loss.name=frugal
"""

from torch import Tensor
from torch.nn import functional as F

from fedspike import plugin


@plugin.loss("frugal")
def frugal(logits: Tensor, labels: Tensor, spikes: Tensor) -> Tensor:
    return F.cross_entropy(logits.mean(0), labels) + 3 * spikes.mean()
