"""A spiking layer on the fused kernels. For the backward pass it keeps its input's bits and, at most, its currents."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedspike.common.snn.fused import backward, forward
from fedspike.common.snn.fused.inputs import Input, placeholder
from fedspike.common.snn.fused.norm import Normaliser
from fedspike.common.snn.fused.simd import LANES
from fedspike.common.snn.fused.support import empty, in_threads, summed, zeros
from fedspike.common.snn.fused.synapses import Given, Synapses
from fedspike.common.snn.fused.winograd import Convolution
from fedspike.common.snn.layers import BNTT, Conv, Dense
from fedspike.common.snn.neuron import Neuron

PIECE_BYTES = 2**22  # of currents at a time, when no statistics and no gradients are needed
LARGE_BYTES = 2**24


def spiking_layer(
    x: Tensor | Input, synapse: Conv | Dense, norm: BNTT, neuron: Neuron, pool: bool, low_memory: bool = False
) -> Tensor | Input:
    """As `reference.spiking_layer`, but a convolution's spikes stay packed for the next layer."""
    if isinstance(synapse, Conv):
        x = Input.of_tensor(x) if isinstance(x, Tensor) else x
        return _fire(Convolution(x, synapse.weight.detach()), synapse.weight, norm, neuron, pool, low_memory)
    with torch.autocast("cpu", enabled=False):
        currents = synapse((x if isinstance(x, Tensor) else x.tensor()).flatten(2))
    return (
        _fire(Given(Input.of_tensor(currents[..., None, None])), None, norm, neuron, False, False).tensor().flatten(2)
    )


@np.errstate(all="ignore")  # a diverged client is reported by the server, not by warnings
def _fire(synapses: Synapses, weight: Tensor | None, norm: BNTT, neuron: Neuron, pool: bool, low_memory: bool) -> Input:
    batch, (height, width, channels) = synapses.batch, synapses.shape
    bits = np.empty((batch, norm.steps, height, width, channels // LANES), np.uint16)
    shape = batch, norm.steps, height >> pool, width >> pool, channels
    settings = np.float32(neuron.leak_value), neuron.reset_to_zero
    parameters = synapses.x.handle, weight, norm.weight, norm.bias, neuron.leak
    learning = torch.is_grad_enabled() and any(isinstance(p, Tensor) and p.requires_grad for p in parameters)

    if not (from_batch := norm.uses_batch(batch * height * width)) and not learning:
        _fire_in_pieces(synapses, Normaliser(norm, None, 0).table, settings, bits)
        return Input.of_spikes(bits, pool, norm.weight.shape[1], placeholder(shape))

    x, moments = _currents(synapses, from_batch)
    normaliser = Normaliser(norm, moments if from_batch else None, batch * height * width)
    in_threads(lambda a, b: forward.fire(x[a:b], normaliser.table, *settings, bits[a:b], empty(width, channels)), batch)
    cheap = x.nbytes > LARGE_BYTES and synapses.x.channels < LANES
    kept = [] if low_memory or cheap else [x]
    handle = _Backward.apply(*parameters, (synapses, kept, normaliser, neuron, pool), shape)
    return Input.of_spikes(bits, pool, norm.weight.shape[1], handle)


def _currents(synapses: Synapses, with_moments: bool) -> tuple[ndarray, ndarray]:
    x, prepared = empty(synapses.batch, synapses.steps, *synapses.shape), synapses.prepare()

    def part(first: int, last: int) -> ndarray:
        moments = np.zeros((synapses.steps * with_moments, 2, x.shape[4]))
        synapses.currents(prepared, first, last, x[first:last], moments)
        return moments

    return x, summed(part, len(x))


def _fire_in_pieces(synapses: Synapses, table: ndarray, settings: tuple[Any, ...], bits: ndarray) -> None:
    prepared, size = synapses.prepare(), max(1, PIECE_BYTES // (4 * synapses.steps * int(np.prod(synapses.shape))))

    def part(first: int, last: int) -> None:
        x, v = empty(min(size, last - first), synapses.steps, *synapses.shape), empty(*synapses.shape[1:])
        for start in range(first, last, size):
            end = min(start + size, last)
            synapses.currents(prepared, start, end, x[: end - start], np.empty((0, 0, 0)))
            forward.fire(x[: end - start], table, *settings, bits[start:end], v)

    in_threads(part, len(bits))


class _Backward(torch.autograd.Function):
    """Puts a layer that has already fired into autograd's graph."""

    @staticmethod
    def forward(ctx: Any, handle: Tensor, weight: Tensor | None, *others: Any) -> Tensor:
        *_, ctx.layer, shape = others
        ctx.save_for_backward(weight)  # so that torch notices if it changes before the backward pass
        return placeholder(shape)

    @staticmethod
    @torch.autograd.function.once_differentiable
    @np.errstate(all="ignore")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors
        synapses, kept, normaliser, neuron, pool = ctx.layer
        x = kept.pop() if kept else _currents(synapses, False)[0]  # its gradient is about to overwrite it
        of_spikes, table = grad.contiguous().numpy(), normaliser.table
        shape = np.float32(neuron.leak_value), neuron.reset_to_zero, neuron.surrogate == "arctan"
        settings = *shape, np.float32(neuron.surrogate_height), pool

        def through_neurons(first: int, last: int, summing: bool) -> ndarray:
            sums = np.zeros((len(table) * summing, 3, x.shape[4]))
            scratch = zeros(*sums.shape), zeros(len(table) + 3, *x.shape[3:])
            backward.through_neurons(x[first:last], table, *settings, of_spikes[first:last], sums, *scratch)
            return sums

        sums = summed(lambda first, last: through_neurons(first, last, True), len(x))
        of_gamma, of_shift = normaliser.gradients(sums)
        in_threads(lambda first, last: through_neurons(first, last, False), len(x))
        of_input, of_weight = synapses.gradients(x, ctx.needs_input_grad[0])
        found = of_input, of_weight, of_gamma, of_shift, np.full(np.shape(neuron.leak), sums[:, 2].sum(), np.float32)
        pairs = zip(found, ctx.needs_input_grad, strict=False)
        return *(torch.as_tensor(value) if wanted else None for value, wanted in pairs), None, None
