"""A client's optimiser, fresh for each round.

It calls torch's functional forms, because its classes import the compiler: two seconds in each new process.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedspike.common.config.schema import TrainConfig

ADAM_BETAS, ADAM_EPS = (0.9, 0.999), 1e-8


class Optimiser:
    def __init__(self, parameters: list[Tensor], config: TrainConfig, lr: float) -> None:
        self.parameters, self.config = parameters, config
        self.shared: dict[str, Any] = {"fused": True, "lr": lr, "weight_decay": config.weight_decay, "maximize": False}
        self.momenta: list[Tensor | None] = [None] * len(parameters)
        if config.optimiser == "adam":
            self.means, self.squares = ([torch.zeros_like(weight) for weight in parameters] for _ in ADAM_BETAS)
            self.steps = [weight.new_zeros(()) for weight in parameters]

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        settings: dict[str, Any]
        if self.config.optimiser == "adam":
            settings = {"amsgrad": False, "beta1": ADAM_BETAS[0], "beta2": ADAM_BETAS[1], "eps": ADAM_EPS}
            adam(self.parameters, gradients, self.means, self.squares, [], self.steps, **settings, **self.shared)
        else:
            settings = {"momentum": self.config.momentum, "dampening": 0.0, "nesterov": False}
            sgd(self.parameters, gradients, self.momenta, **settings, **self.shared)
