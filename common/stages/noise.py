"""SDFIL's update noise: Δ += N(0, σ²), with σ = ε·mean|Δ| for each tensor (relative) or σ = ε (absolute).

It touches the weights alone: noise on running statistics wrecks a model. It is not differential privacy.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedspike.common.config.schema import NoiseConfig
from fedspike.common.seeds import Draws
from fedspike.common.wire.update import Update


@dataclass(frozen=True)
class GaussianNoise:
    config: NoiseConfig

    @np.errstate(all="ignore")
    def __call__(self, update: Update, rng: Draws) -> Update:
        noisy = {}
        for name, delta in sorted(update.delta.items()):
            unit = np.abs(delta).mean(dtype=np.float64) if self.config.scale == "relative" else 1.0
            deviation = np.float32(self.config.strength * unit)
            noisy[name] = delta + deviation * rng.standard_normal(delta.shape, np.float32)
        return replace(update, delta=noisy)

    @np.errstate(all="ignore")
    def like(self, values: np.ndarray, delta: np.ndarray, rng: Draws) -> np.ndarray:
        """Values that tell of this Δ, with as much noise for their size, so that they give it away no better."""
        size, of_delta = (np.abs(own).mean(dtype=np.float64) for own in (values, delta))
        unit = size / of_delta if self.config.scale == "absolute" and of_delta else size
        return values + np.float32(self.config.strength * unit) * rng.standard_normal(values.shape, np.float32)
