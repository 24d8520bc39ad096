"""A 3×3 convolution and its two gradients, with a quarter of the multiplications (see tiles.py).

With U = G·w·Gᵀ, each of a tile's 36 positions gives one matrix product over tiles and channels:

    M = V·U            dU = Vᵀ·dM,  dw = Gᵀ·dU·G            dV = dM·Uᵀ

Tiles go through in blocks, so V and M never leave the cache. A tile's result does not depend on its block.
"""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.snn.fused import tiles
from fedspike.common.snn.fused.inputs import Input
from fedspike.common.snn.fused.matmul import ROWS, products
from fedspike.common.snn.fused.moments import add_moments
from fedspike.common.snn.fused.simd import LANES
from fedspike.common.snn.fused.support import empty, groups_of, helper, kernel, summed, zeros

G_BOTH_SIDES = torch.from_numpy(np.kron(tiles.G, tiles.G)).float()  # [36, 9]
TUNE = {}


def _transformed(weight: Tensor) -> ndarray:
    """[outputs, inputs, 3, 3] as U, [36, groups of outputs, inputs, 16]."""
    outputs, inputs = weight.shape[:2]
    groups = groups_of(outputs)
    if outputs % LANES:
        weight = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, -outputs % LANES))
    u = empty(36, groups, inputs, LANES)
    taps = weight.reshape(groups, LANES, inputs, 9).permute(3, 0, 2, 1).reshape(9, -1)
    torch.mm(G_BOTH_SIDES, taps, out=torch.from_numpy(u).view(36, -1))
    return u


class Convolution:
    """Of one input with one weight. Currents are [B, T, H, W, 16·groups]."""

    def __init__(self, x: Input, weight: Tensor) -> None:
        self.x, self.weight = x, weight
        self.batch, self.steps, height, width, _ = x.handle.shape
        self.outputs, self.inputs = weight.shape[:2]
        self.shape = height, width, LANES * groups_of(self.outputs)
        self.across = -(-width // 4)

    def prepare(self) -> ndarray:
        return _transformed(self.weight)

    def currents(self, u: ndarray, first: int, last: int, out: ndarray, sums: ndarray) -> None:
        """Write those of the images first..last to `out`, and add their moments to `sums` unless it is empty."""
        values, bits = (part[first * self.steps : last * self.steps] for part in self.x[:2])
        y = out.reshape(-1, *self.shape)
        _forward(values, bits, self.x.pool, u, y, sums, *self._buffers(False))

    def gradients(self, grad: ndarray, wants_input: bool) -> tuple[ndarray | None, Tensor]:
        """Of the input and of the weight, from that of the currents."""
        dy, groups = grad.reshape(-1, *self.shape), groups_of(self.outputs)
        u = _transformed(self.weight.transpose(0, 1)) if wants_input else empty(0, 0, 0, 0)
        dx = empty(len(dy) * wants_input, *self.x.handle.shape[2:])

        def part(first: int, last: int) -> ndarray:
            du = zeros(36, groups, -(-self.inputs // 8) * 8, LANES)
            _backward(first, last, *self.x[:3], self.inputs, dy, u, du, dx, *self._buffers(True))
            return du

        taps = G_BOTH_SIDES.T @ torch.from_numpy(summed(part, len(dy))).view(36, -1)
        of_weight = taps.view(3, 3, groups, -1, LANES).permute(2, 4, 3, 0, 1).flatten(0, 1)
        return dx.reshape(self.x.handle.shape) if wants_input else None, of_weight[: self.outputs, : self.inputs]

    def _buffers(self, backward: bool) -> tuple[ndarray, ndarray, ndarray]:
        """V, M and three strips. A block has enough tiles that reading U costs little, and few enough for the cache."""
        block = TUNE.get(backward) or (24 if self.inputs * self.outputs <= 64 * 64 else 96)
        block = -(-max(block, self.across) // ROWS) * ROWS + 1  # the spare row spreads planes over the cache's sets
        v, m = (empty(36, groups_of(channels), block, LANES) for channels in (self.inputs, self.outputs))
        return v, m, zeros(3, 6, 4 * self.across + 2, LANES)


@helper
def _strips(x: ndarray, first: int, count: int) -> tuple[ndarray, int, int]:
    """About where these strips lie in x."""
    _, height, width, channels = x.shape
    down = (height + 3) // 4
    return x, first * height // down * width * channels, (first + count) * height // down * width * channels


@kernel
def _forward(
    values: ndarray,
    bits: ndarray,
    pool: bool,
    u: ndarray,
    y: ndarray,
    sums: ndarray,
    v: ndarray,
    m: ndarray,
    strips: ndarray,
) -> None:
    images, height, width, channels = y.shape
    down, across = (height + 3) // 4, (width + 3) // 4
    block = (v.shape[2] - 1) // across
    for start in range(0, images * down, block):
        count = min(block, images * down - start)
        for s in range(count):
            image, row = divmod(start + s, down)
            tiles.transform_input(values, bits, pool, y, image, 4 * row, v, s * across, strips[0])
        products(v, u, m, count * across, u.shape[2], m.shape[1], np.bool_(False), _strips(y, start, count))
        for s in range(count):
            image, row = divmod(start + s, down)
            tiles.transform_output(m, s * across, y, image, 4 * row, strips[1])
            if len(sums):
                at, pixels = (image * height + 4 * row) * width * channels, min(4, height - 4 * row) * width
                add_moments(y, at, pixels, sums, image % len(sums), strips[2])


@kernel
def _backward(
    first: int,
    last: int,
    values: ndarray,
    bits: ndarray,
    pool: bool,
    inputs: int,
    dy: ndarray,
    u: ndarray,
    du: ndarray,
    dx: ndarray,
    v: ndarray,
    m: ndarray,
    strips: ndarray,
) -> None:
    """Add the share of the images first..last to du, and write their dx unless that is empty."""
    down, across = (dy.shape[1] + 3) // 4, (dy.shape[2] + 3) // 4
    block = (v.shape[2] - 1) // across
    for start in range(first * down, last * down, block):
        count = min(block, last * down - start)
        for s in range(count):
            image, row = divmod(start + s, down)
            tiles.transform_input(values, bits, pool, dy, image, 4 * row, v, s * across, strips[0])
            tiles.transform_gradient(dy, image, 4 * row, m, s * across, strips[1])
        products(v, m, du, inputs, count * across, m.shape[1], np.bool_(True), _strips(dy, start + count, count))
        if len(dx):
            products(m, u, v, count * across, u.shape[2], v.shape[1], np.bool_(False), _strips(dx, start, count))
            for s in range(count):
                image, row = divmod(start + s, down)
                tiles.add_back(v, s * across, dx, image, 4 * row, strips[2])
