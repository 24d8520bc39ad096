"""The modules that hold a layer's weights. An engine computes with them."""

from typing import Any

import torch
from torch import Tensor, nn

DAMPING = 0.3  # R over its stored weights. No norm follows R, so at the others' rate it would soon drown the input


class _Blank:
    weight: Any

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)  # torch's default would draw from the global generator


class Conv(_Blank, nn.Conv2d):
    """Padded, no bias."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)


class Dense(_Blank, nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)


class Temporal(_Blank, nn.Conv1d):
    """Over this step and earlier ones. `feedback` has the weights among a recurrent layer's own neurons."""

    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int, recurrent: bool) -> None:
        super().__init__(inputs, outputs, kernel, dilation=dilation, bias=False)
        self.reach = (kernel - 1) * dilation  # steps back
        if recurrent:
            self.feedback = nn.Parameter(torch.zeros(outputs, outputs))


class Thinned(nn.Module):
    """A linear map with other weights at each step, [T, outputs, inputs]: what DropConnect leaves of a `Dense`."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.mT


Weighted = Conv | Dense | Temporal
Synapse = Weighted | Thinned


def feedback_of(synapse: Any) -> Tensor | None:
    """R, of a recurrent layer."""
    return DAMPING * synapse.feedback if hasattr(synapse, "feedback") else None
