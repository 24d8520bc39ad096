"""A spiking layer on the fused kernels. For the backward pass it keeps its input's bits and, at most, its currents."""

import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedspike.common.snn import mixed, reference
from fedspike.common.snn.carry import Carry
from fedspike.common.snn.fused import forward, gradient
from fedspike.common.snn.fused.convolution import Convolution
from fedspike.common.snn.fused.direct import Direct
from fedspike.common.snn.fused.gradient import Fired
from fedspike.common.snn.fused.inputs import Input, placeholder
from fedspike.common.snn.fused.norm import Normaliser
from fedspike.common.snn.fused.simd import LANES
from fedspike.common.snn.fused.support import empty, groups_of, in_threads, scratch
from fedspike.common.snn.fused.synapses import Given, Synapses, currents_of
from fedspike.common.snn.layers import Conv, Norm, Spikes, Synapse, dense
from fedspike.common.snn.neuron import Neuron

PIECE_BYTES = 2**22  # of currents at a time, when no statistics and no gradients are needed
AT_REST = np.empty((0,) * 4, np.float32)


def spiking_layer(
    x: Spikes,
    synapse: Synapse,
    norm: Norm,
    neuron: Neuron,
    pool: bool,
    low_memory: bool = False,
    carry: Carry | None = None,
) -> Spikes:
    """As `reference.spiking_layer`, but a convolution's spikes stay packed for the next layer."""
    if isinstance(synapse, Conv) and (synapse.kernel_size, synapse.stride) == ((3, 3), (1, 1)):
        x = x if isinstance(x, Input) else Input.of_tensor(dense(x))
        if x.channels != synapse.weight.shape[1]:  # the kernels check nothing
            raise ValueError(f"This convolution takes {synapse.weight.shape[1]} channels, but got {x.channels}.")
        way = Direct if mixed.in_use.get() and mixed.has_tiles() else Convolution
        return _fire(way(x, synapse.weight, norm.training), synapse.weight, norm, neuron, pool, low_memory, carry)
    with torch.autocast("cpu", enabled=mixed.in_use.get()):
        currents = reference.currents_of(dense(x), synapse).float()
    if isinstance(synapse, Conv):
        return _fire(Given(Input.of_tensor(currents)), None, norm, neuron, pool, False, carry)
    given = Given(Input.of_tensor(currents[..., None, None]))
    return _fire(given, None, norm, neuron, pool=False, low_memory=False).tensor().flatten(2)


@np.errstate(all="ignore")  # a diverged client is reported by the server, not by warnings
def _fire(
    synapses: Synapses,
    weight: Tensor | None,
    norm: Norm,
    neuron: Neuron,
    pool: bool,
    low_memory: bool,
    carry: Carry | None = None,
) -> Input:
    batch, (height, width, channels) = synapses.batch, synapses.shape
    if synapses.steps not in (1, norm.steps) or channels != LANES * groups_of(norm.weight.shape[1]):
        raise ValueError(
            f"This layer's batch norm is for {list(norm.weight.shape)} steps and channels, unlike its input."
        )
    bits = np.empty((batch, norm.steps, height, width, channels // LANES), np.uint16)
    shape = batch, norm.steps, height >> pool, width >> pool, channels
    settings = np.float32(neuron.leak_value), neuron.reset_to_zero
    parameters = synapses.x.handle, weight, norm.weight, norm.bias, neuron.leak
    learning = torch.is_grad_enabled() and any(isinstance(p, Tensor) and p.requires_grad for p in parameters)

    if not (from_batch := norm.uses_batch(batch * height * width)) and not learning:
        if carry:
            carry.keep(held := carry.take(norm.weight, (batch, *synapses.shape)).contiguous().clone())
        _fire_in_pieces(synapses, Normaliser(norm, None, 0).table, settings, bits, held.numpy() if carry else AT_REST)
        return Input.of_spikes(bits, pool, norm.weight.shape[1], placeholder(shape))

    x, moments = currents_of(synapses, with_moments=from_batch)
    normaliser = Normaliser(norm, moments if from_batch else None, batch * height * width)

    def part(first: int, last: int) -> None:
        v = scratch("v", width, channels)
        forward.fire(x[first:last], normaliser.table, *settings, bits[first:last], v, AT_REST)

    in_threads(part, batch, bits.size * LANES)
    kept = [] if low_memory or x.nbytes > gradient.LARGE_BYTES else [x]
    handle = gradient.InGraph.apply(*parameters, Fired(synapses, kept, normaliser, neuron, pool), shape)
    return Input.of_spikes(bits, pool, norm.weight.shape[1], handle)


def _fire_in_pieces(
    synapses: Synapses, table: ndarray, settings: tuple[Any, ...], bits: ndarray, held: ndarray
) -> None:
    prepared, size = synapses.prepare(), max(1, PIECE_BYTES // (4 * synapses.steps * math.prod(synapses.shape)))

    def part(first: int, last: int) -> None:
        x = empty(min(size, last - first), synapses.steps, *synapses.shape, dtype=synapses.dtype)
        v = empty(*synapses.shape[1:])
        for start in range(first, last, size):
            end = min(start + size, last)
            synapses.currents(prepared, start, end, x[: end - start], np.empty((0, 0, 0)))
            forward.fire(x[: end - start], table, *settings, bits[start:end], v, held[start:end])

    in_threads(part, len(bits), bits.size * LANES * synapses.cost)
