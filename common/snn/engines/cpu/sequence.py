"""A layer over time on two kernels, which take one sample through all its steps. Arrays are [B, T, C].

With z_t = u_t − gain·a_t, and g the gradient of the spikes, the backward kernel follows

    dz_t = (g_t + Rᵀ·du_(t+1) + da_(t+1))·surrogate(z_t − 1)
    du_t = dz_t + leak·du_(t+1)·(1, or 1 − s_t for a reset to zero)        da_t = decay·da_(t+1) − gain·dz_t
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.snn.engines.cpu.backward import _add, _surrogate
from fedspike.common.snn.engines.cpu.buffers import empty, groups_of, zeros
from fedspike.common.snn.engines.cpu.compiling import helper, kernel
from fedspike.common.snn.engines.cpu.forward import CONSTANT, MEAN, SCALE, SHIFT, SLOPE, entry, kept_share, potential
from fedspike.common.snn.engines.cpu.moments import add_moments
from fedspike.common.snn.engines.cpu.norm import Normaliser
from fedspike.common.snn.engines.cpu.simd import (
    LANES,
    above,
    full,
    load,
    magnitude,
    multiply_add,
    prefetch,
    read,
    store,
    where,
)
from fedspike.common.snn.engines.cpu.temporal import convolved
from fedspike.common.snn.layers.neurons import LIF, Adaptive
from fedspike.common.snn.layers.norms import NormView
from fedspike.common.snn.layers.synapses import Temporal, feedback_of
from fedspike.common.snn.running.passes import Carry

AHEAD = 1024  # values that are prefetched
LEAK, DECAY, GAIN = range(3)  # the rows of `rates`, and of the sums after the norm's two
NEGLIGIBLE = 1e-30  # a gradient that leaks on would become denormal, which is slow


def sequence_layer(x: Tensor, synapse: Temporal, norm: NormView, cell: LIF, carry: Carry | None) -> Tensor:
    """`norm` has a single row, and the threshold is 1."""
    channels = len(synapse.weight)
    spare = LANES * groups_of(channels) - channels
    x, now = x.transpose(0, 1), x.new_zeros(x.shape[1], 3, channels + spare)
    past = synapse.reach if carry else 0
    if carry:
        x = torch.cat([carry.take(x, (len(x), past, x.shape[2])), x], 1)
        carry.keep(x[:, x.shape[1] - past :], now := carry.take(now).clone())
    currents = convolved(x, synapse, past)
    neuron = cell.usual
    if isinstance(cell, Adaptive) and (feedback := feedback_of(synapse)) is not None:
        rates, feedback = F.pad(torch.stack(cell.rates), (0, spare)), F.pad(feedback, (0, spare, 0, spare))
    else:
        rates, feedback = currents.new_full((3, channels + spare), neuron.leak_value), currents.new_empty(0, 0)
    spikes = _Fire.apply(currents, norm.weight, norm.bias, rates, feedback, norm, neuron, now)
    return (spikes[..., :channels] if spare else spikes).transpose(0, 1)


class _Fire(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")
    def forward(
        ctx: Any, currents: Tensor, gamma: Tensor, shift: Tensor | None, rates: Tensor, feedback: Tensor, *others: Any
    ) -> Tensor:
        norm, ctx.neuron, now = others
        x, moments = currents.numpy(), None
        if norm.uses_batch(count := x.size // x.shape[2]):
            _moments(x, moments := np.zeros((1, 2, x.shape[2])), empty(3 * LANES))
        ctx.normaliser, spikes = Normaliser(norm, moments, count), torch.empty_like(currents)
        ctx.u, ctx.a = empty(*x.shape), empty(*x.shape) if len(feedback) else empty(0, 0, 0)
        given = ctx.normaliser.table, rates.numpy(), feedback.T.contiguous().numpy(), ctx.neuron.reset_to_zero
        _fire(x, *given, ctx.u, ctx.a, spikes.numpy(), now.numpy())
        ctx.save_for_backward(currents, rates, feedback, spikes)
        return spikes

    @staticmethod
    @torch.autograd.function.once_differentiable
    @np.errstate(all="ignore")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, rates, feedback, spikes = (tensor.detach() for tensor in ctx.saved_tensors)
        neuron, table, du, sums = ctx.neuron, ctx.normaliser.table, torch.empty_like(x), zeros(5, x.shape[2])
        given = x.numpy(), table, rates.numpy(), feedback.contiguous().numpy(), neuron.reset_to_zero, ctx.u, ctx.a
        surrogate = neuron.surrogate == "arctan", np.float32(neuron.surrogate_height)
        _through_neurons(*given, *surrogate, grad.contiguous().numpy(), du.numpy(), sums, empty(3, x.shape[2]))
        of_feedback = du[:, 1:].flatten(0, 1).T @ spikes[:, :-1].flatten(0, 1) if len(feedback) else None
        of_gamma, of_shift = map(torch.from_numpy, ctx.normaliser.gradients(sums[None]))
        _through_norm(x.numpy(), table, du.numpy())
        of_rates = torch.from_numpy(sums[2:])
        return du, of_gamma, of_shift if ctx.needs_input_grad[2] else None, of_rates, of_feedback, None, None, None


@kernel
def _moments(x: ndarray, sums: ndarray, scratch: ndarray) -> None:
    batch, steps, channels = x.shape
    for b in range(batch):
        add_moments(x, b * steps * channels, steps, sums, np.intp(0), scratch)


@helper
def _clear(array: ndarray, first: int) -> None:
    for at in range(first, array.size, LANES):
        store(array, at, 0.0)


@helper
def _product(vector: ndarray, start: int, matrix: ndarray, out: ndarray, to: int) -> None:
    """out[to:] = vector[start:] @ matrix, in four sums that do not wait for each other."""
    size = matrix.shape[0]
    for c in range(0, size, LANES):
        first = second = third = fourth = full(0.0)
        for row in range(0, size, 4):
            at, own = row * size + c, start + row
            first = multiply_add(read(vector, own), load(matrix, at), first)
            second = multiply_add(read(vector, own + 1), load(matrix, at + size), second)
            third = multiply_add(read(vector, own + 2), load(matrix, at + 2 * size), third)
            fourth = multiply_add(read(vector, own + 3), load(matrix, at + 3 * size), fourth)
        store(out, to + c, (first + second) + (third + fourth))


@kernel
def _fire(
    x: ndarray,
    table: ndarray,
    rates: ndarray,
    heard: ndarray,
    to_zero: bool,
    u: ndarray,
    a: ndarray,
    spikes: ndarray,
    states: ndarray,
) -> None:
    """`heard` is Rᵀ, or empty. The rows of a sample's state hold v, a and what is fed back."""
    batch, steps, channels = x.shape
    kept, first = kept_share(to_zero), np.intp(0)
    for b in range(batch):
        now = states[b]
        for t in range(steps):
            start = (b * steps + t) * channels
            for c in range(0, channels, LANES):
                for array in (x, u, spikes):
                    prefetch(array, start + c + AHEAD)
                centred, shift = load(x, start + c) - entry(table, first, MEAN, c), entry(table, first, SHIFT, c)
                shift = shift + load(now, 2 * channels + c)
                z = charged = potential(load(now, c), centred, entry(table, first, SCALE, c), shift, load(rates, c))
                if len(heard):
                    own = load(now, channels + c)
                    z = charged - load(rates, GAIN * channels + c) * own
                    store(a, start + c, own)
                    store(now, channels + c, load(rates, DECAY * channels + c) * own + where(above(z, 1.0), 1.0, 0.0))
                store(u, start + c, charged)
                store(spikes, start + c, where(above(z, 1.0), 1.0, 0.0))
                store(now, c, where(above(z, 1.0), kept * charged - kept, charged))
            if len(heard):
                _product(spikes, start, heard, now, 2 * channels)


@kernel
def _through_neurons(
    x: ndarray,
    table: ndarray,
    rates: ndarray,
    feedback: ndarray,
    to_zero: bool,
    u: ndarray,
    a: ndarray,
    arctan: bool,
    height: float,
    grad: ndarray,
    du: ndarray,
    sums: ndarray,
    later: ndarray,
) -> None:
    """`sums` gets Σ du, Σ du·(x − mean) and the gradients of `rates`. `later` has the next du, da and Rᵀ·du."""
    batch, steps, channels = x.shape
    kept, first = kept_share(to_zero), np.intp(0)
    for b in range(batch):
        _clear(later, first)
        for t in range(steps - 1, -1, -1):
            start = (b * steps + t) * channels
            for c in range(0, channels, LANES):
                soon = ((b + 2) * steps - 1 - t) * channels + c  # the processor does not foresee a walk backwards
                for array in (x, u, grad, du):
                    prefetch(array, soon)
                charged, leak, gain = load(u, start + c), load(rates, c), load(rates, GAIN * channels + c)
                own = load(a, start + c) if len(feedback) else full(0.0)
                z, next_u, next_a = charged - gain * own, load(later, c), load(later, channels + c)
                of_spike = load(grad, start + c) + load(later, 2 * channels + c) + next_a
                dz = of_spike * _surrogate(z, arctan, 1.0) * height
                found = multiply_add(where(above(z, 1.0), leak * kept, leak), next_u, dz)
                found = where(above(NEGLIGIBLE, magnitude(found)), 0.0, found)
                store(du, start + c, found)
                store(later, c, found)
                _add(sums, c, found)
                _add(sums, channels + c, found * (load(x, start + c) - entry(table, first, MEAN, c)))
                if len(feedback):
                    store(later, channels + c, load(rates, DECAY * channels + c) * next_a - gain * dz)
                    v = where(above(z, 1.0), kept * charged - kept, charged)
                    _add(sums, (2 + LEAK) * channels + c, next_u * v)
                    _add(sums, (2 + DECAY) * channels + c, next_a * own)
                    _add(sums, (2 + GAIN) * channels + c, 0.0 - own * dz)
            if len(feedback):
                _product(du, start, feedback, later, 2 * channels)


@kernel
def _through_norm(x: ndarray, table: ndarray, du: ndarray) -> None:
    """Turns du into the gradient of the currents."""
    channels, first = x.shape[2], np.intp(0)
    for start in range(0, x.size, channels):
        for c in range(0, channels, LANES):
            centred = load(x, start + c) - entry(table, first, MEAN, c)
            rest = entry(table, first, SLOPE, c) * centred + entry(table, first, CONSTANT, c)
            store(du, start + c, entry(table, first, SCALE, c) * load(du, start + c) + rest)
