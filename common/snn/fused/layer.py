"""A spiking layer on the fused kernels. For the backward pass it keeps only its input and its currents."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedspike.common.snn.fused import backward, forward
from fedspike.common.snn.fused.convolution import convolve
from fedspike.common.snn.fused.support import empty, over_batch, summed_over_batch
from fedspike.common.snn.layers import BNTT, EPS, MOMENTUM, Conv, Dense
from fedspike.common.snn.neuron import Neuron


def spiking_layer(x: Tensor, synapse: Conv | Dense, norm: BNTT, neuron: Neuron, pool: bool) -> Tensor:
    """As `reference.spiking_layer`. Images keep their shape [T, B, C, H, W], with channels last in memory."""
    with torch.autocast("cpu", enabled=False):
        if isinstance(synapse, Dense):
            currents = synapse(x)[:, :, None, None]
            return _NormAndFire.apply(currents, norm.weight, norm.bias, norm, neuron, False).flatten(2)
        images = x.permute(0, 1, 3, 4, 2).flatten(0, 1).contiguous()
        currents = convolve(images, synapse.weight).unflatten(0, x.shape[:2])
        return _NormAndFire.apply(currents, norm.weight, norm.bias, norm, neuron, pool).permute(0, 1, 4, 2, 3)


def _rows(x: Tensor) -> np.ndarray:
    """[T, B, H, W, C] as the kernels' [T, B, H, W·C]."""
    return x.detach().contiguous().flatten(3).numpy()


def _along_row(values: np.ndarray, x: Tensor) -> np.ndarray:
    """[T, C] repeated to [T, W·C], in x's type."""
    return np.tile(values.astype(x.detach().numpy().dtype), (1, x.shape[3]))


def _by_channel(sums: np.ndarray, x: Tensor) -> np.ndarray:
    """[2, T, W·C] summed to [2, T, C]."""
    return sums.reshape(2, -1, *x.shape[3:]).sum(2)


def _batch_statistics(x: Tensor, norm: BNTT) -> tuple[np.ndarray, np.ndarray]:
    """Each step's mean and variance. The running ones move towards them."""
    steps, batch, height, width, channels = x.shape
    count = batch * height * width
    sums = summed_over_batch(forward.moments, batch, _rows(x), shape=(2, steps, width * channels))
    mean, mean_square = _by_channel(sums, x) / count
    var = np.maximum(mean_square - mean**2, 0)
    for running, value in ((norm.running_mean, mean), (norm.running_var, var * count / (count - 1))):
        running.copy_(torch.from_numpy((1 - MOMENTUM) * running.numpy() + MOMENTUM * value))
    norm.num_batches_tracked += 1
    return mean, var


class _NormAndFire(torch.autograd.Function):
    """Currents [T or 1, B, H, W, C] to spikes [T, B, H, W, C], with H and W halved by a pool."""

    @staticmethod
    @np.errstate(all="ignore")  # a diverged client is reported by the server, not by warnings
    def forward(
        ctx: Any, x: Tensor, gamma: Tensor, shift: Tensor | None, norm: BNTT, neuron: Neuron, pool: bool
    ) -> Tensor:
        _, batch, height, width, channels = x.shape
        ctx.from_batch = norm.uses_batch(batch * height * width)
        if ctx.from_batch:
            mean, var = _batch_statistics(x, norm)
        else:
            mean, var = (running.numpy().astype(np.float64) for running in (norm.running_mean, norm.running_var))
        ctx.mean, ctx.inverse_std = mean, 1 / np.sqrt(var + EPS)
        ctx.scale = gamma.detach().numpy() * ctx.inverse_std
        offset = (0 if shift is None else shift.detach().numpy()) - mean * ctx.scale
        rows = _rows(x)
        ctx.surrogate_height = rows.dtype.type(neuron.surrogate_height)
        ctx.settings = (
            _along_row(ctx.scale, x),
            _along_row(offset, x),
            rows.dtype.type(neuron.leak),
            neuron.reset_to_zero,
            channels if pool else 0,
        )
        ctx.save_for_backward(x)
        side = 2 if pool else 1
        out = empty((norm.steps, batch, height // side, width // side, channels), x)
        over_batch(forward.fire, batch, rows, *ctx.settings, _rows(out))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    @np.errstate(all="ignore")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        steps, (_, batch, height, width, channels) = len(grad), x.shape
        dy = empty((steps, *x.shape[1:]), x)
        arguments = (_rows(x), *ctx.settings, ctx.surrogate_height, _rows(grad), _rows(dy))
        sums = summed_over_batch(backward.through_neurons, batch, *arguments, shape=(2, steps, width * channels))
        of_shift, product = _by_channel(sums, x)
        of_gamma = (product - ctx.mean * of_shift) * ctx.inverse_std

        share = ctx.scale / (batch * height * width) if ctx.from_batch else np.zeros_like(ctx.scale)
        slope = -share * of_gamma * ctx.inverse_std
        constant = -share * of_shift - slope * ctx.mean
        tables = (_along_row(values, x) for values in (ctx.scale, slope, constant))
        over_batch(backward.through_norm, batch, _rows(x), *tables, _rows(dy))

        grad_shift = torch.from_numpy(of_shift).to(x.dtype) if ctx.needs_input_grad[2] else None
        return dy[: len(x)], torch.from_numpy(of_gamma).to(x.dtype), grad_shift, None, None, None
