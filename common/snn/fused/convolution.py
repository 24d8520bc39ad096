"""The 3×3 convolution over all steps at once, in pieces that fit the processor's cache.

On a whole paper-size batch, torch would map fresh memory for every result and fault it in page by
page. Pieces come from memory that the allocator already holds.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.snn.fused import winograd
from fedspike.common.snn.fused.support import empty

PIECE_VALUES = 2**21


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """[N, H, W, inputs] to [N, H, W, outputs], both contiguous."""
    return _Convolution.apply(x, weight)


def _pieces(x: Tensor, weight: Tensor) -> list[slice]:
    images, height, width, _ = x.shape
    size = max(1, PIECE_VALUES // (height * width * max(weight.shape[:2])))
    return [slice(start, start + size) for start in range(0, images, size)]


def _channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        weight = _channels_first(_channels_last(weight).contiguous())
        ctx.save_for_backward(x, weight)
        pieces = _pieces(x, weight)
        if len(pieces) == 1:
            return _channels_last(F.conv2d(_channels_first(x), weight, padding=1)).contiguous()
        out = empty((*x.shape[:3], len(weight)), x)
        for piece in pieces:
            out[piece] = _channels_last(F.conv2d(_channels_first(x[piece]), weight, padding=1))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        wants_x, wants_weight = ctx.needs_input_grad
        if wants_x and wants_weight and winograd.covers(x, weight):
            return winograd.gradients(x, weight, grad)
        grad_x = empty(x.shape, x) if wants_x else None
        grad_weight = torch.zeros_like(weight) if wants_weight else None
        for piece in _pieces(x, weight):
            of_x, of_weight, _ = torch.ops.aten.convolution_backward(
                _channels_first(grad[piece]),
                _channels_first(x[piece]),
                weight,
                bias_sizes=None,
                stride=(1, 1),
                padding=(1, 1),
                dilation=(1, 1),
                transposed=False,
                output_padding=(0, 0),
                groups=1,
                output_mask=(wants_x, wants_weight, False),
            )
            if grad_x is not None:
                grad_x[piece] = _channels_last(of_x)
            if grad_weight is not None:
                grad_weight += of_weight
        return grad_x, grad_weight
