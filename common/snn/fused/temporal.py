"""A causal convolution over time as one matrix product, of each step's taps side by side. So is each gradient."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.snn import mixed
from fedspike.common.snn.fused.amx import store_halved
from fedspike.common.snn.fused.simd import LANES, full, load, store
from fedspike.common.snn.fused.support import empty, kernel
from fedspike.common.snn.layers import Temporal


def convolved(x: Tensor, synapse: Temporal) -> Tensor:
    """From [B, T, inputs] to [B, T, outputs], with the outputs in whole vectors."""
    inputs, outputs = (-size % LANES for size in (x.shape[2], len(synapse.weight)))
    weight = F.pad(synapse.weight, (0, 0, 0, inputs, 0, outputs)) if inputs or outputs else synapse.weight
    return _Taps.apply(F.pad(x, (0, inputs)) if inputs else x, weight, synapse.dilation[0])


class _Taps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, dilation: int) -> Tensor:
        ctx.lags, ctx.halved = dilation * np.arange(weight.shape[2])[::-1], mixed.in_use.get()
        taps = _side_by_side(x, ctx.lags, ctx.halved)
        ctx.save_for_backward(taps, weight := weight.to(taps.dtype))
        return (taps @ weight.permute(2, 1, 0).flatten(0, 1)).float().view(*x.shape[:2], -1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (taps, weight), of_x = ctx.saved_tensors, None
        outputs, inputs, _ = weight.shape
        later = _side_by_side(grad, -ctx.lags if ctx.needs_input_grad[0] else ctx.lags[-1:], ctx.halved)
        if ctx.needs_input_grad[0]:
            of_x = (later @ weight.permute(2, 0, 1).flatten(0, 1)).float().view(*grad.shape[:2], inputs)
        of_weight = (taps.T @ later[:, -outputs:]).view(-1, inputs, outputs).permute(2, 1, 0)
        return of_x, of_weight.contiguous().float(), None


def _side_by_side(x: Tensor, lags: ndarray, halved: bool) -> Tensor:
    """[B·T, lags·C]: each step with those so much earlier, or zeros."""
    out = empty(len(x) * x.shape[1], len(lags) * x.shape[2] >> halved)
    _gather(x.contiguous().numpy(), np.ascontiguousarray(lags), halved, out)
    return torch.from_numpy(out).view(torch.bfloat16 if halved else torch.float32)


@kernel
def _gather(x: ndarray, lags: ndarray, halved: bool, out: ndarray) -> None:
    (batch, steps, channels), to = x.shape, 0
    for b in range(batch):
        for t in range(steps):
            for lag in lags:
                for c in range(0, channels, LANES):
                    value = load(x, (b * steps + t - lag) * channels + c) if 0 <= t - lag < steps else full(0.0)
                    if halved:
                        store_halved(out, to >> 1, value)
                    else:
                        store(out, to, value)
                    to += LANES
