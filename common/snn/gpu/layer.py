"""A spiking layer on the Triton kernels. With dy from the backward kernel, batch norm's gradient is

dx_t = scale_t·(dy_t − Σ dy_t/n − (x_t − mean_t)·Σ dy_t·(x_t − mean_t)/(n·σ²_t))
"""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.snn.gpu import kernels
from fedspike.common.snn.gpu.kernels import CHANNELS, ROWS
from fedspike.common.snn.layers import EPS, Conv, Norm, Synapse
from fedspike.common.snn.neuron import Neuron


def spiking_layer(x: Tensor, synapse: Synapse, norm: Norm, neuron: Neuron, pool: bool) -> Tensor:
    """As `reference.spiking_layer`. Under autocast, currents and spikes have 16 bits."""
    leak = neuron.leak if isinstance(neuron.leak, Tensor) else norm.weight.new_full((), neuron.leak)
    others = norm.weight, norm.bias, leak, norm, neuron
    if not isinstance(synapse, Conv):
        return _NormAndFire.apply(synapse(x.flatten(2)).contiguous(), *others)
    currents = synapse(x.flatten(0, 1).contiguous(memory_format=torch.channels_last)).permute(0, 2, 3, 1)
    spikes = _NormAndFire.apply(currents.reshape(len(x), -1, currents.shape[3]).contiguous(), *others)
    images = spikes.view(-1, *currents.shape[1:]).permute(0, 3, 1, 2)
    return (F.avg_pool2d(images, 2) if pool else images).unflatten(0, (norm.steps, -1))


def _launch(kernel: Any, x: Tensor, steps: int, *args: Any, **switches: bool) -> None:
    given, rows, channels = x.shape
    grid = -(-rows // ROWS), -(-channels // CHANNELS)
    with torch.cuda.device(x.device) if x.is_cuda else nullcontext():
        x_step = rows * channels if given > 1 else 0
        kernel[grid](x, *args, x_step, steps, rows, channels, ROWS=ROWS, CHANNELS=CHANNELS, **switches)


class _NormAndFire(torch.autograd.Function):
    """Currents [T or 1, rows, channels] to spikes [T, rows, channels]."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gamma: Tensor, shift: Tensor | None, leak: Tensor, norm: Norm, neuron: Neuron
    ) -> Tensor:
        count = x.shape[1]
        ctx.from_batch, ctx.neuron, ctx.shared = norm.uses_batch(count), neuron, norm.shared
        var, mean = norm.running_var, norm.running_mean.clone()
        if ctx.from_batch:
            values = x.flatten(0, 1)[None] if norm.shared else x
            (var, mean), count = torch.var_mean(values.float(), 1, correction=0), values.shape[1]
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(var * (count / (count - 1)), norm.momentum)
            norm.num_batches_tracked += 1
        mean, inverse_std = (part.expand_as(gamma).contiguous() for part in (mean, (var + EPS).rsqrt()))
        scale, keep = gamma * inverse_std, any(ctx.needs_input_grad)
        spikes = x.new_empty(norm.steps, *x.shape[1:])
        potentials = gamma.new_empty(spikes.shape if keep else 1)
        tables = mean, scale, torch.zeros_like(scale) if shift is None else shift.contiguous()
        _launch(kernels.fire, x, norm.steps, *tables, leak, spikes, potentials, TO_ZERO=neuron.reset_to_zero, KEEP=keep)
        ctx.save_for_backward(x, mean, scale, inverse_std, leak, potentials)
        return spikes

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, scale, inverse_std, leak, potentials = ctx.saved_tensors
        (steps, count, channels), neuron = grad.shape, ctx.neuron
        dy, sums = torch.empty_like(potentials), scale.new_empty(-(-count // ROWS), steps, 3, channels)
        arguments = mean, leak, potentials, grad.contiguous(), dy, sums, float(neuron.surrogate_height)
        switches = {"TO_ZERO": neuron.reset_to_zero, "ARCTAN": neuron.surrogate == "arctan"}
        _launch(kernels.through_neurons, x, steps, *arguments, **switches)
        of_shift, of_scale, of_leak = sums.sum(0).unbind(1)
        if ctx.from_batch:
            slope, constant = of_scale * inverse_std**2 / count, of_shift / count
            if ctx.shared:  # the scale is then the same at every step
                slope, constant = slope.mean(0, keepdim=True), constant.mean(0, keepdim=True)
            dy.addcmul_(x, slope[:, None], value=-1).add_((slope * mean - constant)[:, None])
        dx = dy.mul_(scale[:, None]).sum_to_size(x.shape).to(x.dtype)
        found = dx, of_scale * inverse_std, of_shift, of_leak.sum().view_as(leak)
        return (
            *(value if wanted else None for value, wanted in zip(found, ctx.needs_input_grad, strict=False)),
            None,
            None,
        )
