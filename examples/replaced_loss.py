"""A method with a loss of its own: each class's logit is lowered by a margin that grows as the client holds less of it.

fedspike run plugins=examples/replaced_loss.py method.name=margins method.tau=2
"""

from torch import Tensor
from torch.nn import functional as F

from fedspike import plugin


@plugin.method("margins")
class Margins(plugin.Method):
    class Settings(plugin.Settings):
        tau: float = 1.0

    def begin(self, client: plugin.Client) -> None:
        counts = client.labels.bincount(minlength=len(client.model.classes))
        self.margins = self.settings.tau * (counts + 0.01) ** -0.25

    def whole_loss(self, client: plugin.Client, batch: plugin.Batch) -> Tensor:
        return F.cross_entropy(batch.logits.mean(0) - self.margins, batch.labels)
