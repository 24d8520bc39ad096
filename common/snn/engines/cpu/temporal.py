"""A causal convolution over time, and its gradients. With three taps it is Winograd's F(4, 3): half the products.

A tile is four steps that lie a dilation apart, and reads those and the two before. The rest is as in winograd.py, with
six planes in place of 36. Arrays are [B, T, C], with the channels in whole vectors.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.snn.engines.cpu.buffers import empty, scratch, zeros
from fedspike.common.snn.engines.cpu.compiling import helper, kernel
from fedspike.common.snn.engines.cpu.matmul import COLUMNS, ROWS, products
from fedspike.common.snn.engines.cpu.simd import LANES, full, load, store
from fedspike.common.snn.engines.cpu.threads import in_threads, summed
from fedspike.common.snn.engines.cpu.tiles import G, _a, _a_transposed, _b, _b_transposed, _six, put
from fedspike.common.snn.layers.synapses import Temporal

BLOCK = 4 * ROWS  # tiles at a time
_G = G.astype(np.float32)


def convolved(x: Tensor, synapse: Temporal, past: int = 0) -> Tensor:
    """From [B, past + T, inputs] to [B, T, outputs], with the outputs in whole vectors. A past has no gradient."""
    inputs, outputs = (-size % LANES for size in (x.shape[2], len(synapse.weight)))
    weight = F.pad(synapse.weight, (0, 0, 0, 0, 0, outputs)) if outputs else synapse.weight
    if x.shape[2] != weight.shape[1]:  # the kernels check nothing
        raise ValueError(f"This convolution takes {weight.shape[1]} channels, but got {x.shape[2]}.")
    if weight.shape[2] != 3:
        return F.conv1d(F.pad(x.mT, (synapse.reach - past, 0)), weight, dilation=synapse.dilation).mT.contiguous()
    return _Taps.apply(F.pad(x, (0, inputs)) if inputs else x, weight, synapse.dilation[0], past)


class _Taps(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")
    def forward(ctx: Any, given: Tensor, weight: Tensor, gap: int, past: int) -> Tensor:
        ctx.save_for_backward(given := given.contiguous(), weight)
        x, (outputs, inputs, _) = given.numpy(), weight.shape
        ctx.gap, ctx.planes = gap, (_G @ weight.numpy().reshape(-1, 3).T).reshape(6, outputs, inputs)
        u, y = _in_groups(ctx.planes, outputs), empty(len(x), x.shape[1] - past, outputs)
        in_threads(lambda a, b: _forward(x[a:b], gap, u, y[a:b], *_buffers(x, y)), len(x), y.size * inputs // 8)
        return torch.from_numpy(y)

    @staticmethod
    @torch.autograd.function.once_differentiable
    @np.errstate(all="ignore")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        x, dy, (_, outputs, inputs) = ctx.saved_tensors[0].detach().numpy(), grad.contiguous().numpy(), ctx.planes.shape
        u, dx = _in_groups(ctx.planes.swapaxes(1, 2), x.shape[2]), empty(len(x) * ctx.needs_input_grad[0], *x.shape[1:])

        def share(a: int, b: int) -> ndarray:
            du = zeros(6, outputs // LANES, -(-inputs // COLUMNS) * COLUMNS, LANES)
            _backward(x[a:b], ctx.gap, inputs, dy[a:b], u, du, dx[a:b], *_buffers(x, dy))
            return du

        du = summed(share, len(x), dy.size * inputs // 4)[:, :, :inputs]
        dw = (du.swapaxes(2, 3).reshape(6, -1).T @ _G).reshape(outputs, inputs, 3)
        return torch.from_numpy(dx) if len(dx) else None, torch.from_numpy(dw), None, None


def _in_groups(planes: ndarray, columns: int) -> ndarray:
    """From [6, columns or fewer, rows] to the form of matmul.py."""
    _, given, rows = planes.shape
    whole = np.pad(planes, ((0, 0), (0, columns - given), (0, 0))) if given < columns else planes
    (u := empty(6, columns // LANES, rows, LANES))[:] = whole.reshape(6, -1, LANES, rows).swapaxes(2, 3)
    return u


def _buffers(x: ndarray, y: ndarray) -> tuple[ndarray, ndarray]:
    """V and M. The spare row spreads their groups over the cache's sets."""
    inputs, outputs = x.shape[2] // LANES, y.shape[2] // LANES
    return scratch("V", 6, inputs, BLOCK + 1, LANES), scratch("M", 6, outputs, BLOCK + 1, LANES)


@helper
def _tiles(x: ndarray, gap: int) -> int:
    return len(x) * -(-x.shape[1] // (4 * gap)) * gap


@helper
def _place(x: ndarray, gap: int, tile: int) -> tuple[Any, Any]:
    """A tile's sample, and its first step."""
    sample, own = divmod(np.uint32(tile), np.uint32(_tiles(x, gap) // len(x)))
    return np.intp(sample), np.intp(4 * own - 3 * (own % np.uint32(gap)))


@helper
def _step(x: ndarray, sample: int, t: int, c: int) -> Any:
    return load(x, (sample * x.shape[1] + t) * x.shape[2] + c) if 0 <= t < x.shape[1] else full(0.0)


@helper
def _four_steps(x: ndarray, b: int, t: int, gap: int, c: int) -> tuple:
    return _step(x, b, t, c), _step(x, b, t + gap, c), _step(x, b, t + 2 * gap, c), _step(x, b, t + 3 * gap, c)


@helper
def _in_planes(planes: ndarray, tile: int, c: int) -> tuple[int, int]:
    """Where these channels of a tile lie in the first plane, and how far it is to the next."""
    return c * planes.shape[2] + tile * LANES, planes.shape[1] * planes.shape[2] * LANES


@helper
def _transform_input(x: ndarray, b: int, t: int, gap: int, v: ndarray, tile: int) -> None:
    for c in range(0, x.shape[2], LANES):
        earlier = _step(x, b, t - 2 * gap, c), _step(x, b, t - gap, c)
        put(v, *_in_planes(v, tile, c), _b_transposed(*earlier, *_four_steps(x, b, t, gap, c)))


@helper
def _soon(x: ndarray, gap: int, first: int) -> tuple[ndarray, int, int]:
    """About where the block from this tile on lies."""
    tiles = _tiles(x, gap)
    return x.reshape((1, 1, 1, x.size)), first * x.size // tiles, (first + BLOCK) * x.size // tiles


@kernel
def _forward(x: ndarray, gap: int, u: ndarray, y: ndarray, v: ndarray, m: ndarray) -> None:
    _, steps, outputs = y.shape
    for first in range(0, _tiles(y, gap), BLOCK):
        count = min(BLOCK, _tiles(y, gap) - first)
        for tile in range(count):
            b, t = _place(y, gap, first + tile)
            _transform_input(x, b, t + x.shape[1] - steps, gap, v, tile)
        products(v, u, m, count, u.shape[2], m.shape[1], np.bool_(False), _soon(y, gap, first))
        for tile in range(count):
            b, t = _place(y, gap, first + tile)
            for c in range(0, outputs, LANES):
                found = _a_transposed(*_six(m, *_in_planes(m, tile, c)))
                for j in range(4):
                    if t + j * gap < steps:
                        store(y, (b * steps + t + j * gap) * outputs + c, found[j])


@kernel
def _backward(
    x: ndarray, gap: int, inputs: int, dy: ndarray, u: ndarray, du: ndarray, dx: ndarray, v: ndarray, m: ndarray
) -> None:
    """The first tile to reach a step of dx overwrites it."""
    _, steps, channels = x.shape
    for first in range(0, _tiles(x, gap), BLOCK):
        count = min(BLOCK, _tiles(x, gap) - first)
        for tile in range(count):
            b, t = _place(x, gap, first + tile)
            _transform_input(x, b, t, gap, v, tile)
            for c in range(0, dy.shape[2], LANES):
                put(m, *_in_planes(m, tile, c), _a(*_four_steps(dy, b, t, gap, c)))
        products(v, m, du, inputs, count, m.shape[1], np.bool_(True), _soon(dy, gap, first + BLOCK))
        if len(dx):
            products(m, u, v, count, u.shape[2], v.shape[1], np.bool_(False), _soon(dx, gap, first))
            for tile in range(count):
                b, t = _place(x, gap, first + tile)
                for c in range(0, channels, LANES):
                    found = _b(*_six(v, *_in_planes(v, tile, c)))
                    for j in range(6):
                        if 0 <= t + (j - 2) * gap < steps:
                            at = (b * steps + t + (j - 2) * gap) * channels + c
                            store(dx, at, found[j] + load(dx, at) if j < 2 else found[j])
