"""Each client measures how much training has changed its firing rate, and the sampler draws those it changed most.

fedspike run plugins=examples/method_and_sampler.py method.name=rate-change federation.sampler=most-changed
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

import fedspike
from fedspike import plugin


def firing_rate(client: plugin.Client, tensors: Mapping[str, Tensor]) -> Tensor:
    model = client.frozen(tensors)
    layers = (layer for samples, _ in client.batches() for layer in fedspike.record(model, samples).values())
    return torch.stack([layer.spikes.mean() for layer in layers]).mean()


@plugin.method("rate-change")
class RateChange(plugin.Method):
    def uploads(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"change": np.zeros((), np.float32)}

    def end(self, client: plugin.Client, delta: dict[str, Tensor]) -> None:
        before, after = (firing_rate(client, own) for own in (client.received, client.model.state_dict()))
        client.upload["change"] = (after - before).abs()

    def receive(self, round: plugin.Round, update: plugin.Upload) -> None:
        round.state[str(update.client)] = update.extras["change"]


@plugin.sampler("most-changed")
def most_changed(round: plugin.Round) -> list[int]:
    """Those who have not trained yet come first."""
    ranked = sorted(round.clients, key=lambda client: -round.method_state.get(str(client), np.inf))
    return ranked[: round.config.federation.per_round]
