"""What a network hands from one time step to the next, while it is fed one step at a time."""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Carry:
    """Layers take and keep their tensors in the order in which they run. Each has the batch as its first axis."""

    step: Tensor  # from 0
    held: Iterator[Tensor]  # nothing at the first step
    stretch: int = 0  # so many steps at once, for a network whose layers are all over time. 0 is a single step
    kept: list[Tensor] = field(default_factory=list)

    def take(self, like: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        held = next(self.held, None)
        return like.new_zeros(like.shape if shape is None else shape) if held is None else held

    def keep(self, *tensors: Tensor) -> None:
        self.kept += tensors


carried: ContextVar[Carry | None] = ContextVar("carried", default=None)


def carry_or_rest() -> Carry:
    """For a whole sequence, one that starts at rest and is then dropped."""
    return carried.get() or Carry(torch.tensor(0), iter(()))
