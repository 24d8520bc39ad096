"""SDFIL's update noise: Δ += N(0, σ²), with σ = ε·mean|Δ| for each tensor (relative) or σ = ε (absolute).

It touches the weights alone: noise on running statistics wrecks a model. It is not differential privacy.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from fedspike.common.config.schema import Config, NoiseConfig
from fedspike.common.seeds import Draws
from fedspike.common.stages.stage import Stage, Turn
from fedspike.common.wire.update import Update


class Noise(NoiseConfig, Stage):
    @classmethod
    def of(cls, config: Config) -> Self | None:
        return cls(**dict(config.noise)) if config.noise.strength else None

    def seal(self, update: Update, turn: Turn) -> Update:
        rng = turn.secret("noise")
        return replace(update, delta={name: self.added(own, own, rng) for name, own in sorted(update.delta.items())})

    @np.errstate(all="ignore")
    def added(self, values: np.ndarray, delta: np.ndarray, rng: Draws) -> np.ndarray:
        """Values that tell of this Δ get as much noise for their size, so that they give it away no better."""
        size, of_delta = (np.abs(own).mean(dtype=np.float64) for own in (values, delta))
        unit = size if self.scale == "relative" else size / of_delta if of_delta else 1.0
        return values + np.float32(self.strength * unit) * rng.standard_normal(values.shape, np.float32)
