"""SDFIL's information bottleneck on the last hidden layer. It exists only in training.

With s_t the layer's spikes, r their mean over time, h = a·r + b, and one η ~ N(0, 1) for each sample
and feature:

    gaussian      z_t = s_t + σ·η         σ = softplus(h) + 0.001      KL = ½(r² + σ² − 1) − log σ
    log-uniform   z_t = s_t·exp(α·η)      α = 0.001 + 0.7·sigmoid(h)   KL = −log(α/0.701)
    log-normal    the same z_t and α      KL = (α² + μ₀²)/2σ₀² − log(α/σ₀) − ½

Under the last two priors a silent feature (r = 0) costs nothing.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common.config.schema import LossConfig

FLOOR = 0.001
ALPHA_SPAN = 0.7


class Bottleneck(nn.Module):
    def __init__(self, features: int, config: LossConfig) -> None:
        super().__init__()
        self.config = config
        self.a = nn.Parameter(torch.zeros(features))
        self.b = nn.Parameter(torch.full((features,), -1.0))

    def forward(self, spikes: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        """Spikes [T, B, F] and η [B, F] give z [T, B, F] and each feature's KL [B, F]."""
        rate = spikes.mean(0)
        h = self.a * rate + self.b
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
