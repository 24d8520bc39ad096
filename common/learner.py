"""A network with its loss: CE + β·KL for SDFIL, CE alone, or a user's. Its tensors are what is federated."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common import plugins
from fedspike.common.bottleneck import Bottleneck
from fedspike.common.config.schema import LossConfig
from fedspike.common.snn.networks import make_network
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.tensors import ModelState, load_state, state_of

HEAD = "bottleneck."


class Loss(NamedTuple):
    total: Tensor
    cross_entropy: Tensor


class Learner(nn.Module):
    def __init__(self, spec: ModelSpec, config: LossConfig, engine: str = "auto", low_memory: bool = False) -> None:
        super().__init__()
        self.config = config
        self.network = make_network(spec, engine, low_memory)
        self.head = Bottleneck(self.network.fc2.in_features, config) if config.name == "sdfil" else None
        self.own_loss = plugins.find("loss", config.name)

    def export(self) -> ModelState:
        network = state_of(self.network)
        head = state_of(self.head, HEAD).weights if self.head else {}
        return ModelState(network.weights | head, network.statistics)

    def restore(self, state: ModelState) -> None:
        load_state(self.network, state)
        if self.head:
            load_state(self.head, state, HEAD)

    def forward(
        self, images: Tensor, labels: Tensor, generator: torch.Generator, logit_shift: Tensor | None = None
    ) -> Loss:
        z = self.network.hidden(images, generator).to(images.dtype)  # from 16 bits, in mixed precision
        penalty = z.new_zeros(())
        if self.head:
            z, kl = self.head(z, torch.randn(z.shape[1:], generator=generator, device=z.device))
            penalty = self.config.beta * kl.sum(1).mean()
        logits = self.network.fc2(z if self.config.per_step or self.own_loss else z.mean(0, keepdim=True))
        if logit_shift is not None:
            logits = logits + logit_shift
        targets = soft_labels(labels, logits.shape[2], self.config.label_noise, generator)
        cross_entropy = -(targets * logits.log_softmax(2)).sum(2).mean()
        if self.own_loss:
            return Loss(self.own_loss(logits, labels, z), cross_entropy)
        return Loss(cross_entropy + penalty, cross_entropy)


def soft_labels(labels: Tensor, classes: int, noise: float, generator: torch.Generator) -> Tensor:
    """One-hot rows whose zeros become |N(0, noise²)|, scaled to sum to 1 again."""
    targets = F.one_hot(labels, classes).float()
    if noise:
        targets += (1 - targets) * noise * torch.randn(targets.shape, generator=generator, device=labels.device).abs()
        targets /= targets.sum(1, keepdim=True)
    return targets


def label_share_shift(labels: Tensor, classes: int) -> Tensor:
    """log((count_c + 0.1)/n): with a client's skew added to the logits, the weights need not learn it."""
    return ((torch.bincount(labels, minlength=classes) + 0.1) / len(labels)).log()
