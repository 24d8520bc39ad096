"""A causal convolution over time, as one matrix product for each tap, on shifted views of the input."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.snn.layers import Temporal


def convolved(x: Tensor, synapse: Temporal, spare: int) -> Tensor:
    """From [B, T, inputs] to [B, T, outputs + spare]."""
    weight = F.pad(synapse.weight, (0, 0, 0, 0, 0, spare)) if spare else synapse.weight
    return _Taps.apply(x.contiguous(), weight, synapse.dilation[0])


class _Taps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, dilation: int) -> Tensor:
        taps = weight.permute(2, 1, 0).contiguous()
        lags = {tap: (len(taps) - 1 - tap) * dilation for tap in range(len(taps) - 1)}
        ctx.lags, out = {tap: lag for tap, lag in lags.items() if lag < x.shape[1]}, x @ taps[-1]
        for tap, lag in ctx.lags.items():
            out[:, lag:].baddbmm_(x[:, :-lag], taps[tap].expand(len(x), -1, -1))
        ctx.save_for_backward(x, taps)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (x, taps), grad = ctx.saved_tensors, grad.contiguous()
        of_x, of_taps = grad @ taps[-1].T if ctx.needs_input_grad[0] else None, torch.zeros_like(taps)
        rows, gradients = x.flatten(0, 1), grad.flatten(0, 1)
        torch.mm(rows.T, gradients, out=of_taps[-1])
        for tap, lag in ctx.lags.items():
            if of_x is not None:
                of_x[:, :-lag].baddbmm_(grad[:, lag:], taps[tap].T.expand(len(x), -1, -1))
            # All samples as one long line, less the pairs that join the end of one to the start of the next.
            torch.mm(rows[:-lag].T, gradients[lag:], out=of_taps[tap])
            of_taps[tap].addmm_(x[:-1, -lag:].flatten(0, 1).T, grad[1:, :lag].flatten(0, 1), alpha=-1)
        return of_x, of_taps.permute(2, 1, 0).contiguous(), None
