"""A client's optimiser, fresh for each round.

It calls torch's functional forms, because its classes import the compiler: two seconds in each new process.
"""

import functools
from collections.abc import Sequence, Set
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedspike.common.config.schema import TrainConfig

ADAM_BETAS, ADAM_EPS = (0.9, 0.999), 1e-8
QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5  # Muon's (Jordan et al. 2024)
WIDE = 2  # columns for each row, from which it pays to iterate on the Gram matrix
WORTH_HALVING = 2**22  # multiplications; torch takes longer to start a smaller product in bfloat16 than it saves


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


class Sparing:
    """The same optimiser, but without weight decay on the `spared` parameters."""

    def __init__(self, parameters: list[Tensor], config: TrainConfig, lr: float, spared: set[Tensor]) -> None:
        plain = config.model_copy(update={"weight_decay": 0.0})
        self.groups: list[tuple[list[int], Optimiser]] = []
        for wanted, settings in ((False, config), (True, plain)):
            if chosen := [index for index, weight in enumerate(parameters) if (weight in spared) == wanted]:
                self.groups.append((chosen, Optimiser([parameters[index] for index in chosen], settings, lr)))

    def step(self, gradients: list[Tensor]) -> None:
        for chosen, optimiser in self.groups:
            optimiser.step([gradients[index] for index in chosen])


class Muon:
    """Convolutions step along their orthogonalised Nesterov momentum, and the rest with Adam. Only `decaying` decay.

    torch's own Muon takes matrices alone, and computes in bfloat16, which many CPUs can only emulate.
    """

    def __init__(
        self,
        parameters: list[Tensor],
        config: TrainConfig,
        lr: float,
        decaying: Sequence[Tensor],
        temporal: Set[Tensor] = frozenset(),
        mixed: bool = False,
    ) -> None:
        self.parameters, self.config, self.lr, self.decaying = parameters, config, lr, decaying
        turned = (index for index, weight in enumerate(parameters) if weight.dim() == 4 or weight in temporal)
        self.momenta = {index: torch.zeros_like(parameters[index]) for index in turned}
        self.mixed = mixed and parameters[0].is_cpu
        plain = TrainConfig(optimiser="adam", weight_decay=0)
        self.adam = Optimiser(self._others(parameters), plain, lr * config.adam_share)

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        self.adam.step(self._others(gradients))
        for index, momentum in self.momenta.items():
            momentum.mul_(self.config.momentum).add_(gradients[index])
            ahead = gradients[index].add(momentum, alpha=self.config.momentum).flatten(1)
            halved = self.mixed and len(ahead) * ahead.numel() > WORTH_HALVING
            direction = orthogonalised(ahead.bfloat16() if halved else ahead)
            self.parameters[index].sub_(direction.view_as(momentum), alpha=self.lr)
        for weight in self.decaying:
            weight.mul_(1 - self.lr * self.config.weight_decay)

    def _others(self, tensors: list[Tensor]) -> list[Tensor]:
        return [tensor for index, tensor in enumerate(tensors) if index not in self.momenta]


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the tiniest singular values brought to between 0.6 and 1.3."""
    linear, cubic, quintic = QUINTIC
    matrix = matrix / (torch.linalg.matrix_norm(matrix) + 1e-12)
    if matrix.dtype != torch.bfloat16 and matrix.shape[1] > WIDE * len(matrix):
        return _whitening(matrix @ matrix.T) @ matrix
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def _whitening(gram: Tensor) -> Tensor:
    """The product of the iterations' factors, from the small Gram matrix alone. bfloat16 is too coarse for this."""
    linear, cubic, quintic = QUINTIC
    factors: list[Tensor] = []
    for _ in range(ITERATIONS):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(gram.addmm(gram, gram, beta=cubic, alpha=quintic))
        factors[-1].diagonal().add_(linear)
    return functools.reduce(torch.mm, factors)
