"""MOON (Li, He and Song 2021, Model-Contrastive Federated Learning), without a projection head.

    loss += −μ·log( exp(cos(z, z_global)/τ) / (exp(cos(z, z_global)/τ) + exp(cos(z, z_previous)/τ)) )

z is the last hidden layer's spike rate for an image: under the model being trained, the global model, and the model
with which this client ended its previous round. In a client's first round there is none, and so no term.
"""

from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from fedspike import plugin


@plugin.method("moon")
class Moon(plugin.Method):
    class Settings(plugin.Settings):
        mu: float = Field(1.0, ge=0, le=1e6)
        temperature: float = Field(0.5, ge=1e-3, le=1e3)

    remembers = True

    def begin(self, client: plugin.Client) -> None:
        self.others = [client.frozen(client.received), client.frozen(client.state)] if client.state else []
        self.terms: list[Tensor] = []

    def loss(self, client: plugin.Client, batch: plugin.Batch) -> Tensor | None:
        if not self.others:
            return None
        own = batch.features.mean(0)
        with torch.no_grad():
            others = torch.stack([model.hidden(batch.images).mean(0) for model in self.others])
        # The length of a silent sample's z counts as 0.01, or its gradient would be enormous.
        similarities = F.cosine_similarity(own, others, dim=2, eps=1e-2) / self.settings.temperature
        term = -similarities.log_softmax(0)[0].mean()
        self.terms.append(term.detach())
        return self.settings.mu * term

    def end(self, client: plugin.Client, delta: Mapping[str, Tensor]) -> None:
        client.state = client.model.state_dict()
        if self.terms:
            client.metrics["contrast"] = torch.stack(self.terms).mean().item()
