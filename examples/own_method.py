"""Each client also learns from the global model's predictions, so that it does not forget the classes that it lacks.

fedspike run plugins=examples/own_method.py method.name=distil method.weight=0.5
"""

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from fedspike import plugin


@plugin.method("distil")
class Distil(plugin.Method):
    class Settings(plugin.Settings):
        weight: float = Field(1.0, ge=0)

    def begin(self, client: plugin.Client) -> None:
        self.teacher = client.frozen(client.received)

    def loss(self, client: plugin.Client, batch: plugin.Batch) -> Tensor:
        own, taught = batch.logits.mean(0), self.teacher(batch.images)
        gap = F.kl_div(own.log_softmax(1), taught.softmax(1), reduction="batchmean")
        client.metrics["gap"] = gap.item()
        return self.settings.weight * gap
