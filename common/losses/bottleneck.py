"""SDFIL's information bottleneck on the last hidden layer, or on every one. It exists only in training.

With s_t a layer's spikes, r their mean over time, h = a·r + b, and one η ~ N(0, 1) for each sample
and feature:

    gaussian      z_t = s_t + σ·η         σ = softplus(h) + 0.001      KL = ½(r² + σ² − 1) − log σ
    log-uniform   z_t = s_t·exp(α·η)      α = 0.001 + 0.7·sigmoid(h)   KL = −log(α/0.701)
    log-normal    the same z_t and α      KL = (α² + μ₀²)/2σ₀² − log(α/σ₀) − ½

Under the last two priors a silent feature (r = 0) costs nothing. The pixels of a convolution's channel share
its a and b, and their KL is averaged, so that a channel weighs as much as one feature of a linear layer.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common.config.schema import LossConfig
from fedspike.common.errors import InputError
from fedspike.common.snn.layers.records import Layer
from fedspike.common.snn.layers.spikes import Spikes, dense
from fedspike.common.snn.network import Network

FLOOR = 0.001
ALPHA_SPAN = 0.7


class Bottleneck(nn.Module):
    def __init__(self, features: int, config: LossConfig) -> None:
        super().__init__()
        self.config = config
        self.a = nn.Parameter(torch.zeros(features))
        self.b = nn.Parameter(torch.full((features,), -1.0))

    def forward(self, spikes: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        """Spikes [T, B, F, ...] and η [B, F, ...] give z like the spikes, and each neuron's KL like η."""
        rate = spikes.sum(0) / len(spikes)
        shape = -1, *[1] * (rate.dim() - 2)
        h = self.a.view(shape) * rate + self.b.view(shape)
        if self.config.prior == "gaussian":
            sigma = F.softplus(h) + FLOOR
            return spikes + sigma * eta, (rate**2 + sigma**2 - 1) / 2 - sigma.log()
        alpha = FLOOR + ALPHA_SPAN * h.sigmoid()
        if self.config.prior == "log-uniform":
            kl = -(alpha / (FLOOR + ALPHA_SPAN)).log()
        else:
            mean, std = self.config.prior_mean, self.config.prior_std
            kl = (alpha**2 + mean**2) / (2 * std**2) - (alpha / std).log() - 0.5
        return spikes * (alpha * eta).exp(), kl * (rate > 0)

    def sample(self, spikes: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """z, and the KL of a sample, on average."""
        z, kl = self(spikes, torch.randn(spikes.shape[1:], generator=generator, device=spikes.device))
        return z, kl.sum(1).mean()


class Head(Bottleneck):
    """The last hidden layer's bottleneck. With `loss.layers=all` it also holds those of the layers before it."""

    def __init__(self, network: Network, config: LossConfig) -> None:
        if network.fc2 is None:
            raise InputError(
                f"The model {network.spec.architecture.name} has its own readout, so there is no place for SDFIL's "
                "bottleneck. Set loss.name=ce, or put its hidden layers into a subclass of fedspike.nn.Network."
            )
        super().__init__(network.fc2.in_features, config)
        layers = network.hidden_records()[:-1] if config.layers == "all" else []
        self._names = [layer.name for layer in layers]
        self.earlier = nn.ModuleList(Bottleneck(layer.outputs, config) for layer in layers)

    def squeezed(self, generator: torch.Generator, found: list[Tensor], layer: Layer, spikes: Spikes) -> Spikes:
        """The earlier layers hand on z in place of their spikes. `found` collects their KL."""
        if layer.name not in self._names:
            return spikes
        bottleneck: Any = self.earlier[self._names.index(layer.name)]
        z, kl = bottleneck.sample(dense(spikes).to(self.a.dtype), generator)
        found.append(kl)
        return z
