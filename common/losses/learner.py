"""A network with its loss: CE, AOT's, the last step's or a user's, each with or without β·KL.

Its tensors are what is federated.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common import plugins
from fedspike.common.config.schema import PREDICTIONS, LossConfig
from fedspike.common.losses.bottleneck import Head
from fedspike.common.snn.networks import make_network
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.tensors import ModelState, load_state, state_of

HEAD = "bottleneck."


class Loss(NamedTuple):
    total: Tensor
    cross_entropy: Tensor
    kl: Tensor  # before β; zero without a bottleneck


class Learner(nn.Module):
    def __init__(self, spec: ModelSpec, config: LossConfig, engine: str = "auto", low_memory: bool = False) -> None:
        super().__init__()
        self.config = config
        self.network = make_network(spec, engine, low_memory)
        self.head = Head(self.network, config) if config.has_bottleneck else None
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
        config = self.config
        with self.network.masks_of_pass(images, generator):
            z, kl = self._hidden(images, generator)
            each_step = config.per_step or self.own_loss or config.name in PREDICTIONS
            logits = self.network.read_out_steps(z, mean=not each_step)
        if logit_shift is not None:
            logits = logits + logit_shift
        targets = soft_labels(labels, logits.shape[2], config.label_noise, generator)
        log_p = (logits[-1:] if config.name == "last-step" else logits).log_softmax(2)
        cross_entropy = -(targets * log_p).sum(2).mean()
        penalty = config.beta * kl
        if self.own_loss:
            return Loss(self.own_loss(logits, labels, z) + penalty, cross_entropy, kl)
        if config.name in PREDICTIONS and config.error == "mse":  # a mean over classes, so β is shared out alike
            return Loss((log_p.exp() - targets).square().mean() + penalty / logits.shape[2], cross_entropy, kl)
        return Loss(cross_entropy + penalty, cross_entropy, kl)

    def _hidden(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """What the readout gets, back from 16 bits in mixed precision; and the KL of all bottlenecks."""
        if not self.head:
            return self.network.hidden(images, generator).to(images.dtype), images.new_zeros(())
        with self.head.inside(self.network, generator) as earlier:
            spikes = self.network.hidden(images, generator).to(images.dtype)
        z, kl = self.head.sample(spikes, generator)
        return z, sum(earlier, kl)


def soft_labels(labels: Tensor, classes: int, noise: float, generator: torch.Generator) -> Tensor:
    """One-hot rows whose zeros become |N(0, noise²)|, scaled to sum to 1 again."""
    targets = F.one_hot(labels, classes).float()
    if noise:
        targets += (1 - targets) * noise * torch.randn(targets.shape, generator=generator, device=labels.device).abs()
        targets /= targets.sum(1, keepdim=True)
    return targets


def label_share_shift(labels: Tensor, classes: int, shown: Tensor | None = None) -> Tensor:
    """log((count_c + 0.1)/n): with a client's skew added to the logits, the weights need not learn it.

    A sample counts as often as an epoch shows it.
    """
    return ((torch.bincount(labels, shown, minlength=classes) + 0.1) / len(labels)).log()
