"""FedProx (Li et al. 2020, Federated Optimization in Heterogeneous Networks): the loss gains μ/2·‖w − received‖².

`train.proximal` adds the same term to any other method.
"""

from pydantic import Field
from torch import Tensor

from fedspike import plugin


@plugin.method("fedprox")
class FedProx(plugin.Method):
    class Settings(plugin.Settings):
        mu: float = Field(0.01, ge=0, le=1e30)

    def adjust(self, client: plugin.Client, gradients: dict[str, Tensor]) -> None:
        for name, weight in client.weights.items():
            gradients[name] = gradients[name].add(weight - client.received[name], alpha=self.settings.mu)
