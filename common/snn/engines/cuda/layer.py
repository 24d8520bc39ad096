"""A spiking layer on the Triton kernels. With dy from the neurons, batch norm's gradient is

dx_t = scale_t·(dy_t − Σ dy_t/n − (x_t − mean_t)·Σ dy_t·(x_t − mean_t)/(n·σ²_t))
"""

import math
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from fedspike.common.snn.engines.cuda import kernels
from fedspike.common.snn.engines.cuda.kernels import CHANNELS, PIXELS, TURNS
from fedspike.common.snn.layers.lif import Neuron
from fedspike.common.snn.layers.norms import EPS, Norm
from fedspike.common.snn.layers.synapses import Conv, Synapse


def spiking_layer(x: Tensor, synapse: Synapse, norm: Norm, neuron: Neuron, pool: bool) -> Tensor:
    """As `reference.spiking_layer`. Under autocast, currents and spikes have 16 bits."""
    leak = neuron.leak if isinstance(neuron.leak, Tensor) else norm.weight.new_full((), neuron.leak)
    others = norm.weight, norm.bias, leak, norm, neuron, 2 if pool else 1, torch.is_grad_enabled()
    with torch.cuda.device(x.device) if x.is_cuda else nullcontext():  # autograd sets it for the backward pass
        if not isinstance(synapse, Conv):
            return _NormAndFire.apply(synapse(x.flatten(2))[:, :, None, None].contiguous(), *others).flatten(2)
        currents = synapse(x.flatten(0, 1).contiguous(memory_format=torch.channels_last)).permute(0, 2, 3, 1)
        return _NormAndFire.apply(currents.unflatten(0, x.shape[:2]).contiguous(), *others).permute(0, 1, 4, 2, 3)


def _var_mean(x: Tensor) -> tuple[Tensor, Tensor]:
    """Over the rows of [T, rows, channels], in float32."""
    steps, rows, channels = x.shape
    grid = math.ceil(rows / (TURNS * PIXELS)), math.ceil(channels / CHANNELS), steps
    sums = x.new_empty(grid[0], steps, 2, channels, dtype=torch.float32)
    kernels.moments[grid](x, sums, rows, channels, TURNS=TURNS, PIXELS=PIXELS, CHANNELS=CHANNELS)
    mean, square = (sums.sum(0) / rows).unbind(1)
    return square.addcmul(mean, mean, value=-1).clamp_(min=0), mean + x[:, 0]


def _grid(x: Tensor, side: int) -> tuple[int, int]:
    _, images, height, width, channels = x.shape
    pixels = images * math.ceil(height / side) * math.ceil(width / side) * side**2
    return math.ceil(pixels / PIXELS), math.ceil(channels / CHANNELS)


def _launch(kernel: Any, x: Tensor, steps: int, side: int, *args: Any, **switches: int) -> None:
    block = {"SIDE": side, "WINDOWS": PIXELS // side**2, "CHANNELS": CHANNELS}
    kernel[_grid(x, side)](x, *args, steps, *x.shape[1:], STILL=len(x) == 1, **switches, **block)


class _NormAndFire(torch.autograd.Function):
    """Currents [T or 1, B, H, W, C] to spikes [T, B, H/side, W/side, C]."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gamma: Tensor,
        shift: Tensor | None,
        leak: Tensor,
        norm: Norm,
        neuron: Neuron,
        side: int,
        recording: bool,  # `needs_input_grad` holds under no_grad too
    ) -> Tensor:
        _, images, height, width, channels = x.shape
        ctx.from_batch = norm.uses_batch(images * height * width)
        ctx.neuron, ctx.shared, ctx.side = neuron, norm.shared, side
        if ctx.from_batch:
            values = x.view(1 if norm.shared else len(x), -1, channels)
            (var, mean), count = _var_mean(values), values.shape[1]
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(var * (count / (count - 1)), norm.momentum)
            norm.num_batches_tracked += 1
        else:
            var, mean = norm.running_var, norm.running_mean.clone()
        mean, inverse_std = (part.expand_as(gamma).contiguous() for part in (mean, (var + EPS).rsqrt()))
        scale, keep = gamma * inverse_std, recording and any(ctx.needs_input_grad)
        spikes = x.new_empty(norm.steps, images, height // side, width // side, channels)
        potentials = gamma.new_empty((norm.steps, *x.shape[1:]) if keep else 1)
        tables = mean, scale, torch.zeros_like(scale) if shift is None else shift.contiguous()
        switches = {"TO_ZERO": neuron.reset_to_zero, "KEEP": keep}
        _launch(kernels.fire, x, norm.steps, side, *tables, leak, spikes, potentials, **switches)
        ctx.save_for_backward(x, mean, scale, inverse_std, leak, potentials)
        return spikes

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, scale, inverse_std, leak, potentials = ctx.saved_tensors
        (steps, channels), count, neuron = scale.shape, math.prod(x.shape[1:4]), ctx.neuron
        _, _, has_shift, learns_leak = ctx.needs_input_grad[:4]
        given = x, steps, ctx.side, mean, scale, leak, potentials, grad.contiguous(), float(neuron.surrogate_height)
        switches = {"TO_ZERO": neuron.reset_to_zero, "ARCTAN": neuron.surrogate == "arctan"}
        sums, dx = scale.new_empty(_grid(x, ctx.side)[0], steps, 2 + learns_leak, channels), torch.empty_like(x)
        _launch(kernels.through_neurons, *given, None, None, sums, SUMS=2 + learns_leak, **switches)
        of_shift, of_centred, *of_leak = sums.sum(0).unbind(1)
        of_gamma = of_centred * inverse_std
        constant, slope = of_shift / count, of_gamma * inverse_std / count
        if not ctx.from_batch:
            constant = slope = torch.zeros_like(scale)
        elif ctx.shared:  # the scale is then the same at every step
            constant, slope = (table.mean(0).repeat(steps, 1) for table in (constant, slope))
        _launch(kernels.through_neurons, *given, constant.contiguous(), slope.contiguous(), dx, SUMS=0, **switches)
        found = of_gamma, of_shift if has_shift else None, of_leak[0].sum().view_as(leak) if learns_leak else None
        return dx, *found, None, None, None, None
