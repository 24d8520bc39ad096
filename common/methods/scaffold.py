"""SCAFFOLD (Karimireddy et al. 2020, Stochastic Controlled Averaging for Federated Learning).

    each step         g ← g + c − c_k
    after training    c_k ← the mean of the round's uncorrected gradients, and its change is uploaded
    server            c ← c + Σ Δc_k / K

With plain SGD that mean is the paper's option II, c_k − c + (x − y)/(steps·rate). Unlike that formula, it also holds
with momentum, Adam and Muon.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from fedspike import plugin


@plugin.method("scaffold")
class Scaffold(plugin.Method):
    remembers = True

    def uploads(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return weights

    def send(self, round: plugin.Round) -> dict[str, np.ndarray]:
        return round.state

    def begin(self, client: plugin.Client) -> None:
        self.correction = {name: client.extras.get(name, 0) - client.state.get(name, 0) for name in client.weights}
        self.sums = {name: torch.zeros_like(weight) for name, weight in client.weights.items()}
        self.steps = 0

    def adjust(self, client: plugin.Client, gradients: dict[str, Tensor]) -> None:
        self.steps += 1
        for name, gradient in gradients.items():
            self.sums[name] += gradient
            gradients[name] = gradient + self.correction[name]

    def end(self, client: plugin.Client, delta: Mapping[str, Tensor]) -> None:
        for name in delta:
            control = self.sums.get(name, 0 * delta[name]) / self.steps  # a tied weight's second name has no gradient
            client.upload[name] = control - client.state.get(name, 0)
            client.state[name] = control

    def receive(self, round: plugin.Round, update: plugin.Upload) -> None:
        for name, change in update.extras.items():
            round.state[name] = round.state.get(name, 0) + change / round.config.federation.clients
